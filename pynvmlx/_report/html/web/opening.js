// The initial zoom. A job may take many seconds to start, and then work for under one.

import { Job } from "./job.js";
import { busySums, lowerBound } from "./lanes.js";

/** At each end, the view may leave out events below these shares of the count and the time. */
const STRAY = [0.01, 0.05];
const MARGIN = 0.1;

/** The last whole time before which `holds` is true throughout. @param {Span} span @param {(time: number) => boolean} holds */
function lastTime([from, to], holds) {
  let [low, high] = [from, to + 1];
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (holds(middle)) low = middle;
    else high = middle;
  }
  return low;
}

/** The span that holds all events except outliers. @param {Lane[]} lanes @param {Span} extent @returns {Span} */
function bulk(lanes, extent) {
  /** The count and the time of the events that start, or end, before then. @param {"start" | "end"} edge @param {number} time */
  const before = (edge, time) => {
    const sums = [0, 0];
    for (const lane of lanes) {
      const count = lowerBound(lane[edge], time);
      sums[0] += count;
      sums[1] += busySums(lane)[count];
    }
    return sums;
  };
  const whole = before("end", Infinity);
  return [
    lastTime(extent, (time) => before("start", time).every((x, i) => x <= STRAY[i] * whole[i])),
    lastTime(extent, (time) =>
      before("end", time).some((x, i) => whole[i] - x > STRAY[i] * whole[i]),
    ),
  ];
}

/** The span of the GPU work, or else of ranges and calls. If that is most of the recording, all of it. @param {Job} job @returns {Span} */
export function openingSpan({ tracks, extent }) {
  /** @param {...string} roles */
  const lanesOf = (...roles) => tracks.flatMap((t) => (roles.includes(t.role) ? t.lanes : []));
  const lanes = [lanesOf("stream"), lanesOf("ranges", "runtime")].find((own) => own.length);
  if (!lanes) return extent;
  let [from, to] = bulk(lanes, extent);
  // After a kernel that never finished, show the wait as well.
  for (const { start } of lanesOf("unfinished")) [from, to] = [Math.min(from, start[0]), extent[1]];
  const margin = Math.round(MARGIN * Math.max(to - from, 1000));
  if (2 * (to - from) >= extent[1] - extent[0]) return extent;
  return [Math.max(from - margin, extent[0]), Math.min(to + margin, extent[1])];
}
