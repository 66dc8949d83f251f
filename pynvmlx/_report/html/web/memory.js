// The memory tab: who held the GPU's memory over time, and at one moment.

import { BandChart, snapshotAt } from "./bands.js";
import { frameStep } from "./boxes.js";
import { KERNELS, NEUTRAL } from "./colours.js";
import { choice, fill, make, showTip, titled } from "./dom.js";
import { moment, size } from "./formatting.js";
import { boxOf, FlameGraph } from "./graph.js";
import { Grid } from "./grid.js";
import { Job, rowsOf } from "./job.js";
import { MEMORY_TABLES } from "./shapes.js";
import { State } from "./state.js";

const EARLIER = { label: "(earlier or not followed)", colour: "#c7bbe2" };

/** @param {Job} job @param {Memory} memory @param {Holders} holders */
function unpacked(job, { times }, { frames, held }) {
  return /** @type {Frame[]} */ (rowsOf(frames)).map((frame, row) => ({
    ...frameStep(job, frame, true),
    frame,
    held: held.subarray(row * times.length, (row + 1) * times.length),
  }));
}

/** From the lowest, without those that are always empty. @param {Job} job @param {Memory} memory @param {MemoryGrouping} grouping */
function bandsOf(job, memory, grouping) {
  const own = unpacked(job, memory, grouping.bands).map(({ frame, more, held }, at) => ({
    label: job.called(frame),
    more,
    held,
    colour: KERNELS[at],
  }));
  // What moves least goes lowest, so that it does not shake the bands above it.
  const movement = (/** @type {Band} */ { held }) =>
    [...held].reduce((sum, bytes, at) => sum + Math.abs(bytes - (held[at - 1] ?? bytes)), 0);
  own.sort((a, b) => movement(a) - movement(b));
  const known = [{ ...EARLIER, held: memory.earlier_bytes }, ...own];
  const rest = memory.live_bytes.map((live, at) => known.reduce((n, b) => n - b.held[at], live));
  const others = grouping === memory.module ? "Other modules" : "Other lines";
  /** @type {Band[]} */
  const bands = [
    ...known,
    { label: own.length ? others : "Live", colour: KERNELS[own.length], held: rest },
    { label: "Cached by the pool", colour: "var(--line)", held: memory.cached_bytes },
  ];
  return bands
    .filter(({ held }) => held.some((bytes) => bytes > 0))
    .map((band) => ({ ...band, held: band.held.map((bytes) => Math.max(bytes, 0)) }));
}

/** The outermost box at a snapshot. @param {Job} job @param {Memory} memory @param {MemoryGrouping} grouping @param {number} at */
function rootOf(job, memory, { boxes }, at) {
  const root = boxOf({ label: "All", colour: NEUTRAL });
  /** @type {Box[]} */
  const made = [];
  const holders = [...unpacked(job, memory, boxes), { ...EARLIER, held: memory.earlier_bytes }];
  holders.forEach(({ held, ...step }, row) => {
    const parent = made[boxes.parent[row]] ?? root;
    made[row] = parent.children.get(step.label) ?? boxOf(step);
    made[row].value += held[at];
    if (held[at]) parent.children.set(step.label, made[row]);
    if (parent === root) root.value += held[at];
  });
  root.value = Math.max(root.value, memory.live_bytes[at]);
  return root;
}

/** The snapshots that have a button, or -1. @param {Memory} memory @returns {Record<string, number>} */
const momentsOf = ({ peak, times, requested_bytes }) => ({
  Peak: peak,
  "Failed request": requested_bytes.map((bytes) => Number(bytes >= 0)).lastIndexOf(1),
  End: times.length - 1,
});

/** @param {Job} job @param {Memory} memory @param {number} at */
function caption(job, { times, peak, uses, askers, requested_bytes: requested }, at) {
  const when = `At ${at === peak ? "the peak, " : ""}${moment(times[at] + job.offset, 1e6)}`;
  const request = `A request for ${size(requested[at])}${askers[at] && ` at ${askers[at]}`}`;
  return `${when}: ${uses[at]}.${requested[at] >= 0 ? ` ${request} failed.` : ""}`;
}

/** @param {Band} band @param {number} at */
function legendLine({ label, more, colour, held }, at) {
  const swatch = make("span", "swatch");
  swatch.style.background = colour;
  const name = make("span", "holder", label, more !== label && more && make("code", "minor", more));
  const line = make("li", "", swatch, make("b", "", size(held[at])), name);
  return titled(line, [label, more].filter(Boolean).join("\n"));
}

/** @param {State} state @returns {View} */
export function memoryView(state) {
  const { job, address, shapes, whole } = state;
  const every = job.data.memory;
  const keyOf = (/** @type {Memory} */ { process, device }) => `${process},${device}`;
  const current = () => every.find((own) => keyOf(own) === address.get("gpu")) ?? every[0];
  const tables = MEMORY_TABLES.filter((name) => whole.tables[name].length);
  const [legend, about, remark] = [make("ul", "bands"), make("h2", ""), make("p", "remark")];

  /** @param {Settings} changes */
  const change = (changes) => {
    address.set(changes);
    refresh();
  };
  const choose = (/** @type {number} */ at) => change({ at: state.seconds([current().times[at]]) });

  const refresh = () => {
    showTip();
    const [memory, seconds] = [current(), address.numbers("at", 1)?.[0]];
    const time = seconds === undefined ? null : Math.round(seconds * 1e9) - job.offset;
    const at = time === null ? memory.peak : snapshotAt(memory, time);
    const grouping = (address.get("memory") === "module" && memory.module) || memory.line;
    const [bands, named] = [bandsOf(job, memory, grouping), Object.entries(momentsOf(memory))];
    gpus.press(keyOf(memory));
    groups.press(grouping === memory.line ? "line" : "module");
    groups.element.hidden = !memory.module;
    named.forEach(([, own], index) => {
      Object.assign(moments.element.children[index], { hidden: own < 0, ariaPressed: own === at });
    });
    about.textContent = caption(job, memory, at);
    chart.draw(memory, bands, at, about.textContent);
    fill(legend, bands.map((band) => legendLine(band, at)).reverse());
    graph.draw(rootOf(job, memory, grouping, at), address.list("holder"), (_, figure) => [figure]);
    remark.textContent = [
      "A click in the chart or the arrow keys choose a moment. A click or Enter widens a box, and Esc shows all.",
      state.span ? "This is of the whole recording, whatever is selected." : "",
    ].join(" ");
  };

  const showTable = () => {
    const table = tables.find((name) => name === address.get("memory-table")) ?? tables[0];
    if (!table) return;
    tabs.press(table);
    const whose = `This is of ${job.processName(every[0].process)}, whose peak is the highest.`;
    const shape = { ...shapes[table], remark: job.processes.length > 1 ? whose : "" };
    grid.show(shape, whole, whole.tables[table], whole.tables[table], job.data.sizes[table]);
  };

  const chart = new BandChart(job, choose);
  const graph = new FlameGraph(size, (holder) => change({ holder }));
  const grid = new Grid(state, "memory-", showTable);
  const gpus = choice(
    every.map((own) => [keyOf(own), `${job.processName(own.process)}, ${job.gpuName(own.device)}`]),
    (gpu) => change({ gpu, at: "", holder: [] }),
  );
  const groups = choice(
    ["line", "module"].map((key) => [key, `By ${key}`]),
    (memory) => change({ memory, holder: [] }),
  );
  const moments = choice(
    Object.keys(momentsOf(every[0])).map((name) => [name, name]),
    (name) => choose(momentsOf(current())[name]),
  );
  const tabs = choice(
    tables.map((name) => [name, shapes[name].title]),
    (table) => grid.restart({ "memory-table": table, "memory-sort": "" }),
  );
  const element = make(
    "section",
    "memory",
    make("div", "bar", gpus.element, make("div", "options", groups.element, moments.element)),
    make("div", "stacked", chart.element, legend),
    about,
    graph.element,
    remark,
    make("div", "bar", tabs.element),
    grid.element,
  );
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !element.hidden) change({ holder: [] });
  });
  return {
    element,
    refresh() {
      refresh();
      showTable();
    },
  };
}
