// Draws a flame graph's boxes. Callers are above what they call.

import { INK } from "./colours.js";
import { make, showTip } from "./dom.js";
import { percent } from "./formatting.js";

const ROW_PX = 22;
const MIN_SHARE = 0.001;

/** @param {Step} step @returns {Box} */
export const boxOf = (step) => ({ ...step, value: 0, backward: 0, count: 0, children: new Map() });

/** Each box that is wide enough, with the labels down to it. @param {Box} root @param {string[]} widened */
function layOut(root, widened) {
  const placed = [{ box: root, path: /** @type {string[]} */ ([]), left: 0, width: 1 }];
  for (const { box, path, left, width } of placed) {
    const chosen = width === 1 ? box.children.get(widened[path.length]) : undefined;
    let next = left;
    for (const child of chosen
      ? [chosen]
      : [...box.children.values()].sort((a, b) => b.value - a.value)) {
      const share = chosen ? 1 : (width * child.value) / box.value;
      if (share >= MIN_SHARE)
        placed.push({ box: child, path: [...path, child.label], left: next, width: share });
      next += share;
    }
  }
  return placed;
}

export class FlameGraph {
  element = make("div", "flame");
  /** Each box's element, by the labels down to it. @type {Map<string, HTMLElement>} */
  #drawn = new Map();

  /** @param {(value: number) => string} format @param {(path: string[]) => void} choose gets the labels down to a box */
  constructor(format, choose) {
    this.format = format;
    this.choose = choose;
    this.element.onpointerleave = () => showTip();
  }

  /** @param {string[]} path */
  focus(path) {
    (this.#drawn.get(JSON.stringify(path)) ?? this.#drawn.get("[]"))?.focus();
  }

  /**
   * @param {Box} root
   * @param {string[]} widened the labels down to the box that fills the width
   * @param {(box: Box, figure: string) => (string | false)[]} about the last lines of a tooltip
   * @param {(box: Box, element: HTMLElement) => void} [decorate]
   */
  draw(root, widened, about, decorate) {
    const focused = [...this.#drawn].find(([, made]) => made === document.activeElement)?.[0];
    this.#drawn.clear();
    this.element.replaceChildren();
    for (const { box, path, left, width } of layOut(root, widened)) {
      const { label, more } = box;
      const figure = `${this.format(box.value)}, ${percent((100 * box.value) / root.value)}`;
      const made = make("button", "", make("span", "", label), make("span", "figure", figure));
      Object.assign(made.style, { left: `${100 * left}%`, width: `${100 * width}%` });
      Object.assign(made.style, { top: `${path.length * ROW_PX}px` });
      Object.assign(made.style, { background: box.colour, color: INK });
      decorate?.(box, made);
      made.onclick = () => this.choose(path);
      made.onpointermove = (event) =>
        showTip(event, [
          make("b", "", label),
          more !== label && more && make("code", "", more),
          ...about(box, figure).map((text) => text && make("span", "", text)),
        ]);
      this.#drawn.set(JSON.stringify(path), made);
      this.element.append(made);
      this.element.style.height = `${(path.length + 1) * ROW_PX}px`;
    }
    if (focused) this.focus(JSON.parse(focused));
  }
}
