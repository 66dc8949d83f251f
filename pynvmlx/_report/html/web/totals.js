// A table's last row: the total of the rows that the filter keeps.

import { isKnown } from "./formatting.js";
import { Job } from "./job.js";
import { keyOf } from "./ownership.js";

/** The sum of the known values. @param {Row[]} rows @param {string} key */
export function sum(rows, key) {
  return rows.reduce((total, row) => total + (isKnown(row[key]) ? row[key] : 0), 0);
}

/**
 * Rows that include each other, as a caller does its callees, cannot be summed. This counts each
 * event once, in the columns of the tables of code and of modules.
 * @param {Job} job
 * @param {Measures} measures
 * @param {Row[]} rows
 * @param {Ownership} ownership
 */
export function together(job, { count, total }, rows, { among, isBackward }) {
  const [listed, keysOf] = [new Set(rows.map(keyOf)), among(rows)];
  const sums = { count: 0, total_ns: 0, forward_ns: 0, backward_ns: 0, wall_ns: 0 };
  let allGpu = 0;
  count.forEach((events, kind) => {
    const isWork = job.isWork(kind);
    if (isWork) allGpu += total[kind];
    if (!events || !keysOf(kind).some((key) => listed.has(key))) return;
    sums[isWork ? "total_ns" : "wall_ns"] += total[kind];
    if (!isWork) return;
    sums.count += events;
    sums[isBackward(kind) ? "backward_ns" : "forward_ns"] += total[kind];
  });
  return { ...sums, share: allGpu ? (100 * sums.total_ns) / allGpu : null };
}

/** The total row. It lacks the columns that have no total. @param {Measures} measures @param {TableShape} shape @param {Row[]} rows @returns {Row} */
export function totalOf(measures, shape, rows) {
  const sums = shape.columns
    .filter((column) => column.is_summed)
    .map(({ key }) => {
      if (!rows.some((row) => isKnown(row[key]))) return [key, null];
      // Shares add up to 100 only within rounding.
      return [key, key === "share" ? Math.min(sum(rows, key), 100) : sum(rows, key)];
    });
  return { ...Object.fromEntries(sums), ...shape.unsummed?.(measures, rows) };
}
