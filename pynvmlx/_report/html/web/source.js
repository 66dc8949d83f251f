// The lines that took time, file by file. A recording holds the text of those lines alone.

import { empty, fill, make, meter, named, titled } from "./dom.js";
import { duration, isKnown, number } from "./formatting.js";
import { kernelsButton } from "./rows.js";
import { kernelName, reason } from "./shapes.js";
import { State } from "./state.js";
import { sum } from "./totals.js";

const MAX_LINES = 2000;

/** @param {number} time @param {number} whole */
function heat(time, whole, classes = "") {
  return make(
    "td",
    "share",
    time > 0 && meter(time / whole, classes),
    make("span", "", time ? duration(time) : ""),
  );
}

/** Whether it is a module or a function inside the library call on its line. @param {Row} row */
const isInside = (row) => row.kind === "inside";

/** @param {Row} row */
function lineText(row) {
  if (isInside(row)) return make("span", "inside", row.function);
  if (row.source) return make("code", "", row.source);
  return make("span", "minor", "The line's text was not recorded.");
}

/**
 * A card for each file, the one with the heaviest line first.
 * @param {State} state
 * @param {Row[]} rows the heaviest first
 * @param {string[]} headers
 * @param {(row: Row) => (Node | false)[]} figures
 */
function files(state, rows, headers, figures) {
  const { job } = state;
  /** @type {Map<string, Row[]>} */
  const byFile = new Map();
  for (const row of rows.slice(0, MAX_LINES)) {
    if (!byFile.get(row.file)?.push(row)) byFile.set(row.file, [row]);
  }
  return [...byFile].map(([file, own]) => {
    /** The last row with a heading. @type {Row | undefined} */
    let above;
    const lines = own
      .sort((a, b) => a.line - b.line || Number(isInside(a)) - Number(isInside(b)))
      .flatMap((row) => {
        const kernels = !row.kernel && kernelsButton(state, "tables", { table: "lines" }, row);
        const line = make(
          "tr",
          "",
          ...figures(row),
          make("td", "line", !isInside(row) && String(row.line)),
          make("td", "name", named([lineText(row)], kernels)),
        );
        if (isInside(row) || (above?.function === row.function && above?.kernel === row.kernel))
          return [line];
        above = row;
        const owner = row.kernel ? kernelName(job, row.kernel) : row.function;
        const gap = Object.assign(make("td", ""), { colSpan: headers.length + 1 });
        return [make("tr", "owner", gap, make("td", "name", owner)), line];
      });
    const head = make(
      "tr",
      "",
      ...[...headers, "Line"].map((text) => make("th", "", text)),
      make("th", "name", "Source"),
    );
    const title = titled(make("h2", "", job.place({ file }), make("span", "minor", file)), file);
    return make(
      "section",
      "card",
      title,
      make("table", "", make("thead", "", head), fill(make("tbody", ""), lines)),
    );
  });
}

/** @param {State} state @returns {View} */
export function sourceView(state) {
  const { job } = state;
  const element = make("div", "source");
  const hasWall = job.data.tree.has_wall_time;
  const refresh = () => {
    const all = state.measures.tables.lines;
    const [gpu, wall] = [
      sum(all, "self_ns"),
      sum(
        all.filter((row) => !row.is_aside),
        "self_wall_ns",
      ),
    ];
    const weight = (/** @type {Row} */ row) =>
      Math.max(row.total_ns / (gpu || 1), row.wall_ns / (wall || 1));
    const host = all
      .filter((row) => row.file && isKnown(row.line))
      .sort((a, b) => weight(b) - weight(a));
    const hasBackward = host.some((row) => row.backward_ns > 0);
    const headers = [
      "GPU",
      hasBackward ? "Backward" : "",
      hasWall ? "Wall" : "",
      "Launches",
    ].filter(Boolean);
    const onGpu = state.whole.tables.cuda_lines ?? [];
    const cuda = onGpu.filter((row) => row.file && isKnown(row.line));
    const kernels = sum(onGpu, "total_ns");
    const none = state.measures.span
      ? "No line took time in the selected span."
      : "No stack with a line of source was recorded.";
    const remarks = [
      host.length > 0 &&
        "A line's times include those of what it called. A recording holds only the lines that took time.",
      Math.max(host.length, cuda.length) > MAX_LINES &&
        `The ${number(MAX_LINES)} heaviest are shown.`,
      state.span &&
        !state.measures.span &&
        "These are of the whole recording, because the timeline is downsampled.",
      state.measures.span && cuda.length > 0 && "CUDA lines are of the whole recording.",
      onGpu.length > cuda.length && "A kernel has lines only if it was compiled with -lineinfo.",
      !onGpu.length && "Recording with --pc-sampling adds the lines of the kernels themselves.",
    ];
    fill(element, [
      !host.length && empty(job.data.no_calls ?? none),
      ...files(state, host, headers, (row) => [
        heat(row.total_ns, gpu),
        hasBackward && make("td", "", row.backward_ns ? duration(row.backward_ns) : ""),
        hasWall && heat(row.wall_ns, wall, "wall"),
        make("td", "", row.count ? number(row.count) : ""),
      ]),
      ...files(state, cuda, ["GPU", "Top stall reason", "Samples"], (row) => [
        heat(row.total_ns, kernels),
        make("td", "", reason(job, row)),
        make("td", "", number(row.count)),
      ]),
      make("p", "remark", remarks.filter(Boolean).join(" ")),
    ]);
  };
  return { element, refresh };
}
