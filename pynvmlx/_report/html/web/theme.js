// Light or dark: the system's, until the user chooses the other.

import { button } from "./dom.js";

const KEY = "pynvmlx-theme";

/** @template T @param {(storage: Storage) => T} use */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // A browser may deny it to a local file, or to a page in a frame.
  }
}

/** Applies the theme, and gives the button that changes it. @param {() => void} redraw */
export function themeButton(redraw) {
  const system = matchMedia("(prefers-color-scheme: dark)");
  let chosen = withStorage((storage) => storage.getItem(KEY));
  const isDark = () => (chosen ? chosen === "dark" : system.matches);
  const apply = () => {
    document.documentElement.classList.toggle("dark", isDark());
    element.textContent = isDark() ? "Light" : "Dark";
  };
  const change = () => {
    const other = isDark() ? "light" : "dark";
    chosen = isDark() === system.matches ? other : null;
    withStorage((storage) => (chosen ? storage.setItem(KEY, chosen) : storage.removeItem(KEY)));
    apply();
    redraw();
  };
  const element = button("", "", change, "Change the colours");
  system.addEventListener("change", () => {
    apply();
    redraw();
  });
  apply();
  return element;
}
