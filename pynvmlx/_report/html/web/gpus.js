// The tables of GPUs and of processes in a span.

import { Job, rowsOf } from "./job.js";
import { eachLane } from "./lanes.js";

/** The length of the union of the intervals. @param {number[]} starts @param {number[]} ends */
export function covered(starts, ends) {
  const [froms, tos] = [Float64Array.from(starts).sort(), Float64Array.from(ends).sort()];
  let sum = 0;
  for (let i = 0; i < froms.length; i++)
    sum += tos[i] - Math.max(froms[i], tos[i - 1] ?? -Infinity);
  return sum;
}

/** The time in which no finished kernel ran, but an unfinished one may have. @param {Job} job @param {number} device @param {Span} span @param {number[][][]} finished */
function unfinishedTime(job, device, [from, to], finished) {
  const hung = job.data.unfinished.filter(
    ([own, start, end]) => own === device && start < to && end > from,
  );
  if (!hung.length) return 0;
  const [starts, ends] = [0, 1].map((edge) => finished.flatMap((part) => part[edge]));
  const cut = (/** @type {number} */ edge) =>
    hung.map((row) => Math.min(Math.max(row[edge], from), to));
  return covered([...starts, ...cut(1)], [...ends, ...cut(2)]) - covered(starts, ends);
}

/** After a long hang, a share of only the little time before it would mislead. @param {number} busy @param {number} unfinished @param {number} whole */
export function busyPercent(busy, unfinished, whole) {
  return whole > 0 && 2 * unfinished <= whole ? (100 * busy) / (whole - unfinished) : null;
}

/** Processes and GPUs. A GPU's busy time is cut to the span. @param {Job} job @param {Span} span */
export function byPlace(job, span) {
  const processes = rowsOf(job.data.tables.processes).filter((row) => row.count >= 0);
  const devices = rowsOf(job.data.tables.devices).filter((row) => row.busy_ns >= 0);
  const zeros = { count: 0, computing_ns: 0, communication_ns: 0, copy_ns: 0 };
  const ofProcess = new Map(processes.map((row) => [row.process, Object.assign(row, zeros)]));
  /** @type {Map<number, number[][][]>} The starts and ends of computing and of communicating. */
  const ofDevice = new Map(devices.map((row) => [row.device, [0, 1].map(() => [[], []])]));
  const parts = job.data.timeline.categories.map((c) => ({ kernel: 0, communication: 1 })[c] ?? 2);
  eachLane(job.tracks, span, (track, lane, first, end) => {
    if (track.role !== "stream") return;
    const times = [0, 0, 0];
    const intervals = ofDevice.get(track.device) ?? [];
    for (let i = first; i < end; i++) {
      const part = parts[job.kinds.category[lane.kind[i]]];
      times[part] += lane.end[i] - lane.start[i];
      intervals[part]?.[0].push(Math.max(lane.start[i], span[0]));
      intervals[part]?.[1].push(Math.min(lane.end[i], span[1]));
    }
    const row = ofProcess.get(track.process) ?? { ...zeros };
    row.count += end - first;
    row.computing_ns += times[0];
    row.communication_ns += times[1];
    row.copy_ns += times[2];
  });
  for (const row of devices) {
    const intervals = ofDevice.get(row.device) ?? [];
    const [busy, communication] = intervals.map(([a, b]) => covered(a, b));
    const unfinished = unfinishedTime(job, row.device, span, intervals);
    Object.assign(row, {
      busy_ns: busy,
      communication_ns: communication,
      unfinished_ns: unfinished,
    });
    const unseen = job.data.unseen_on_gpus
      .filter(([device]) => device === row.device)
      .reduce(
        (sum, [, from, to]) => sum + Math.max(Math.min(to, span[1]) - Math.max(from, span[0]), 0),
        0,
      );
    row.busy_percent = busyPercent(busy, unfinished, span[1] - span[0] - unseen);
    row.peak_memory_bytes = row.energy_j = undefined;
  }
  return { processes: processes.sort((a, b) => b.computing_ns - a.computing_ns), devices };
}
