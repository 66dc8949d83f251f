// The table of samples in a span.

import { held } from "./curves.js";
import { Job } from "./job.js";
import { lowerBound } from "./lanes.js";

/** The readings of a span: a sensor's by their time, a counter's by their interval. @param {Samples} samples @param {Curve} curve @param {Span} span */
function readingsIn(samples, curve, [from, to]) {
  let [first, end] = [lowerBound(samples.times, from), lowerBound(samples.times, to)];
  if (!curve.looks_back) return [first, end];
  first = Math.max(first - 1, 0);
  while (held(samples, curve, first)[1] <= from) first++;
  if (held(samples, curve, end)[0] < to) end++;
  return [first, end];
}

/** @param {Job} job @param {Span} span */
export function sampleRows(job, span) {
  return job.samples.flatMap((samples) =>
    samples.curves.flatMap((curve) => {
      const [{ device, is_coarse }, { metric, mean, low = mean, high = mean }] = [samples, curve];
      const row = { device, metric, count: 0, mean: 0, min: Infinity, max: -Infinity };
      const [first, end] = readingsIn(samples, curve, span);
      for (let i = first; i < end; i++) {
        if (Number.isNaN(mean[i])) continue;
        row.count++;
        row.mean += mean[i];
        row.min = Math.min(row.min, low[i]);
        row.max = Math.max(row.max, high[i]);
      }
      return row.count
        ? { ...row, mean: row.mean / row.count, count: is_coarse ? -1 : row.count }
        : [];
    }),
  );
}
