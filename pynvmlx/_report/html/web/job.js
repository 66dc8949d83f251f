// The recording's data, and the labels of what is in it.

import { readTracks } from "./lanes.js";

/** @type {Record<string, string>} */
const METRICS = {
  utilization_gpu: "GPU utilization",
  utilization_memory: "Memory utilization",
  memory_used: "Memory used",
  memory_free: "Memory free",
  memory_total: "Memory in all",
  power_draw: "Power",
  power_draw_average: "Average power",
  power_draw_instant: "Instant power",
  energy: "Energy so far",
  temperature_gpu: "Temperature",
  clocks_sm: "SM clock",
  clocks_mem: "Memory clock",
  clocks_event_reasons_active: "Clock limits, as a mask",
};

/** The table that each category of event counts in. @type {Record<string, string | undefined>} */
export const TABLE_OF = {
  kernel: "kernels",
  communication: "kernels",
  copy: "copies",
  memset: "copies",
  range: "ranges",
  api: "api",
};

/** The row of the kernels that ran for compiling and autotuning. */
export const COMPILING = "(compiling)";

/** @param {Columns} columns @returns {Row[]} */
export function rowsOf(columns) {
  const keys = Object.keys(columns);
  const row = (/** @type {number} */ i) => Object.fromEntries(keys.map((k) => [k, columns[k][i]]));
  return columns[keys[0]].map((_, i) => row(i));
}

/** @param {StoredSamples} stored @returns {Samples} */
function withTimes(stored) {
  let time = 0;
  const times = Float64Array.from(stored.steps, (step) => {
    time += step + stored.period_ns;
    return time;
  });
  return { ...stored, times };
}

/** @param {StoredTree} stored @param {Numbers} nodes @returns {Tree} */
function withNodes(stored, nodes) {
  return { ...stored, frames: /** @type {Frame[]} */ (rowsOf(stored.frames)), nodes };
}

export class Job {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.kinds = data.timeline.kinds;
    this.tracks = readTracks(data.timeline);
    this.samples = data.samples.map(withTimes);
    this.processes = rowsOf(data.processes);
    this.frames = /** @type {Frame[]} */ (rowsOf(data.frames));
    /** The call tree of the tables, and then any with library frames switched the other way. */
    this.trees = [withNodes(data.tree, this.kinds.node)];
    if (data.other_tree) this.trees.push(withNodes(data.other_tree, this.kinds.other_node));
    this.isCoarse = data.timeline.step_ns > 0;
    /** Where the axis starts, so that it counts as `--start` does. */
    this.offset = Math.round((data.start_s ?? 0) * 1e9);
    this.labels = new Map(data.labels);
    this.families = new Map(data.timeline.families);
    this.kernelCategories = new Map(data.timeline.kernel_categories);
    this.paths = new Map(data.paths);
    this.hosts = new Set([...data.processes.host, ...data.devices.host]).size;

    /** @type {Span} */
    this.extent = [0, Math.max(data.timeline.span_ns, 1)];
    const lanes = this.tracks.flatMap((track) => track.lanes);
    const curves = this.samples.map(({ times }) => ({ start: times, end: times }));
    for (const { start, end } of [...lanes, ...curves].filter(({ start }) => start.length)) {
      this.extent = [
        Math.min(this.extent[0], start[0]),
        Math.max(this.extent[1], end[end.length - 1]),
      ];
    }
    if (!this.processes.length) this.#makeRoomForReadings();
  }

  /** A log ends with its last reading, which would have no width. Its only one would have no axis. */
  #makeRoomForReadings() {
    const period = this.samples.reduce((most, own) => Math.max(most, own.period_ns), 0);
    this.extent[0] -= period ? 0 : 1e9;
    this.extent[1] += period || 1e9;
  }

  /** @param {number} kind */
  category(kind) {
    return this.data.timeline.categories[this.kinds.category[kind]];
  }

  /** Whether it is a kernel, a copy or a memset that finished. @param {number} kind */
  isWork(kind) {
    return ["kernels", "copies"].includes(TABLE_OF[this.category(kind)] ?? "");
  }

  /** Whether it finished or not. @param {number} kind */
  isLaunch(kind) {
    return this.isWork(kind) || this.category(kind) === "unfinished";
  }

  /** Whether it ended or not. @param {number} kind */
  isRange(kind) {
    return ["range", "unended"].includes(this.category(kind));
  }

  /** @param {number} kind */
  name(kind) {
    if (this.category(kind) !== "sample") return this.data.timeline.names[this.kinds.name_id[kind]];
    const frame = this.path(this.kinds.node[kind]).at(-1);
    return frame ? this.called(frame) : "(no stack)";
  }

  /** A shortened name. @param {number} kind */
  label(kind) {
    const name = this.name(kind);
    if (this.kinds.failed[kind] > 0) return `${name} (failed)`;
    return this.category(kind) === "copy" ? name.replaceAll("_", " ") : this.short(name);
  }

  /** All the names of an event, in the timeline and in tables. @param {number} kind */
  names(kind) {
    return [this.name(kind), this.label(kind), this.family(this.rowName(kind))];
  }

  /** Its name, unless it is a kernel of autotuning. @param {number} kind */
  rowName(kind) {
    const isKernel = TABLE_OF[this.category(kind)] === "kernels";
    const isCompiling = isKernel && this.data.tree.is_compiling[this.kinds.node[kind]];
    return isCompiling ? COMPILING : this.name(kind);
  }

  /** The name of the row that a range may share with others, or else its own. @param {string} name */
  family(name) {
    return this.families.get(name) ?? name;
  }

  /** @param {string} name */
  short(name) {
    return this.labels.get(name) ?? name;
  }

  /** The frames down to a node of a tree. @param {number} node */
  path(node, tree = this.trees[0]) {
    return this.#down(node, tree, tree.frames);
  }

  /** The frames of a recorded stack, which includes library frames. @param {number} stack */
  stack(stack) {
    return this.#down(stack, this.data.stacks, this.frames);
  }

  /** The frames above an event. The tree has all but those of unfinished kernels. @param {number} kind */
  callers(kind) {
    if (this.kinds.node[kind] >= 0) return this.path(this.kinds.node[kind]);
    const frames = this.stack(this.kinds.stack_id[kind]);
    return frames.some((frame) => frame.is_user) ? frames.filter((frame) => frame.is_user) : frames;
  }

  /** @param {number} last @param {Data["stacks"]} tree @param {Frame[]} frames */
  #down(last, tree, frames) {
    const found = [];
    for (let at = last; at >= 0; at = tree.parent[at]) found.push(frames[tree.frame[at]]);
    return found.reverse();
  }

  /** The ranges that were open at a launch, from the outermost. @param {number} kind */
  ranges(kind) {
    const { chains, names } = this.data.timeline;
    const found = [];
    for (let at = this.kinds.chain[kind]; at >= 0; at = chains.inner[at]) {
      found.push(names[chains.name_id[at]]);
    }
    return found;
  }

  /** @param {{file?: string | null, line?: number}} where */
  place({ file, line = -1 }) {
    if (!file) return "";
    // CuPy compiles from a temporary file that is named for a hash.
    const short = (this.paths.get(file) ?? file).replace(/^([0-9a-f]{8})[0-9a-f]{24,}/, "$1…");
    return line >= 0 ? `${short}:${line}` : short;
  }

  /** An "inside" frame has the place of the user's call that leads to it. @param {Frame | Row} frame */
  placeOfCall(frame) {
    return (frame.kind === "inside" ? "inside " : "") + this.place(frame);
  }

  /** @param {Frame} frame */
  called(frame) {
    return frame.file ? `${frame.function} (${this.placeOfCall(frame)})` : frame.function;
  }

  /** @param {number} process */
  processName(process) {
    const { rank, pid } = this.processes[process];
    return rank >= 0 ? `Rank ${rank}` : pid >= 0 ? `Process ${pid}` : "Process";
  }

  /** Its host, and whether it was cut short. @param {number} process */
  processHint(process) {
    const { host, ended_cleanly } = this.processes[process];
    return [this.hosts > 1 && host, !ended_cleanly && "cut short"].filter(Boolean).join(", ");
  }

  /** @param {number} device */
  gpuName(device) {
    return device >= 0 ? `GPU ${device}` : "Unknown GPU";
  }

  /** @param {number} device */
  gpuHint(device) {
    const { host, name } = this.data.devices;
    const model = name[device]?.replace("NVIDIA ", "");
    return [model, this.hosts > 1 && host[device]].filter(Boolean).join(", ");
  }

  /** @param {string} metric */
  metricName(metric) {
    if (Object.hasOwn(METRICS, metric)) return METRICS[metric];
    return this.data.counters.find(({ key }) => key === metric)?.about ?? metric;
  }
}
