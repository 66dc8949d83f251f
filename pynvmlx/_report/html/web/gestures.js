// Maps the wheel, the pointer and the keys to actions on the timeline.

import { RULER_PX } from "./painter.js";

/**
 * Positions are in pixels from the canvas's corner.
 * @typedef {object} Actions
 * @property {(factor: number, x?: number) => void} zoom
 * @property {(dx: number, dy: number) => void} pan
 * @property {(from: number, to: number, isDone: boolean) => void} select
 * @property {(x: number, y: number) => void} click
 * @property {(event?: PointerEvent, x?: number, y?: number) => void} hover
 * @property {() => void} focus
 * @property {() => void} reset
 * @property {() => void} clear
 * @property {() => void} search
 * @property {(direction: number) => void} step
 */

const MIN_DRAG_PX = 4;
const KEY_ZOOM = 1.5;
const KEY_PAN_PX = 120;

export const HELP = [
  ["Wheel, W S, + −", "zoom"],
  ["Drag, A D, arrows", "pan"],
  ["Shift-drag, or drag the ruler", "select a span"],
  ["Click", "details"],
  ["Double-click, F", "zoom to it"],
  ["[ ]", "its neighbours"],
  ["0", "show all"],
  ["/", "search"],
  ["Esc", "clear"],
];

/** @param {HTMLCanvasElement} canvas @param {Viewport} view @param {Actions} act */
export function listen(canvas, view, act) {
  /** @param {MouseEvent} event */
  const place = (event) => {
    const { left, top } = canvas.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  /** @type {{x: number, y: number, isSelecting: boolean, hasMoved: boolean} | null} */
  let drag = null;
  /** @type {number | undefined} */
  let pointerX;

  /** Over the labels it scrolls, as anywhere else. @param {WheelEvent} event */
  const turn = (event) => {
    const { x } = place(event);
    if (x < view.left) return;
    event.preventDefault();
    const [dx, dy] = [event.deltaX, event.deltaY].map(
      (delta) => delta * (event.deltaMode ? 30 : 1),
    );
    if (event.shiftKey || Math.abs(dx) > Math.abs(dy)) act.pan(dx || dy, 0);
    else act.zoom(Math.exp(Math.min(Math.max(dy * (event.ctrlKey ? 0.01 : 0.003), -0.6), 0.6)), x);
    act.hover();
  };
  canvas.addEventListener("wheel", turn, { passive: false });

  canvas.onpointerdown = (event) => {
    if (event.button) return;
    const { x, y } = place(event);
    drag = { x, y, isSelecting: event.shiftKey || y < RULER_PX, hasMoved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const { x, y } = place(event);
    pointerX = x >= view.left ? x : undefined;
    if (!drag) return act.hover(event, x, y);
    drag.hasMoved ||= Math.hypot(x - drag.x, y - drag.y) >= MIN_DRAG_PX;
    if (!drag.hasMoved) return;
    act.hover();
    if (drag.isSelecting) return act.select(drag.x, x, false);
    act.pan(drag.x - x, drag.y - y);
    Object.assign(drag, { x, y });
  };
  canvas.onpointerup = (event) => {
    const { x, y } = place(event);
    if (drag && !drag.hasMoved) act.click(x, y);
    else if (drag?.isSelecting) act.select(drag.x, x, true);
    drag = null;
  };
  canvas.onpointercancel = canvas.onpointerleave = () => {
    [drag, pointerX] = [null, undefined];
    act.hover();
  };
  canvas.ondblclick = (event) => place(event).x >= view.left && act.focus();

  /** @type {[string[], () => void][]} */
  const keys = [
    [["w", "+", "="], () => act.zoom(1 / KEY_ZOOM, pointerX)],
    [["s", "-"], () => act.zoom(KEY_ZOOM, pointerX)],
    [["a", "arrowleft"], () => act.pan(-KEY_PAN_PX, 0)],
    [["d", "arrowright"], () => act.pan(KEY_PAN_PX, 0)],
    [["arrowup"], () => act.pan(0, -KEY_PAN_PX)],
    [["arrowdown"], () => act.pan(0, KEY_PAN_PX)],
    [["0", "home"], act.reset],
    [["f"], act.focus],
    [["["], () => act.step(-1)],
    [["]"], () => act.step(1)],
    [["/"], act.search],
    [["escape"], act.clear],
  ];
  addEventListener("keydown", (event) => {
    const isElsewhere = !canvas.offsetParent || event.target instanceof HTMLInputElement;
    if (isElsewhere || event.ctrlKey || event.metaKey) return;
    const isScrolling = event.target instanceof Element && event.target.closest(".below");
    if (event.key.startsWith("Arrow") && (isScrolling || event.altKey)) return;
    const action = keys.find(([names]) => names.includes(event.key.toLowerCase()))?.[1];
    if (!action) return;
    event.preventDefault();
    act.hover();
    action();
  });
}
