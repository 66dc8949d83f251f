// Flame graphs of GPU time and of wall time. Callers are above what they call.

import { colours, hostColour, INK } from "./colours.js";
import { choice, empty, fill, make, searchBox, showTip } from "./dom.js";
import { counted, duration, percent } from "./formatting.js";
import { Job } from "./job.js";
import { matcher } from "./matching.js";
import { State } from "./state.js";

/**
 * @typedef {object} Box
 * @property {string} label
 * @property {string | null} [more] its source line, or its whole name
 * @property {string} colour
 * @property {number} time
 * @property {number} count
 * @property {Map<string, Box>} children
 */

/** @type {[string, string][]} */
const MODES = [
  ["gpu", "GPU time by caller"],
  ["ranges", "GPU time by range"],
  ["wall", "Wall time"],
];
const ROW_PX = 22;
const MIN_SHARE = 0.001;

/** @param {Job} job @param {Measures} measures @param {string} mode */
function build(job, { count, total }, mode) {
  const colourOf = colours(job);
  /** @type {Box} */
  const root = { label: "All", colour: "#bcc3cd", time: 0, count: 0, children: new Map() };
  for (let kind = 0; kind < total.length; kind++) {
    const node = job.kinds.node[kind];
    const isWall = job.category(kind) === "sample" && !job.data.tree.is_aside[node];
    if (!total[kind] || !(mode === "wall" ? isWall : job.isWork(kind))) continue;
    /** @type {Pick<Box, "label" | "more" | "colour">[]} */
    const path =
      mode === "ranges"
        ? job.ranges(kind).map((label) => ({ label, colour: hostColour(label) }))
        : job
            .path(node)
            .map((f) => ({ label: job.called(f), more: f.source, colour: hostColour(f.function) }));
    if (mode !== "wall")
      path.push({ label: job.label(kind), more: job.name(kind), colour: colourOf(kind) });
    let box = root;
    for (const step of [null, ...path]) {
      if (step) {
        const child = box.children.get(step.label) ?? {
          ...step,
          time: 0,
          count: 0,
          children: new Map(),
        };
        box.children.set(step.label, child);
        box = child;
      }
      box.time += total[kind];
      box.count += count[kind];
    }
  }
  return root;
}

/** @param {State} state @returns {View} */
export function flameView(state) {
  const { job, address } = state;
  const body = make("div", "rows");
  let mode = "";
  /** Each box's element, by the labels down to it. @type {Map<string, HTMLElement>} */
  const drawn = new Map();

  /** `box` has the labels down to the one that fills the width. @param {Settings} changes */
  const change = (changes) => {
    address.set(changes);
    refresh();
  };

  /** @param {Box} box @param {string[]} path @param {number} whole */
  const element = (box, path, whole) => {
    const figure = `${duration(box.time)}, ${percent((100 * box.time) / whole)}`;
    const made = make("button", "", make("span", "", box.label), make("span", "figure", figure));
    if (matcher(highlight.value)?.(box.label, box.more) === false) made.className = "dimmed";
    else Object.assign(made.style, { background: box.colour, color: INK });
    drawn.set(JSON.stringify(path), made);
    made.style.top = `${path.length * ROW_PX}px`;
    made.onclick = () => change({ box: path });
    made.onpointermove = (event) => {
      const launches = mode === "wall" ? "" : `, in ${counted(box.count, "launch", "launches")}`;
      const more = box.more !== box.label && box.more && make("code", "", box.more);
      showTip(event, [make("b", "", box.label), more, make("span", "", figure + launches)]);
    };
    return made;
  };

  const refresh = () => {
    showTip();
    mode =
      MODES.find(([key]) => key === address.get("flame"))?.[0] ??
      (job.data.no_calls ? "ranges" : "gpu");
    tabs.press(mode);
    highlight.value = address.get("highlight");
    const widened = address.list("box");
    const focused = [...drawn].find(([, made]) => made === document.activeElement)?.[0];
    drawn.clear();
    const root = build(job, state.measures, mode);
    if (!root.time || (mode !== "ranges" && job.data.no_calls)) {
      const none = mode === "wall" ? "No wall time was sampled" : "No work finished on a GPU";
      const why = `${none}${state.measures.span ? " in the selected span" : ""}.`;
      fill(body, [empty((mode !== "ranges" && job.data.no_calls) || why)]);
      return;
    }
    const graph = make("div", "flame");
    let deepest = 0;
    const pending = [{ box: root, path: /** @type {string[]} */ ([]), left: 0, width: 1 }];
    for (const { box, path, left, width } of pending) {
      const made = element(box, path, root.time);
      Object.assign(made.style, { left: `${100 * left}%`, width: `${100 * width}%` });
      graph.append(made);
      deepest = path.length;
      const chosen = width === 1 ? box.children.get(widened[path.length]) : undefined;
      let next = left;
      for (const child of chosen
        ? [chosen]
        : [...box.children.values()].sort((a, b) => b.time - a.time)) {
        const share = chosen ? 1 : (width * child.time) / box.time;
        if (share >= MIN_SHARE)
          pending.push({ box: child, path: [...path, child.label], left: next, width: share });
        next += share;
      }
    }
    graph.style.height = `${(deepest + 1) * ROW_PX}px`;
    graph.onpointerleave = () => showTip();
    const remarks = [
      "A click widens a box, and Esc shows all. Those under a thousandth of the width are left out.",
      mode === "wall" &&
        job.data.tree.sums_threads &&
        "Wall time is summed over threads and processes, without libraries' own threads.",
      state.span &&
        !state.measures.span &&
        "This is of the whole recording, because the timeline is downsampled.",
    ];
    fill(body, [graph, make("p", "remark", remarks.filter(Boolean).join(" "))]);
    if (focused) (drawn.get(focused) ?? drawn.get("[]"))?.focus();
  };

  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && body.offsetParent && !event.defaultPrevented) change({ box: [] });
  });
  const tabs = choice(MODES, (flame) => change({ flame, box: [] }));
  const highlight = searchBox("Highlight", (text) => change({ highlight: text }));
  const bar = make("div", "bar", tabs.element, highlight);
  return { element: make("section", "tables", bar, body), refresh };
}
