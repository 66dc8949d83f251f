// The figures of the Ranks tab: each cell's delay, and how each rank ended.

import { callAt, callName } from "./collectives.js";
import { Job } from "./job.js";

/** @typedef {(cells: Ranks["cells"], at: number) => number} Part */

/** The parts of a step, by their keys in the address. @type {Record<string, [string, Part]>} */
export const PARTS = {
  "": ["Outside communication", (c, at) => c.wall_ns[at] - c.kernels_ns[at] + c.computing_ns[at]],
  computing: ["Computing", (c, at) => c.computing_ns[at]],
  idle: ["Idle", (c, at) => c.wall_ns[at] - c.busy_ns[at]],
};

/** The lower median, so that one of two ranks is compared with the other. @param {number[]} values */
const median = (values) => Float64Array.from(values).sort()[(values.length - 1) >> 1];

/**
 * For each cell, the time by which the part exceeds the median rank's in one step, and that as a
 * share of the median rank's step. Both are NaN for a cell that is not compared, except that the
 * share is infinite where a rank lacks a step that at least half of the ranks have.
 * @param {Ranks} ranks @param {Part} part
 */
export function delaysOf(ranks, part) {
  const { cells, columns, ends } = ranks;
  const ns = new Float64Array(cells.count.length).fill(Number.NaN);
  const share = ns.slice();
  // In a job that stopped, the rank that got furthest in its last step would look the slowest.
  const isCutShort = ends.some(
    ({ kernel }, row) => kernel || rowTotal(ranks, row) !== rowTotal(ranks, 0),
  );
  for (let column = 0; column < columns; column++) {
    const all = ends.map((_, row) => row * columns + column);
    const missing = all.filter((at) => !cells.count[at]);
    if (2 * missing.length <= all.length) for (const at of missing) share[at] = Infinity;
    const own = all.filter(
      (at) => cells.count[at] && (!isCutShort || (column + 1 < columns && cells.count[at + 1])),
    );
    const times = own.map((at) => part(cells, at) / cells.count[at]);
    const usual = median(times);
    const step = Math.max(median(own.map((at) => cells.wall_ns[at] / cells.count[at])), 1);
    own.forEach((at, index) => {
      ns[at] = Math.max(times[index] - usual, 0);
      share[at] = ns[at] / step;
    });
  }
  return { ns, share };
}

/** Sums a value of each step over a rank's steps. @param {Ranks} ranks @param {number} row @param {Numbers} [values] 1 if not given */
export function rowTotal({ cells, columns }, row, values) {
  let total = 0;
  for (let at = row * columns; at < (row + 1) * columns; at++)
    total += cells.count[at] * (values ? values[at] || 0 : 1);
  return total;
}

/** How a rank ended, in the order of how much it tells about a hang. */
export const FINISHED = 0;
const WAITING = 1;
export const STOPPED = 2;

/** @param {Job} job @param {Ranks} ranks @returns {RankEnd[]} */
export function endsOf(job, { ends, processes }) {
  const someWait = ends.some(({ kernel }) => kernel?.communicates);
  return ends.map(({ kernel }, row) => {
    if (!kernel) return { level: someWait ? STOPPED : FINISHED, text: "No unfinished kernel" };
    const call = callAt(job, processes[row], kernel.time_ns);
    const name = call >= 0 ? callName(job, call) : job.short(kernel.name);
    return kernel.communicates
      ? { level: WAITING, text: `Waits in ${name}` }
      : { level: STOPPED, text: `Did not finish ${name}` };
  });
}
