// The columns of each table.

import { copyButton, make, named, titled } from "./dom.js";
import { Job } from "./job.js";
import { duration, energy, isKnown, number, percent, rate, reading, size } from "./spell.js";
import { ofCode, ofRanges } from "./totals.js";

/** @param {string} header @param {string} key @param {Column["spell"]} spell @param {string} [about] @returns {Column} */
function column(header, key, spell = duration, about = undefined) {
  return { header, key, spell, about };
}

const STATISTICS = [
  column("Share", "share", percent, "Of this table's total"),
  column("Total", "total_ns"),
  column("Calls", "count", number),
  column("Mean", "mean_ns"),
  column("Median", "median_ns"),
  column("Least", "min_ns"),
  column("Most", "max_ns"),
];
const SUMMED = ["share", "total_ns", "count"];
const CODE = [
  column("Share", "share", percent, "Of all GPU time"),
  column("GPU", "total_ns", duration, "GPU time of what it and its callees launched"),
  column("Self", "self_ns", duration, "GPU time without its callees'"),
  column("Wall", "wall_ns", duration, "Sampled time on the host, with its callees'"),
  column("Self wall", "self_wall_ns", duration, "Sampled time on the host, without its callees'"),
  column("Compile wall", "compile_wall_ns", duration, "The part of wall time spent compiling"),
  column("Launches", "count", number),
];

/** @type {Column["spell"]} */
const joules = (value, row) =>
  energy(value) + (isKnown(value) && row.energy_is_estimate ? " (estimate)" : "");

/** @param {string} text */
const minor = (text) => text && make("span", "minor", text);

/** Outside the sortable tables. @param {Job} job @param {string} name */
export function kernelName(job, name) {
  return titled(named([job.short(name)], copyButton(name)), name);
}

/** Why a warp was at a line, in a few words. @param {Job} job @param {Row} row */
export function reason(job, row) {
  const { reasons } = job.data;
  const [words, meaning] = Object.hasOwn(reasons, row.reason)
    ? reasons[row.reason]
    : [row.reason, ""];
  return titled(make("span", "tag", `${words} ${number(row.reason_share)}%`), meaning);
}

/** @param {Job} job @returns {Record<string, TableShape>} */
export function shapes(job) {
  const { counters, no_calls, tree } = job.data;
  const units = new Map(job.samples.flatMap((s) => s.curves.map((c) => [c.metric, c.unit])));
  const counted = Object.entries(counters)
    .filter(([metric]) => units.has(metric))
    .map(([metric, [header, about]]) =>
      column(
        header,
        metric,
        (value) => reading(value, units.get(metric) ?? ""),
        `${about}, of the whole GPU`,
      ),
    );
  /** @type {Column["spell"]} */
  const sampled = (value, row) => reading(value, units.get(row.metric) ?? "");
  /** @param {Row} row */
  const kernel = (row) => [titled(make("span", "", job.short(row.name)), row.name)];
  /** @param {Row} row */
  const source = (row) => (row.source ? [make("code", "", row.source)] : []);
  /** @param {Row} row */
  const whole = (row) => row.name;
  const code = {
    columns: CODE,
    whole,
    summed: ["self_ns", "self_wall_ns"],
    none: no_calls ?? "No launch or sample has a stack.",
    remark: tree.sums_threads ? "Wall time is summed over threads and processes." : undefined,
  };
  return {
    kernels: {
      title: "Kernels",
      columns: [...STATISTICS, ...counted],
      name: kernel,
      whole,
      summed: SUMMED,
      counts: ["kernel", "communication"],
      none: "No kernel that finished was recorded.",
    },
    copies: {
      title: "Copies",
      columns: [...STATISTICS, column("Size", "bytes", size), column("Rate", "bytes_per_s", rate)],
      name: (row) => [row.name.replaceAll("_", " ")],
      summed: [...SUMMED, "bytes"],
      counts: ["copy", "memset"],
      none: "No copies or memsets were recorded.",
    },
    ranges: {
      title: "Ranges",
      columns: [
        ...STATISTICS,
        column("GPU time", "gpu_ns", duration, "Of the work launched in it"),
        ...counted,
      ],
      name: (row) => [row.name],
      whole,
      summed: SUMMED,
      unsummed: ofRanges,
      counts: ["range", "unended"],
      none: "No ranges were recorded. `pynvmlx.annotate` and NVTX make them.",
      remark:
        "Times are on the host, but for the GPU time of what a range launched. A range includes those inside it, whose GPU time the total counts once.",
    },
    api: {
      title: "API calls",
      columns: [...STATISTICS, { ...column("Failed", "failed", number), isRare: true }],
      name: (row) => [row.name],
      whole,
      summed: [...SUMMED, "failed"],
      counts: ["api"],
      none: "No API calls were recorded. `pynvmlx record --api` records them.",
      remark: "A runtime call includes the driver calls that it makes.",
    },
    functions: {
      ...code,
      title: "Functions",
      unsummed: ofCode("function"),
      name: (row) => [row.name, minor(job.place(row))],
    },
    lines: {
      ...code,
      title: "Lines",
      unsummed: ofCode("line"),
      name: (row) => [job.place(row) || row.name, ...source(row)],
    },
    files: { ...code, title: "Files", unsummed: ofCode("file"), name: (row) => [row.name] },
    cuda_lines: {
      title: "CUDA lines",
      columns: [
        column("Share", "share", percent, "Of all kernels' time"),
        column("Time", "total_ns", duration, "Its kernel's, shared out by where the warps were"),
        column("Of kernel", "kernel_share", percent),
        column("Samples", "count", number),
      ],
      name: (row) => [
        reason(job, row),
        job.place(row),
        minor(job.short(row.kernel)),
        ...source(row),
      ],
      whole: (row) => row.kernel,
      summed: SUMMED,
      none: "",
    },
    devices: {
      title: "GPUs",
      columns: [
        column("Busy %", "busy_percent", percent),
        column(
          "Busy",
          "busy_ns",
          duration,
          "The time in which a kernel ran, other than for communication",
        ),
        column(
          "Comm.",
          "communication_ns",
          duration,
          "Communication kernels, which spin while they wait",
        ),
        {
          ...column(
            "Unfinished",
            "unfinished_ns",
            duration,
            "A kernel that never finished may have run",
          ),
          isRare: true,
        },
        column("Peak memory", "peak_memory_bytes", size, "Of the whole GPU"),
        column("Energy", "energy_j", joules, "Of the whole GPU"),
      ],
      name: (row) => [job.gpuName(row.device), minor(job.gpuHint(row.device))],
      summed: ["busy_ns", "communication_ns", "unfinished_ns", "energy_j"],
      unsummed: (_job, _measures, rows) => ({
        energy_is_estimate: rows.some((row) => row.energy_is_estimate),
      }),
      none: "No GPU was recorded.",
    },
    processes: {
      title: "Processes",
      columns: [
        column("Computing", "computing_ns"),
        column(
          "Comm.",
          "communication_ns",
          duration,
          "Communication kernels, which spin while they wait",
        ),
        column("Copies", "copy_ns"),
        column("Launches", "count", number),
        column("Before CUDA", "before_cuda_ns", duration, "From its start to its start of CUDA"),
      ],
      name: (row) => [
        job.processName(row.process),
        minor(job.processHint(row.process)),
        minor(row.command ?? ""),
      ],
      summed: ["computing_ns", "communication_ns", "copy_ns", "count"],
      none: "No process was recorded.",
    },
    samples: {
      title: "Samples",
      columns: [
        column("Mean", "mean", sampled),
        column("Least", "min", sampled),
        column("Most", "max", sampled),
        column("Samples", "count", number),
      ],
      name: (row) => [job.metricName(row.metric), minor(job.gpuName(row.device))],
      summed: ["count"],
      none: "No samples were recorded. `pynvmlx record --hz` and `trace(hz=…)` take them.",
    },
    unfinished: {
      title: "Unfinished",
      columns: [column("Count", "count", number), column("Processes", "processes", number)],
      name: kernel,
      whole,
      summed: ["count"],
      counts: ["unfinished"],
      none: "",
      remark: "These kernels were running or queued at the end. Their time is in no table.",
    },
  };
}
