// A table's last row: the total of the rows that the filter keeps.

import { isKnown } from "./formatting.js";
import { Job } from "./job.js";

/** The sum of the known values. @param {Row[]} rows @param {string} key */
export function sum(rows, key) {
  return rows.reduce((total, row) => total + (isKnown(row[key]) ? row[key] : 0), 0);
}

/**
 * Rows that include each other, as a caller does its callees, cannot be summed. This counts each
 * event once.
 * @param {Job} job
 * @param {Measures} measures
 * @param {(kind: number) => boolean} isCounted
 */
function together(job, { count, total }, isCounted) {
  const sums = { launches: 0, gpu: 0, wall: 0, allGpu: 0 };
  count.forEach((events, kind) => {
    const isWork = job.isWork(kind);
    if (isWork) sums.allGpu += total[kind];
    if (!events || !isCounted(kind)) return;
    if (isWork) sums.launches += events;
    sums[isWork ? "gpu" : "wall"] += total[kind];
  });
  return sums;
}

/** @param {Job} job @param {Measures} measures @param {Row[]} rows */
export function ofRanges(job, measures, rows) {
  const names = new Set(rows.map((row) => row.name));
  const isInside = (/** @type {number} */ kind) =>
    job.ranges(kind).some((n) => names.has(n) || names.has(job.family(n)));
  return { gpu_ns: together(job, measures, isInside).gpu };
}

/** @param {string} by function, line or file @returns {TableShape["unsummed"]} */
export function ofCode(by) {
  return (job, measures, rows) => {
    const { tree } = job.data;
    const listed = new Set(rows.map((row) => row.owner));
    const isUnder = new Uint8Array(tree.parent.length);
    tree.by[by].owners.forEach((owner, node) => {
      isUnder[node] = Number(listed.has(owner) || isUnder[tree.parent[node]] === 1);
    });
    const sums = together(job, measures, (kind) => isUnder[job.kinds.node[kind]] === 1);
    const share = sums.allGpu ? (100 * sums.gpu) / sums.allGpu : null;
    return { share, total_ns: sums.gpu, wall_ns: sums.wall, count: sums.launches };
  };
}

/** The total row. It lacks the columns that have no total. @param {Job} job @param {Measures} measures @param {TableShape} shape @param {Row[]} rows @returns {Row} */
export function totalOf(job, measures, shape, rows) {
  const sums = shape.columns
    .filter((column) => column.is_summed)
    .map(({ key }) => {
      if (!rows.some((row) => isKnown(row[key]))) return [key, null];
      // Shares add up to 100 only within rounding.
      return [key, key === "share" ? Math.min(sum(rows, key), 100) : sum(rows, key)];
    });
  return { ...Object.fromEntries(sums), ...shape.unsummed?.(job, measures, rows) };
}
