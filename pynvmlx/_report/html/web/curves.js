// Sampled metrics on the timeline. Where nothing was read, nothing is drawn.

import { reading } from "./formatting.js";
import { lowerBound } from "./lanes.js";

/** A reading lasts until its neighbour, unless that is more than this many periods away. */
const MAX_PERIODS = 5;

/** @param {Samples} samples @param {Curve} curve @param {number} i @returns {Span} The time that a reading stands for. */
export function held(samples, curve, i) {
  const { times, period_ns: period } = samples;
  if (curve.looks_back && !samples.is_coarse) {
    const step = times[i] - times[i - 1];
    return [times[i] - (step <= 1.75 * period ? step : period), times[i]];
  }
  // Joined readings have the time of their first, and a counter's first began before that.
  const from = times[i] - (curve.looks_back ? samples.sampling_period_ns : 0);
  const step = times[i + 1] - times[i];
  return [from, from + (step <= MAX_PERIODS * period ? step : period)];
}

/** The index of the reading that covers a time, or -1. A single reading covers all times. @param {Samples} samples @param {Curve} curve @param {number} time */
export function readingAt(samples, curve, time) {
  if (samples.times.length === 1) return 0;
  const next = lowerBound(samples.times, time);
  const holds = (/** @type {number} */ i) => {
    const [from, to] = held(samples, curve, i);
    return from <= time && time <= to;
  };
  return [next - 1, next].find(holds) ?? -1;
}

/** @type {WeakMap<Curve, number>} */
const tops = new WeakMap();

/** The value at the top of its strip. The bottom is 0. @param {Curve} curve */
export function topOf(curve) {
  if (!tops.has(curve)) {
    let most = curve.unit === "%" ? 100 : 0;
    for (const value of curve.high ?? curve.mean) if (value > most) most = value;
    tops.set(curve, most);
  }
  return tops.get(curve) ?? 0;
}

/**
 * The area shows each pixel's mean, and the line spans its min and max.
 * @param {CanvasRenderingContext2D} context
 * @param {Samples} samples
 * @param {Curve} curve
 * @param {Viewport} view
 * @param {number} top
 * @param {number} height
 */
export function paintCurve(context, samples, curve, { from, to, left, width }, top, height) {
  const { times } = samples;
  const { mean, low = mean, high = mean } = curve;
  const step = (to - from) / width;
  const [sums, counts] = [new Float64Array(width), new Float64Array(width)];
  const [least, most] = [sums.map(() => Infinity), sums.map(() => -Infinity)];
  const end = Math.min(lowerBound(times, to) + 1, times.length);
  for (let i = Math.max(lowerBound(times, from) - 1, 0); i < end; i++) {
    if (Number.isNaN(mean[i])) continue;
    const span = held(samples, curve, i);
    const first = Math.floor((span[0] - from) / step);
    const last = Math.min(Math.max(Math.floor((span[1] - from) / step) - 1, first), width - 1);
    for (let x = Math.max(first, 0); x <= last; x++) {
      sums[x] += mean[i];
      counts[x]++;
      if (low[i] < least[x]) least[x] = low[i];
      if (high[i] > most[x]) most[x] = high[i];
    }
  }
  const scale = (height - 1) / (topOf(curve) || 1);
  /** @param {number} value */
  const level = (value) => top + height - 1 - Math.round(Math.max(value, 0) * scale);
  /** @param {(x: number) => [number, number]} extent Neighbours that are alike are one rectangle. */
  const bars = (extent) => {
    let [begun, upper, lower] = [0, 0, 0];
    for (let x = 0; x <= width; x++) {
      const [a, b] = x < width && counts[x] ? extent(x) : [0, 0];
      if (a === upper && b === lower) continue;
      context.fillRect(left + begun, upper, x - begun, lower - upper);
      [begun, upper, lower] = [x, a, b];
    }
  };
  context.globalAlpha = 0.14;
  bars((x) => [level(sums[x] / counts[x]), top + height]);
  context.globalAlpha = 0.9;
  bars((x) => {
    const before = x > 0 && counts[x - 1] ? x - 1 : x;
    return [level(Math.max(most[x], least[before])), level(Math.min(least[x], most[before])) + 1];
  });
  context.globalAlpha = 1;
  // An isolated reading covers no time, and would be only one pixel.
  const lone = times.length === 1 ? counts.indexOf(1) : -1;
  if (lone < 0) return;
  context.fillRect(left + Math.max(lone - 2, 0), level(mean[0]) - 2, 5, 5);
  const text = reading(mean[0], curve.unit);
  const room = context.measureText(text).width + 8;
  context.fillText(text, left + lone + (lone + room < width ? 8 : -room), top + height / 2);
}
