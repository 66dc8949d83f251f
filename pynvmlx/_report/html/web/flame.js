// Flame graphs of GPU time and of wall time. Callers are above what they call.

import { buildBoxes, chosenBox, modesOf, settingsOf } from "./boxes.js";
import { INK } from "./colours.js";
import { choice, empty, fill, make, searchBox, showTip } from "./dom.js";
import { counted, duration, percent } from "./formatting.js";
import { matcher } from "./matching.js";
import { OwnedList } from "./owned.js";
import { State } from "./state.js";

/** @type {[string, string][]} */
const GROUPS = [
  ["line", "By line"],
  ["function", "By function"],
];
const ROW_PX = 22;
const MIN_SHARE = 0.001;

/** Each box that is wide enough, with the labels down to it. @param {Box} root @param {string[]} widened */
function layOut(root, widened) {
  const placed = [{ box: root, path: /** @type {string[]} */ ([]), left: 0, width: 1 }];
  for (const { box, path, left, width } of placed) {
    const chosen = width === 1 ? box.children.get(widened[path.length]) : undefined;
    let next = left;
    for (const child of chosen
      ? [chosen]
      : [...box.children.values()].sort((a, b) => b.time - a.time)) {
      const share = chosen ? 1 : (width * child.time) / box.time;
      if (share >= MIN_SHARE)
        placed.push({ box: child, path: [...path, child.label], left: next, width: share });
      next += share;
    }
  }
  return placed;
}

/** @param {Box} box @param {string} mode @param {string} figure */
function tooltip({ label, more, time, backward, count }, mode, figure) {
  const launches = mode === "wall" ? "" : `, in ${counted(count, "launch", "launches")}`;
  const rest = mode === "modules" ? `${duration(time - backward)} forward, ` : "";
  return [
    make("b", "", label),
    more !== label && more && make("code", "", more),
    make("span", "", figure + launches),
    backward > 0 && make("span", "", `${rest}${duration(backward)} backward`),
  ];
}

/** @param {State} state @param {string} mode @param {Box} root */
function remarks({ job, span, measures }, mode, root) {
  const sentences = [
    "A click or Enter widens a box and lists its kernels, a second one goes to that list, and Esc shows all.",
    "Boxes under a thousandth of the width are left out.",
    mode === "modules" && root.backward > 0 && "The line under a box is its backward share.",
    mode === "wall" &&
      job.data.tree.sums_threads &&
      "Wall time is summed over threads and processes, without libraries' own threads.",
    span &&
      !measures.span &&
      "This is of the whole recording, because the timeline is downsampled.",
  ];
  return make("p", "remark", sentences.filter(Boolean).join(" "));
}

/** @param {State} state @returns {View} */
export function flameView(state) {
  const { job, address } = state;
  const body = make("div", "rows");
  /** Each box's element, by the labels down to it. @type {Map<string, HTMLElement>} */
  const drawn = new Map();
  const widest = () => JSON.stringify(address.list("box"));

  /** `box` has the labels down to the one that fills the width. @param {Settings} changes */
  const change = (changes) => {
    address.set(changes);
    refresh();
  };

  /** @param {Box} box @param {string[]} path @param {string} mode @param {number} whole */
  const element = (box, path, mode, whole) => {
    const figure = `${duration(box.time)}, ${percent((100 * box.time) / whole)}`;
    const made = make("button", "", make("span", "", box.label), make("span", "figure", figure));
    if (matcher(highlight.value)?.(box.label, box.more) === false) made.className = "dimmed";
    else Object.assign(made.style, { background: box.colour, color: INK });
    if (mode === "modules")
      made.style.setProperty("--backward", `${(100 * box.backward) / box.time}%`);
    const key = JSON.stringify(path);
    drawn.set(key, made);
    made.style.top = `${path.length * ROW_PX}px`;
    made.onclick = () => (key === widest() ? list.grid.element.focus() : change({ box: path }));
    made.onpointermove = (event) => showTip(event, tooltip(box, mode, figure));
    return made;
  };

  const refresh = () => {
    showTip();
    const settings = settingsOf(state);
    const { mode, group, tree } = settings;
    const hasFrames = mode === "gpu" || mode === "wall";
    tabs.press(mode);
    groups.press(group);
    libraries.checked = tree.libraries;
    options.hidden = !hasFrames || Boolean(job.data.no_calls);
    highlight.value = address.get("highlight");
    const focused = [...drawn].find(([, made]) => made === document.activeElement)?.[0];
    drawn.clear();
    const owner = chosenBox(state);
    list.element.hidden = !(owner && list.show(owner, "All"));
    const root = buildBoxes(state, settings);
    const noCalls = hasFrames && job.data.no_calls;
    if (!root.time || noCalls) {
      const none = mode === "wall" ? "No wall time was sampled" : "No work finished on a GPU";
      const why = `${none}${state.measures.span ? " in the selected span" : ""}.`;
      fill(body, [empty(noCalls || why)]);
      return;
    }
    const graph = make("div", "flame");
    for (const { box, path, left, width } of layOut(root, address.list("box"))) {
      const made = element(box, path, mode, root.time);
      Object.assign(made.style, { left: `${100 * left}%`, width: `${100 * width}%` });
      graph.append(made);
      graph.style.height = `${(path.length + 1) * ROW_PX}px`;
    }
    graph.onpointerleave = () => showTip();
    fill(body, [graph, remarks(state, mode, root)]);
    if (focused) (drawn.get(focused) ?? drawn.get("[]"))?.focus();
  };

  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && body.offsetParent && !event.defaultPrevented) change({ box: [] });
  });
  const list = new OwnedList(state, "box", refresh, () => {
    drawn.get(widest())?.focus();
    change({ box: [] });
  });
  const tabs = choice(modesOf(state), (flame) => change({ flame, box: [] }));
  const groups = choice(GROUPS, (group) => change({ group, box: [] }));
  const libraries = Object.assign(make("input", ""), { type: "checkbox" });
  libraries.onchange = () => change({ libraries: String(Number(libraries.checked)), box: [] });
  const toggle = job.trees.length > 1 && make("label", "", libraries, "Library frames");
  const options = make("div", "options", groups.element, toggle);
  const highlight = searchBox("Highlight", (text) => change({ highlight: text }));
  const bar = make("div", "bar", tabs.element, options, highlight);
  return { element: make("section", "tables", bar, body, list.element), refresh };
}
