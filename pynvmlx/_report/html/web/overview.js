// The summary's figures of the whole job: its tiles, and where each GPU's time went.

import { card, make, titled } from "./dom.js";
import { duration, energy, isKnown, MISSING, number, percent, size } from "./formatting.js";
import { busyPercent } from "./gpus.js";
import { Job } from "./job.js";
import { sum } from "./totals.js";

export const MAX_GPUS = 8;
const PARTS = ["Computing", "Communicating", "Copying", "Idle", "Unfinished"];

/** @param {Job} job @param {Row[]} gpus those that had work @param {Row[]} every */
export function tiles(job, gpus, every) {
  const { wall_ns, launches, timeline } = job.data;
  const covered = sum(gpus, "covered_ns");
  const longest = gpus.reduce((most, row) => Math.max(most, row.covered_ns), 0);
  const shown = gpus.length ? gpus : every;
  const peak = shown.reduce((most, row) => Math.max(most, row.peak_memory_bytes), -1);
  const hasEnergy = shown.length > 0 && shown.every((row) => isKnown(row.energy_j));
  const figures = [
    [
      duration(wall_ns >= 0 ? wall_ns : longest || timeline.span_ns || -1),
      wall_ns >= 0 ? "wall time" : "recorded",
    ],
    [
      percent(busyPercent(sum(gpus, "busy_ns"), sum(gpus, "unfinished_ns"), covered)),
      gpus.length > 1 ? "GPUs busy, on average" : "GPU busy",
    ],
    [job.processes.length ? number(launches) : MISSING, launches === 1 ? "launch" : "launches"],
    [size(peak), "peak GPU memory"],
    [
      energy(hasEnergy ? sum(shown, "energy_j") : null),
      shown.some((row) => row.energy_is_estimate) ? "energy (estimate)" : "energy",
    ],
  ];
  const known = figures.filter(([figure]) => figure !== MISSING);
  return make(
    "div",
    "tiles",
    ...known.map(([figure, label]) => make("div", "", make("b", "", figure), label)),
  );
}

/** @param {Job} job @param {Row[]} gpus */
export function shares(job, gpus) {
  const { kernels_ns: kernels, work_ns: work } = job.data.devices;
  const bars = gpus.map(({ device, busy_ns: busy, covered_ns: covered, unfinished_ns: hung }) => ({
    label: [make("span", "", job.gpuName(device)), make("span", "minor", job.gpuHint(device))],
    times: [
      busy,
      kernels[device] - busy,
      Math.max(work[device] - kernels[device] - hung, 0),
      Math.max(covered - work[device], 0),
      hung,
    ],
  }));
  const totals = PARTS.map((_, part) => bars.reduce((total, bar) => total + bar.times[part], 0));
  const whole = totals.reduce((a, b) => a + b);
  const shown =
    bars.length > MAX_GPUS ? [...bars.slice(0, MAX_GPUS / 2), ...bars.slice(-MAX_GPUS / 2)] : bars;
  const rows = shown.map(({ label, times }) => {
    const segments = times.map((time, part) => {
      const segment = titled(make("span", `part${part}`), `${PARTS[part]}: ${duration(time)}`);
      segment.style.flexGrow = String((time / whole) * 1e6);
      return segment;
    });
    return make("div", "gpu", make("div", "", ...label), make("div", "stack", ...segments));
  });
  const legend = totals.map((time, part) => {
    const figure = make("b", "", percent((100 * time) / whole));
    const mean = make("span", "minor", duration(Math.round(time / bars.length)));
    return time > 0 && make("span", "", make("i", `part${part}`), PARTS[part], figure, mean);
  });
  const remark = [
    "From the start of tracing on the GPU's host to its end. Work that overlaps a kernel counts as computing.",
    totals[4] > 0 && "Unfinished is the time in which a kernel that never finished may have run.",
    bars.length > 1 && `The figures are the mean of ${number(bars.length)} GPUs.`,
    shown.length < bars.length && "The busiest and the least busy are shown.",
  ];
  const remarks = make("p", "remark", remark.filter(Boolean).join(" "));
  return card("Where the GPU's time went", ...rows, make("div", "legend", ...legend), remarks);
}
