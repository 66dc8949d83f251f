// The summary's figures of the whole job: its tiles, its steps, and where each GPU's time went.

import { card, make, prose, titled } from "./dom.js";
import { duration, energy, isKnown, MISSING, number, percent, size } from "./formatting.js";
import { busyPercent } from "./gpus.js";
import { Job } from "./job.js";
import { sum } from "./totals.js";

export const MAX_GPUS = 8;
const PARTS = ["Computing", "Communicating", "Copying", "Idle", "Unfinished"];

/** @param {Job} job @param {Row[]} gpus those that had work @param {Row[]} every */
export function tiles(job, gpus, every) {
  const { wall_ns, launches, timeline, headline: steps } = job.data;
  const covered = sum(gpus, "covered_ns");
  const longest = gpus.reduce((most, row) => Math.max(most, row.covered_ns), 0);
  const shown = gpus.length ? gpus : every;
  const peak = shown.reduce((most, row) => Math.max(most, row.peak_memory_bytes), -1);
  const hasEnergy = shown.length > 0 && shown.every((row) => isKnown(row.energy_j));
  const stepTime = steps.parts_ns.reduce((a, b) => a + b, 0);
  // Over the whole recording, start-up would make a job with no gap in its steps look idle.
  const busy = stepTime
    ? [percent((100 * steps.parts_ns[0]) / stepTime), "of a step computing"]
    : [
        percent(busyPercent(sum(gpus, "busy_ns"), sum(gpus, "unfinished_ns"), covered)),
        gpus.length > 1 ? "GPUs busy, on average" : "GPU busy",
      ];
  const figures = [
    [duration(steps.step_ns), "steady step"],
    busy,
    [
      duration(wall_ns >= 0 ? wall_ns : longest || timeline.span_ns || -1),
      wall_ns >= 0 ? "wall time" : "recorded",
    ],
    [duration(steps.compile_wall_ns || -1), "compiling"],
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

/** @param {number[]} times of each part */
function stack(times) {
  const whole = times.reduce((a, b) => a + b);
  const segments = times.map((time, part) => {
    const segment = titled(make("span", `part${part}`), `${PARTS[part]}: ${duration(time)}`);
    segment.style.flexGrow = String((time / whole) * 1e6);
    return segment;
  });
  return make("div", "stack", ...segments);
}

/** @param {number[]} totals of each part @param {number} count of what was summed */
function legend(totals, count) {
  const whole = totals.reduce((a, b) => a + b);
  const entries = totals.map((time, part) => {
    const figure = make("b", "", percent((100 * time) / whole));
    const mean = make("span", "minor", duration(Math.round(time / count)));
    return time > 0 && make("span", "", make("i", `part${part}`), PARTS[part], figure, mean);
  });
  return make("div", "legend", ...entries);
}

/** The sentences that lead the terminal's report. @param {Job} job */
export function headline(job) {
  const { answer, basis, parts_ns: parts } = job.data.headline;
  const figures = parts.length
    ? [
        make("div", "gpu", stack(parts)),
        legend(parts, 1),
        make("p", "remark", ...prose(`${basis} The cards below cover the whole recording.`)),
      ]
    : [];
  return answer && card("Steps", make("p", "answer", ...prose(answer)), ...figures);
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
  const shown =
    bars.length > MAX_GPUS ? [...bars.slice(0, MAX_GPUS / 2), ...bars.slice(-MAX_GPUS / 2)] : bars;
  const rows = shown.map(({ label, times }) =>
    make("div", "gpu", make("div", "", ...label), stack(times)),
  );
  const remark = [
    "From the start of tracing on the GPU's host to its end. Work that overlaps a kernel counts as computing.",
    totals[4] > 0 && "Unfinished is the time in which a kernel that never finished may have run.",
    bars.length > 1 && `The figures are the mean of ${number(bars.length)} GPUs.`,
    shown.length < bars.length && "The busiest and the least busy are shown.",
  ];
  const remarks = make("p", "remark", remark.filter(Boolean).join(" "));
  return card("Where the GPU's time went", ...rows, legend(totals, bars.length), remarks);
}
