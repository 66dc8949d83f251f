// The timeline's view: its tools, the chart, and below it the tables and the picked event.

import { Chart } from "./chart.js";
import { kernelAt } from "./collectives.js";
import { details } from "./details.js";
import { button, empty, fill, make } from "./dom.js";
import { Finder } from "./finder.js";
import { duration } from "./formatting.js";
import { HELP, listen } from "./gestures.js";
import { State } from "./state.js";
import { tablesView } from "./tables.js";

/** @param {Chart} chart @param {HTMLInputElement} box @returns {import("./gestures.js").Actions} */
function actions(chart, box) {
  const { state } = chart;
  return {
    zoom: (factor, x) => chart.zoom(factor, x),
    pan: (dx, dy) => chart.pan(dx, dy),
    click: (x, y) => chart.click(x, y),
    hover: (event, x, y) => chart.hover(event, x, y),
    reset: () => chart.show(...state.job.extent),
    search: () => box.select(),
    clear: () => (chart.picked ? chart.pick(null) : state.select(null)),
    select(x, other, isDone) {
      const [from, to] = [x, other].map((at) => Math.round(chart.timeAt(at))).sort((a, b) => a - b);
      chart.draft = isDone ? null : [from, to];
      if (isDone) state.select(from < to ? [from, to] : null);
      chart.redraw();
    },
    focus() {
      const { picked } = chart;
      if (picked)
        chart.frame([picked.lane.start[picked.index], picked.lane.end[picked.index]], 0.5);
      else if (state.span) chart.frame(state.span, 0.1);
    },
    step(direction) {
      const { picked } = chart;
      const index = (picked?.index ?? 0) + direction;
      if (picked && index >= 0 && index < picked.lane.start.length)
        chart.goTo({ ...picked, index });
    },
  };
}

/** A handle that shares the height between the chart and what is below it. @param {HTMLElement} below */
function divider(below) {
  const handle = make("div", "divider");
  handle.onpointerdown = (event) => handle.setPointerCapture(event.pointerId);
  handle.onpointermove = (event) => {
    if (handle.hasPointerCapture(event.pointerId))
      below.style.height = `${innerHeight - event.clientY}px`;
  };
  return handle;
}

/** @param {State} state */
function coarseness({ job }) {
  const sentences = [
    job.isCoarse &&
      `This recording is large, so events under ${duration(2 * job.data.timeline.step_ns)} are joined. The totals are exact.`,
    job.samples.some((samples) => samples.is_coarse) &&
      "Neighbouring samples are joined, with their min and max kept.",
  ].filter(Boolean);
  const cure = "To see a part in full, make the page with --start, --end or --ranks.";
  return sentences.length > 0 && make("p", "notice", [...sentences, cure].join(" "));
}

/** @param {State} state @returns {View} */
export function timelineView(state) {
  const { job } = state;
  const side = make("aside", "");
  side.hidden = true;
  const chart = new Chart(state, () => {
    const { picked } = chart;
    side.hidden = !picked;
    finder.refresh();
    if (!picked) return;
    /** @type {Span} */
    const span = [picked.lane.start[picked.index], picked.lane.end[picked.index]];
    const tools = [
      span[0] < span[1] && button("", "Select its span", () => state.select(span)),
      button("", "Zoom to it", act.focus),
      button("", "Close", () => chart.pick(null)),
    ];
    fill(side, [make("div", "bar", ...tools), make("div", "details", ...details(state, picked))]);
  });
  if (!chart.strips.all.length) {
    return { element: empty("The recording has no events and no samples to draw."), refresh() {} };
  }
  const finder = new Finder(chart);
  const act = actions(chart, finder.box);
  listen(chart.canvas, chart.view, act);

  const keys = make(
    "dl",
    "",
    ...HELP.flatMap(([key, what]) => [make("dt", "", key), make("dd", "", what)]),
  );
  const bar = make(
    "div",
    "bar",
    ...finder.elements,
    make("span", "minor hint", "Wheel to zoom, drag to pan, shift-drag to select"),
    button("", "−", () => act.zoom(2), "Zoom out"),
    button("", "+", () => act.zoom(0.5), "Zoom in"),
    button("", "Show all", act.reset),
    button("", "Select what is shown", () =>
      state.select([Math.floor(chart.view.from), Math.ceil(chart.view.to)]),
    ),
    make("details", "keys", make("summary", "", "Keys"), keys),
  );
  const tables = tablesView(state);
  const below = make("div", "below", tables.element, side);

  const refresh = () => {
    const { request } = state;
    state.request = null;
    chart.restore();
    finder.refresh();
    if (request === "match") {
      finder.goToFirst();
      chart.canvas.focus();
    } else if (request?.example) {
      const own = chart.strips.tracks.filter(({ process }) => process === request.process);
      const track = own.find(({ role }) => role === "stream") ?? own[0];
      const kernel = request.isKernel ? kernelAt(job, own, request.example[0]) : null;
      chart.frame(request.example, 1);
      if (kernel) chart.pick(kernel);
      if (track) chart.scrollTo(kernel?.track ?? track, kernel?.lane);
      chart.canvas.focus();
    }
    tables.refresh();
  };
  return {
    element: make("div", "timeline", bar, coarseness(state), chart.element, divider(below), below),
    refresh,
  };
}
