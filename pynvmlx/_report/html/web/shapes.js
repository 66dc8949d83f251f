// How each table is shown. Titles and columns come from the views' declarations in Python.

import { copyButton, make, named, titled } from "./dom.js";
import {
  duration,
  energy,
  isKnown,
  MISSING,
  number,
  percent,
  rate,
  reading,
  size,
} from "./formatting.js";
import { Job } from "./job.js";
import { moduleHint, NO_MODULE } from "./modules.js";
import { ownerships } from "./ownership.js";
import { together } from "./totals.js";

const INDENT_PX = 12;
/** These are in the memory tab. */
export const MEMORY_TABLES = ["memory", "memory_function", "memory_module"];

/** @param {string} text */
const minor = (text) => text && make("span", "minor", text);

/** Outside the sortable tables. @param {Job} job @param {string} name */
export function kernelName(job, name) {
  return titled(named([job.short(name)], copyButton(name)), name);
}

/** The most common stall reason of a CUDA line. @param {Job} job @param {Row} row */
export function reason(job, row) {
  const { reasons } = job.data;
  const meaning = Object.hasOwn(reasons, row.reason) ? reasons[row.reason] : "";
  return titled(make("span", "tag", `${row.reason} ${number(row.reason_share)}%`), meaning);
}

/** @param {string} text */
const sentence = (text) => text && `${text[0].toUpperCase()}${text.slice(1)}.`;

/** What some tables add to their declaration: richer names, links to the timeline, and totals. @param {Job} job @param {Record<string, Ownership>} owning @returns {Record<string, Partial<TableShape>>} */
function extras(job, owning) {
  const { no_calls, tree } = job.data;
  /** @param {Row} row */
  const kernel = (row) => [titled(make("span", "", job.short(row.name)), row.name)];
  /** @param {Row} row */
  const source = (row) => (row.source ? [make("code", "", row.source)] : []);
  /** @param {Row} row */
  const called = (row) => [row.function, minor(job.placeOfCall(row))];
  /** @param {Row} row */
  const line = (row) =>
    row.kind === "inside" ? called(row) : [job.place(row) || row.name, ...source(row)];
  /** @param {Row} row */
  const indented = (row) => {
    const name = make("span", "", row.name);
    name.style.marginLeft = `${row.depth * INDENT_PX}px`;
    return name;
  };
  /** @param {Row} row */
  const withKind = (row) => ({ ...row, kind: row.is_inside ? "inside" : "" });
  /** @param {string} table @returns {NonNullable<TableShape["unsummed"]>} */
  const once = (table) => (measures, rows) => together(job, measures, rows, owning[table]);
  const code = {
    none: no_calls ?? "No launch or sample has a stack.",
    remark: tree.sums_threads ? "Wall time is summed over threads and processes." : "",
  };
  return {
    kernels: { name: kernel, counts: ["kernel", "communication"] },
    copies: {
      name: (row) => [row.name.replaceAll("_", " ")],
      whole: undefined,
      counts: ["copy", "memset"],
    },
    ranges: {
      unsummed: (measures, rows) => ({ total_ns: once("ranges")(measures, rows).total_ns }),
      counts: ["range", "unended"],
      remark: "A range includes its inner ranges. The total counts their GPU time once.",
    },
    operators: {
      unsummed(measures, rows) {
        const { total_ns, count } = once("operators")(measures, rows);
        return { total_ns, launches: count };
      },
    },
    modules: {
      unsummed(measures, rows) {
        const inside = rows.filter((row) => row.name !== NO_MODULE);
        const { forward_ns } = once("modules")(measures, inside);
        return { ...once("modules")(measures, rows), forward_ns };
      },
      name: (row) => [indented(row), minor(moduleHint(row, row.members.length))],
    },
    memory: { name: (row) => (row.line < 0 ? called : line)(withKind(row)) },
    memory_function: { name: (row) => called(withKind(row)) },
    memory_module: { name: (row) => [indented(row), minor(moduleHint(row, row.instances))] },
    api: { counts: ["api"] },
    functions: { ...code, unsummed: once("functions"), name: called },
    lines: { ...code, unsummed: once("lines"), name: line },
    files: { ...code, unsummed: once("files") },
    cuda_lines: {
      name: (row) => [
        reason(job, row),
        job.place(row),
        minor(job.short(row.kernel)),
        ...source(row),
      ],
      whole: (row) => row.kernel,
    },
    devices: {
      name: (row) => [job.gpuName(row.device), minor(job.gpuHint(row.device))],
      whole: undefined,
      unsummed: (_measures, rows) => ({
        energy_is_estimate: rows.some((row) => row.energy_is_estimate),
      }),
      remark: "Memory and energy are for the whole GPU, including other programs.",
    },
    processes: {
      name: (row) => [
        job.processName(row.process),
        minor(job.processHint(row.process)),
        minor(row.command ?? ""),
      ],
      whole: undefined,
    },
    samples: {
      name: (row) => [job.metricName(row.metric), minor(job.gpuName(row.device))],
      whole: undefined,
    },
    unfinished: { name: kernel, counts: ["unfinished"] },
  };
}

/** @param {Job} job @returns {Record<string, TableShape>} */
export function shapes(job) {
  const units = new Map(job.samples.flatMap((s) => s.curves.map((c) => [c.metric, c.unit])));
  /** @type {Record<string, Column["format"]>} */
  const formats = {
    ns: duration,
    count: number,
    percent,
    bytes: size,
    "bytes/s": rate,
    joules: (value, row) =>
      energy(value) + (isKnown(value) && row.energy_is_estimate ? " (estimate)" : ""),
    text: (value) => String(value ?? MISSING),
    metric: (value, row) => reading(value, units.get(row.metric) ?? ""),
  };
  const owning = ownerships(job);
  const added = extras(job, owning);
  const entries = job.data.views.map(({ key, title, about, if_empty, columns }) => [
    key,
    {
      title,
      // A column without any value is hidden, so every table can be offered the counters.
      columns: [...columns, ...job.data.counters].map((c) => ({ ...c, format: formats[c.unit] })),
      name: (/** @type {Row} */ row) => [row.name],
      whole: (/** @type {Row} */ row) => row.name,
      none: if_empty,
      ownership: owning[key],
      ...added[key],
      remark: [sentence(about), added[key]?.remark].filter(Boolean).join(" "),
    },
  ]);
  return Object.fromEntries(entries);
}
