// The table of ranges in a span. The page knows the names of the ranges around a launch, but not
// which call of them it was in, so a span lacks the GPU times of single calls.

import { rangeRows } from "./families.js";
import { covered } from "./gpus.js";
import { Job } from "./job.js";
import { eachLane } from "./lanes.js";

/** @param {number[][][]} threads the starts and the ends of a row's calls on each thread */
function wallTimes(threads) {
  const lengths = threads.flatMap(([starts, ends]) => ends.map((end, at) => end - starts[at]));
  const [all, size] = [Float64Array.from(lengths).sort(), lengths.length];
  const sum = all.reduce((a, b) => a + b, 0);
  const once = threads.reduce((time, [starts, ends]) => time + covered(starts, ends), 0);
  return {
    // Nested calls count once and concurrent tasks each in full, and the page cannot tell which.
    wall_ns: once === sum ? sum : null,
    wall_median_ns: Math.floor((all[(size - 1) >> 1] + all[size >> 1]) / 2),
    wall_max_ns: all[size - 1],
  };
}

/** @param {Job} job @param {Span} span @param {Numbers} count @param {Numbers} total */
export function rangeTable(job, span, count, total) {
  const rowName = rangeRows(job, count);
  /** @type {Map<string, Row>} */
  const table = new Map();
  const rowFor = (/** @type {string} */ name) => {
    if (!table.has(name)) table.set(name, { name, count: 0, total_ns: 0, wall_ns: -1 });
    return /** @type {Row} */ (table.get(name));
  };
  let owned = 0;
  const rowOfEnded = Array.from(count, (events, kind) => {
    if (events && job.isWork(kind) && job.ranges(kind).length) {
      owned += total[kind];
      for (const name of new Set(job.ranges(kind).map(rowName)))
        rowFor(name).total_ns += total[kind];
    }
    if (!events || !job.isRange(kind)) return null;
    const row = rowFor(rowName(job.name(kind)));
    row.count += events;
    return job.category(kind) === "range" ? row : null;
  });

  /** @type {Map<Row, Map<Track, number[][]>>} */
  const calls = new Map([...table.values()].map((row) => [row, new Map()]));
  eachLane(job.tracks, span, (track, lane, first, end) => {
    for (let i = first; i < end && track.role === "ranges"; i++) {
      const row = rowOfEnded[lane.kind[i]];
      const threads = row && calls.get(row);
      if (threads && !threads.has(track)) threads.set(track, [[], []]);
      threads?.get(track)?.[0].push(lane.start[i]);
      threads?.get(track)?.[1].push(lane.end[i]);
    }
  });
  for (const [row, threads] of calls) {
    row.share = row.total_ns * (100 / Math.max(owned, 1));
    if (threads.size) Object.assign(row, wallTimes([...threads.values()]));
  }
  return [...table.values()].sort((a, b) => b.total_ns - a.total_ns || b.wall_ns - a.wall_ns);
}
