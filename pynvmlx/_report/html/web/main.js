// The header, and the view that its tabs choose.

import { button, fill, make, showTip, titled } from "./dom.js";
import { flameView } from "./flame.js";
import { duration, moment } from "./formatting.js";
import { Job } from "./job.js";
import { memoryView } from "./memory.js";
import { ranksView } from "./ranks.js";
import { sourceView } from "./source.js";
import { State } from "./state.js";
import { summaryView } from "./summary.js";
import { tablesView } from "./tables.js";
import { themeButton } from "./theme.js";
import { timelineView } from "./timeline.js";
import { unpack } from "./unpack.js";

/** @type {[string, string, (state: State) => View][]} */
const VIEWS = [
  ["summary", "Summary", summaryView],
  ["timeline", "Timeline", timelineView],
  ["ranks", "Ranks", ranksView],
  ["tables", "Tables", tablesView],
  ["flame", "Flame graph", flameView],
  ["memory", "Memory", memoryView],
  ["source", "Source", sourceView],
];

/** @param {State} state */
function selection(state) {
  if (!state.span) return [];
  const [from, to] = state.span;
  const text = `${duration(to - from)} from ${moment(from + state.job.offset, (to - from) / 100)}`;
  const clear = button("plain", "✕", () => state.select(null), "Clear the selection");
  clear.ariaLabel = clear.title;
  return [make("span", "chip", `Selected: ${text}`, clear)];
}

/** @param {Data} data */
function start(data) {
  const state = new State(new Job(data));
  const main = make("main", "");
  const chosen = make("div", "chosen");
  const absent = [!data.memory.length && "memory", !data.ranks && "ranks"];
  const offered = VIEWS.filter(([key]) => !absent.includes(key));
  const tabs = offered.map(([key, label]) => {
    const tab = Object.assign(make("a", "", label), { href: `#${key}` });
    tab.onclick = (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      state.go(key);
    };
    return tab;
  });
  /** @type {View[]} */
  const views = [];

  const show = () => {
    const index = Math.max(
      offered.findIndex(([key]) => key === state.address.view),
      0,
    );
    views[index] ??= offered[index][2](state);
    const view = views[index];
    tabs.forEach((tab, at) => {
      tab.ariaCurrent = at === index ? "page" : null;
      if (views[at]) views[at].element.hidden = at !== index;
    });
    view.element.id = `${offered[index][0]}-view`;
    if (!view.element.isConnected) main.append(view.element);
    fill(chosen, selection(state));
    showTip();
    view.refresh();
  };
  state.onChange = show;
  const follow = () => {
    state.address.read();
    state.update();
  };
  addEventListener("popstate", follow);

  const theme = themeButton(show);
  const name = titled(make("h1", "", data.title), data.title);
  const brand = titled(make("span", "brand", "pynvmlx"), `pynvmlx ${data.version}`);
  const header = make("header", "", brand, name, make("nav", "", ...tabs), chosen, theme);
  fill(document.body, [header, main]);
  follow();
}

/** @param {unknown} error */
function fail(error) {
  const cause = "The file may be damaged, or the browser older than 2023.";
  fill(document.body, [make("p", "empty", `This page cannot be shown. ${cause} (${error})`)]);
  throw error;
}

unpack(document.getElementById("data")?.textContent ?? "")
  .then(start)
  .catch(fail);
