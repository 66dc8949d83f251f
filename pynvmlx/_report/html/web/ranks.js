// The Ranks tab: ranks against steps, and beside them the ranks that stand out.

import { delaysOf, endsOf, PARTS, rowTotal } from "./delays.js";
import { choice, fill, make, showTip } from "./dom.js";
import { counted, duration, number } from "./formatting.js";
import { FULL_SHARE, Heatmap } from "./heatmap.js";
import { stopList, stragglerList } from "./outliers.js";
import { State } from "./state.js";

/** How far each key moves, in rows and columns. @type {Record<string, number[] | undefined>} */
const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  PageUp: [-25, 0],
  PageDown: [25, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
};

/** @param {Ranks} ranks @param {number} row @param {number} column @returns {Target} */
function targetOf({ cells, columns, ends, processes }, row, column) {
  const [process, at] = [processes[row], row * columns + column];
  if (column < columns && cells.count[at]) {
    const start = cells.start_ns[at];
    return { process, example: [start, start + cells.wall_ns[at]] };
  }
  const { kernel, end_ns: end } = ends[row];
  if (kernel) return { process, example: [kernel.time_ns, end], isKernel: true };
  const last = cells.count.subarray(row * columns, (row + 1) * columns).filter(Boolean).length - 1;
  return { process, example: [last < 0 ? 0 : cells.start_ns[row * columns + last], end] };
}

/** @param {Ranks} ranks */
function legend({ width }) {
  /** @param {string} classes @param {string} text */
  const entry = (classes, text) => make("span", "", make("span", `swatch ${classes}`), text);
  return make(
    "p",
    "key minor",
    entry("delayed", `Longer than the median rank, by 0 to ${100 * FULL_SHARE}% of a step`),
    entry("waiting", "Waits in communication"),
    entry("stopped", "Stopped elsewhere, or lacks a step that the others have"),
    width > 1 && make("span", "", `A column is the mean of ${number(width)} steps.`),
  );
}

/** @param {State} state @returns {View} */
export function ranksView(state) {
  const { job, address } = state;
  const ranks = /** @type {Ranks} */ (job.data.ranks);
  const { cells, columns, processes, width } = ranks;
  const ends = endsOf(job, ranks);
  const map = new Heatmap(
    job,
    ranks,
    ends.map(({ level }) => level),
  );
  const nameOf = (/** @type {number} */ row) => job.processName(processes[row]);
  let part = "";
  let delays = delaysOf(ranks, PARTS[part][1]);

  /** @param {number[]} cell */
  const describe = ([row, column]) => {
    const at = row * columns + column;
    const count = column < columns ? cells.count[at] : 0;
    if (!count)
      return [`${nameOf(row)}, after ${counted(rowTotal(ranks, row), "step")}`, ends[row].text];
    const first = column * width + 1;
    const steps =
      count > 1
        ? `mean of steps ${number(first)} to ${number(first + count - 1)}`
        : `step ${number(first)}`;
    const mean = (/** @type {number} */ total) => duration(Math.round(total / count));
    const communication = cells.kernels_ns[at] - cells.computing_ns[at];
    return [
      `${nameOf(row)}, ${steps}: ${mean(cells.wall_ns[at])}`,
      `Computing ${mean(cells.computing_ns[at])}, communication ${mean(communication)}, idle ${mean(PARTS.idle[1](cells, at))}`,
      Number.isNaN(delays.ns[at])
        ? "It is not compared, since the rank's last step may be cut short"
        : `${PARTS[part][0]}: ${duration(Math.round(delays.ns[at]))} more than the median rank`,
    ];
  };
  /** @param {number[]} cell */
  const open = ([row, column]) => {
    address.set({ cell: `${row},${column}` });
    state.goToTimeline(targetOf(ranks, row, column));
  };

  const parts = choice(
    Object.entries(PARTS).map(([key, [label]]) => [key, label]),
    (key) => {
      address.set({ part: key });
      refresh();
    },
  );
  const status = Object.assign(make("p", "reading"), { role: "status" });
  const side = make("div", "outliers");
  const ended = stopList(job, ranks, ends, open);
  /** @param {number[]} cell */
  const clamped = ([row, column]) => [
    Math.min(Math.max(Math.trunc(row), 0), ends.length - 1),
    Math.min(Math.max(Math.trunc(column), 0), columns),
  ];
  const showCursor = () => {
    const cell = address.numbers("cell", 2);
    map.cursor = cell && clamped(cell);
    const hint = "Click a cell to see it in the timeline, or use the arrow keys and Enter.";
    fill(status, [map.cursor ? `${describe(map.cursor).join(". ")}.` : hint]);
    map.paint();
  };
  const refresh = () => {
    const chosen = Object.hasOwn(PARTS, address.get("part")) ? address.get("part") : "";
    if (chosen !== part) delays = delaysOf(ranks, PARTS[chosen][1]);
    part = chosen;
    parts.press(part);
    map.shares = delays.share;
    fill(side, [...ended, ...stragglerList(job, ranks, delays.ns, open)]);
    showCursor();
  };

  const { canvas } = map;
  Object.assign(canvas, { tabIndex: 0, role: "application", ariaLabel: "Ranks against steps" });
  canvas.onpointerleave = () => showTip();
  canvas.onpointermove = (event) => {
    const cell = map.cellAt(event);
    canvas.style.cursor = cell ? "pointer" : "";
    showTip(event, cell ? describe(cell).map((line, at) => make(at ? "span" : "b", "", line)) : []);
  };
  canvas.onclick = (event) => {
    const cell = map.cellAt(event);
    if (cell) open(cell);
  };
  canvas.onkeydown = (event) => {
    const [move, { cursor }] = [MOVES[event.key], map];
    if (event.key === "Enter" && cursor) open(cursor);
    if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const next = (cursor ?? [0, 0]).map((at, axis) => at + move[axis]);
    address.set({ cell: clamped(next).join() });
    showCursor();
  };
  const body = make("div", "across", map.element, side);
  return {
    element: make("div", "ranks", make("div", "bar", parts.element), legend(ranks), body, status),
    refresh,
  };
}
