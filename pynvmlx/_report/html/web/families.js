// Ranges whose names differ only by an id are one row. `report --start --end` decides that anew for
// its window, so a span does too, by the rule of _analysis/summary/families.py.

import { Job } from "./job.js";

const MIN_NUMBERED = 10;

/** The name of each range's row. @param {Job} job @param {Numbers} count of each kind of event */
export function rangeRows(job, count) {
  /** @type {Map<string, number>} */
  const calls = new Map();
  /** @param {string} name @param {number} more */
  const add = (name, more) => calls.set(name, (calls.get(name) ?? 0) + more);
  count.forEach((events, kind) => {
    if (!events) return;
    if (job.isRange(kind)) add(job.name(kind), job.category(kind) === "range" ? events : 0);
    for (const name of job.ranges(kind)) add(name, 0);
  });
  /** @type {Map<string, string[]>} */
  const members = new Map();
  for (const name of calls.keys()) {
    if (!members.get(job.family(name))?.push(name)) members.set(job.family(name), [name]);
  }
  const numbered = new Set(job.data.timeline.numbered_families);
  const isOnce = (/** @type {string} */ name) => (calls.get(name) ?? 0) <= job.processes.length;
  const merged = new Set(
    [...members]
      .filter(([family, names]) =>
        numbered.has(family)
          ? names.length >= MIN_NUMBERED && names.every(isOnce)
          : names.length > 1,
      )
      .map(([family]) => family),
  );
  return (/** @type {string} */ name) => (merged.has(job.family(name)) ? job.family(name) : name);
}
