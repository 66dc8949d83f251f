// Flame graphs of GPU time and of wall time.

import { buildBoxes, chosenBox, modesOf, settingsOf } from "./boxes.js";
import { choice, empty, fill, make, searchBox, showTip } from "./dom.js";
import { counted, duration } from "./formatting.js";
import { FlameGraph } from "./graph.js";
import { matcher } from "./matching.js";
import { OwnedList } from "./owned.js";
import { State } from "./state.js";

/** @type {[string, string][]} */
const GROUPS = [
  ["line", "By line"],
  ["function", "By function"],
];

/** @param {Box} box @param {string} mode @param {string} figure */
function tooltip({ value, backward, count }, mode, figure) {
  const launches = mode === "wall" ? "" : `, in ${counted(count, "launch", "launches")}`;
  const rest = mode === "modules" ? `${duration(value - backward)} forward, ` : "";
  return [figure + launches, backward > 0 && `${rest}${duration(backward)} backward`];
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
  return sentences.filter(Boolean).join(" ");
}

/** @param {State} state @returns {View} */
export function flameView(state) {
  const { job, address } = state;
  const [body, remark] = [make("div", "rows"), make("p", "remark")];
  const widest = () => address.list("box");

  /** `box` has the labels down to the one that fills the width. @param {Settings} changes */
  const change = (changes) => {
    address.set(changes);
    refresh();
  };

  /** @param {Box} box @param {HTMLElement} made @param {string} mode */
  const decorate = (box, made, mode) => {
    if (matcher(highlight.value)?.(box.label, box.more) === false) {
      made.className = "dimmed";
      made.style.background = made.style.color = "";
    }
    if (mode === "modules")
      made.style.setProperty("--backward", `${(100 * box.backward) / box.value}%`);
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
    const owner = chosenBox(state);
    list.element.hidden = !(owner && list.show(owner, "All"));
    const root = buildBoxes(state, settings);
    const noCalls = hasFrames && job.data.no_calls;
    if (!root.value || noCalls) {
      const none = mode === "wall" ? "No wall time was sampled" : "No work finished on a GPU";
      const why = `${none}${state.measures.span ? " in the selected span" : ""}.`;
      fill(body, [empty(noCalls || why)]);
      return;
    }
    if (!body.contains(graph.element)) fill(body, [graph.element, remark]);
    remark.textContent = remarks(state, mode, root);
    graph.draw(
      root,
      widest(),
      (box, figure) => tooltip(box, mode, figure),
      (box, made) => decorate(box, made, mode),
    );
  };

  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && body.offsetParent && !event.defaultPrevented) change({ box: [] });
  });
  const graph = new FlameGraph(duration, (box) =>
    JSON.stringify(box) === JSON.stringify(widest()) ? list.grid.element.focus() : change({ box }),
  );
  const list = new OwnedList(state, "box", refresh, () => {
    graph.focus(widest());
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
