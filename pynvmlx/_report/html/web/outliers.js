// The lists beside the chart of ranks: where the ranks ended, and which took longest.

import { FINISHED, rowTotal, STOPPED } from "./delays.js";
import { button, make } from "./dom.js";
import { counted, duration, number, percent } from "./formatting.js";
import { Job } from "./job.js";

/** @typedef {(cell: number[]) => void} Open */

const LISTED = 5;
/** A rank is listed if its delays are this share of its steps' time. */
const LEAST_SHARE = 0.01;

/** @param {string} colour @param {string} label @param {string} text @param {() => void} show */
function entry(colour, label, text, show) {
  const link = button("", label, show, "Show in the timeline");
  return make("li", "", make("span", `swatch ${colour}`), link, make("span", "", text));
}

/** Ranks that ended alike are one group. @param {Job} job @param {Ranks} ranks @param {RankEnd[]} ends @param {Open} open */
export function stopList(job, ranks, ends, open) {
  /** @type {Map<string, number[]>} */
  const groups = new Map();
  ends.forEach((end, row) => {
    const text = `${end.text}, after ${counted(rowTotal(ranks, row), "step")}`;
    if (!groups.get(text)?.push(row)) groups.set(text, [row]);
  });
  if (groups.size === 1 && ends[0].level === FINISHED) return [];
  const items = [...groups]
    .sort(([, a], [, b]) => ends[b[0]].level - ends[a[0]].level || a.length - b.length)
    .slice(0, LISTED)
    .map(([text, [row, ...others]]) => {
      const more = others.length ? ` and ${number(others.length)} more` : "";
      const { level } = ends[row];
      const colour = level === FINISHED ? "" : level === STOPPED ? "stopped" : "waiting";
      const label = job.processName(ranks.processes[row]) + more;
      return entry(colour, label, text, () => open([row, ranks.columns]));
    });
  const rest = groups.size - items.length;
  return [
    make("h2", "", "Where the ranks ended"),
    make(
      "ul",
      "stops",
      ...items,
      rest > 0 && make("li", "minor", make("span", "", `And ${counted(rest, "more group")}.`)),
    ),
  ];
}

/** Each leads to its worst cell. @param {Job} job @param {Ranks} ranks @param {Numbers} delays @param {Open} open */
export function stragglerList(job, ranks, delays, open) {
  const { cells, columns, processes } = ranks;
  /** @param {Numbers} values @param {number} row */
  const ofRow = (values, row) =>
    Array.from(values.subarray(row * columns, (row + 1) * columns), (ns) => ns || 0);
  const items = Array.from(processes, (_, row) => {
    const ns = rowTotal(ranks, row, delays);
    return { row, ns, share: ns / ofRow(cells.wall_ns, row).reduce((a, b) => a + b, 0) };
  })
    .filter(({ share }) => share >= LEAST_SHARE)
    .sort((a, b) => b.ns - a.ns)
    .slice(0, LISTED)
    .map(({ row, ns, share }) => {
      const own = ofRow(delays, row);
      const text = `By ${duration(Math.round(ns))}, ${percent(100 * share)} of its steps' time`;
      const show = () => open([row, own.indexOf(Math.max(...own))]);
      return entry("delayed", job.processName(processes[row]), text, show);
    });
  const none = `No rank is longer by ${100 * LEAST_SHARE}% of its steps' time.`;
  return [
    make("h2", "", "Longer than the median rank"),
    items.length
      ? make("ul", "stragglers", ...items)
      : make("p", "minor", columns ? none : "No steps were found."),
  ];
}
