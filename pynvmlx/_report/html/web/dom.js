// Elements are only ever built from nodes and strings, so a recording's text cannot become markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {...Child} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  return fill(element, children);
}

/** @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} classes @param {Child} label @param {() => void} act @param {string} [about] */
export function button(classes, label, act, about) {
  const element = make("button", classes, label);
  element.type = "button";
  element.addEventListener("click", act);
  return about ? titled(element, about) : element;
}

/** @template {HTMLElement} E @param {E} element @param {string} title */
export function titled(element, title) {
  element.title = title;
  return element;
}

/** @param {string} purpose @param {(text: string) => void} act */
export function searchBox(purpose, act) {
  const input = make("input", "search");
  Object.assign(input, { type: "search", placeholder: purpose, ariaLabel: purpose });
  input.spellcheck = false;
  input.addEventListener("input", () => act(input.value));
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !input.value) return;
    event.preventDefault();
    input.value = "";
    act("");
  });
  return input;
}

/**
 * A group of buttons of which exactly one is pressed.
 * @param {[string, string][]} options keys and labels
 * @param {(key: string) => void} act
 */
export function choice(options, act) {
  const buttons = options.map(([key, label]) => button("", label, () => act(key)));
  /** @param {string} chosen */
  const press = (chosen) => {
    for (const [at, [key]] of options.entries()) buttons[at].ariaPressed = String(key === chosen);
  };
  return { element: make("div", "choice", ...buttons), press };
}

/** @param {string} name */
export function copyButton(name) {
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(name);
      element.textContent = "Copied";
    } catch {
      prompt("The full name", name); // A page from a plain HTTP server has no clipboard.
    }
  };
  const element = button("plain", "Copy", copy, "Copy the full name");
  element.onblur = element.onpointerleave = () => element.replaceChildren("Copy");
  return element;
}

/** A name, with buttons that show over its end when its row is pointed at. @param {Child[]} name @param {...Child} buttons */
export function named(name, ...buttons) {
  const tools = buttons.some(Boolean) && make("span", "tools", ...buttons);
  const parts = name.flatMap((part) => (part ? [" ", make("span", "", part)] : [])).slice(1);
  return make("div", "named", make("div", "", ...parts), tools);
}

/** A bar that fills this fraction of its width. @param {number} part @param {string} [classes] */
export function meter(part, classes = "") {
  const bar = make("span", classes);
  bar.style.width = `${part > 0 ? Math.min(100 * part, 100) : 0}%`;
  return make("span", "meter", bar);
}

/** Our own sentences, in which code is between backticks. @param {string} text */
export function prose(text) {
  const parts = text.split("`");
  if (parts.length % 2 === 0) return [text];
  return parts.map((part, index) => (index % 2 ? make("code", "", part) : part));
}

/** @param {string} title @param {...(Node | string | false | null)} children */
export const card = (title, ...children) =>
  make("section", "card", make("h2", "", title), ...children);

/** @param {string} text */
export function empty(text) {
  return make("p", "empty", ...prose(text));
}

const tip = make("div", "tip");
tip.hidden = true;

/** Shows a tooltip beside the pointer, or hides it if there is no content. @param {MouseEvent} [event] @param {Child[]} children */
export function showTip(event, children = []) {
  tip.hidden = !event || children.length === 0;
  if (!event || tip.hidden) return;
  document.body.append(fill(tip, children));
  const { width, height } = tip.getBoundingClientRect();
  const below = event.clientY + 18;
  tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - width - 8), 0)}px`;
  tip.style.top = `${below + height < innerHeight ? below : event.clientY - height - 10}px`;
}
