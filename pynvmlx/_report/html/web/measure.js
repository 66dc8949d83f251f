// The tables of a span, by the rule of `report --start --end`: what overlaps the span counts whole,
// but wall time is cut to it.

import { codeTables } from "./calls.js";
import { byPlace } from "./gpus.js";
import { COMPILING, Job, rowsOf, TABLE_OF } from "./job.js";
import { eachLane } from "./lanes.js";
import { moduleRows } from "./modules.js";
import { rangeTable } from "./ranges.js";
import { sampleRows } from "./readings.js";

/** @param {Job} job @param {Span} span */
function sumKinds(job, span) {
  const count = new Float64Array(job.kinds.count.length);
  const total = new Float64Array(count.length);
  eachLane(job.tracks, span, (track, lane, first, end) => {
    const [from, to] = ["python", "hidden"].includes(track.role) ? span : [-Infinity, Infinity];
    for (let i = first; i < end; i++) {
      count[lane.kind[i]]++;
      total[lane.kind[i]] += Math.min(lane.end[i], to) - Math.max(lane.start[i], from);
    }
  });
  return { count, total };
}

/** @param {Map<string, Row>} table @param {string} name */
function rowFor(table, name) {
  const sums = { count: 0, total_ns: 0, bytes: 0, failed: 0 };
  const row = table.get(name) ?? { name, ...sums };
  table.set(name, row);
  return row;
}

/** @param {Job} job @param {Iterable<Row>} kernels */
function byCategory(job, kernels) {
  /** @type {Map<string, Row>} */
  const table = new Map();
  for (const { name, count, total_ns } of kernels) {
    const row = rowFor(table, job.kernelCategories.get(name) ?? name);
    row.count += count;
    row.total_ns += total_ns;
    if (name !== COMPILING) row.kernels = (row.kernels ?? 0) + 1;
  }
  return table;
}

/** Kernels, their categories, copies and API calls. @param {Job} job @param {Span} span @param {Numbers} count @param {Numbers} total */
function byName(job, span, count, total) {
  /** @type {Record<string, Map<string, Row>>} */
  const tables = { kernels: new Map(), copies: new Map(), api: new Map() };
  const rowOfKind = Array.from(count, (calls, kind) => {
    const table = tables[TABLE_OF[job.category(kind)] ?? ""];
    if (!calls || !table) return null;
    const row = rowFor(table, job.rowName(kind));
    if (job.kinds.failed[kind] > 0) row.failed += calls;
    row.count += calls;
    row.total_ns += total[kind];
    row.bytes += calls * job.kinds.bytes[kind];
    return row;
  });

  const rows = Object.values(tables).flatMap((table) => [...table.values()]);
  const lists = new Map(rows.map((row) => [row, { all: new Float64Array(row.count), size: 0 }]));
  const listOfKind = rowOfKind.map((row) => row && lists.get(row));
  eachLane(job.tracks, span, (_, lane, first, end) => {
    for (let i = first; i < end; i++) {
      const list = listOfKind[lane.kind[i]];
      if (list) list.all[list.size++] = lane.end[i] - lane.start[i];
    }
  });
  for (const [row, { all, size }] of lists) {
    all.sort();
    row.mean_ns = Math.floor((row.total_ns + (size >> 1)) / size);
    row.median_ns = Math.floor((all[(size - 1) >> 1] + all[size >> 1]) / 2);
    row.min_ns = all[0];
    row.max_ns = all[size - 1];
    row.bytes_per_s = row.total_ns ? (row.bytes / row.total_ns) * 1e9 : null;
  }

  tables.categories = byCategory(job, tables.kernels.values());

  /** @param {Row[]} own */
  const withShares = (own) => {
    const whole = own.reduce((sum, row) => sum + row.total_ns, 0);
    for (const row of own) row.share = row.total_ns * (100 / Math.max(whole, 1));
    return own.sort((a, b) => b.total_ns - a.total_ns);
  };
  return Object.fromEntries(
    Object.entries(tables).map(([name, table]) => [name, withShares([...table.values()])]),
  );
}

/** @param {Job} job @returns {Measures} */
export function measureWhole(job) {
  const { count, total_ns: total } = job.kinds;
  const given = Object.entries(job.data.tables).map(([name, columns]) => [name, rowsOf(columns)]);
  const modules = moduleRows(job, count, total);
  const tables = { ...Object.fromEntries(given), ...codeTables(job, count, total), modules };
  return { span: null, count, total, tables };
}

/** The result lacks the tables that cannot be recomputed for a span. @param {Job} job @param {Span} span @returns {Measures} */
export function measureSpan(job, span) {
  const { count, total } = sumKinds(job, span);
  const tables = {
    ...byName(job, span, count, total),
    ranges: rangeTable(job, span, count, total),
    ...byPlace(job, span),
    ...codeTables(job, count, total),
    modules: moduleRows(job, count, total),
    samples: sampleRows(job, span),
  };
  return { span, count, total, tables };
}
