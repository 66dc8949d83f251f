// The timeline's strips from top to bottom: each process's tracks, and then its GPU's curves.

import { Address } from "./address.js";
import { number } from "./formatting.js";
import { Job } from "./job.js";

export const LANE_PX = 20;
export const PADDING_PX = 3;
const GROUP_PX = 24;
const CURVE_PX = 34;
/** Past these, a track's lanes, a process's threads and a job's processes start folded. */
const FIRST_LANES = 6;
const FEW_THREADS = 2;
const FEW_PROCESSES = 4;
const ON_THREADS = ["python", "ranges", "runtime"];

/** @type {Record<string, string>} */
const ROLES = {
  python: "Python",
  ranges: "Ranges",
  runtime: "CUDA calls",
  allocations: "Allocations",
};

/** @param {Job} job @param {Track} track The label, and the smaller text beside it. */
export function trackNames(job, { process, device, number: id, role }) {
  const which = id >= 0 ? String(id) : "unknown";
  if (role === "stream") return [`Stream ${which}`, job.gpuName(device)];
  if (role === "unfinished") return ["Unfinished", `stream ${which}`];
  if (role === "allocations") return [ROLES[role], device >= 0 ? job.gpuName(device) : "host"];
  return [
    ROLES[role],
    id < 0 ? "" : id === job.processes[process].pid ? "main thread" : `thread ${id}`,
  ];
}

export class Strips {
  /** @param {Job} job @param {Address} address which has what the user has folded or unfolded */
  constructor(job, address) {
    this.job = job;
    this.address = address;
    /** @type {Strip[]} */
    this.all = [];
    this.height = 0;
    const { is_aside: isAside } = job.data.tree;
    /** @param {Track} track Libraries' own threads only wait. */
    const isIdle = (track) =>
      track.role === "python" &&
      track.lanes.every((l) => l.kind.every((k) => isAside[job.kinds.node[k]]));
    // A launcher, or a worker that only compiles, must not push the GPUs' work out of sight.
    const working = new Set(
      job.tracks
        .filter((t) => t.role === "stream" || t.role === "unfinished")
        .map((t) => t.process),
    );
    this.tracks = job.tracks
      .filter((track) => track.role !== "hidden" && !isIdle(track))
      .sort((a, b) => Number(working.has(b.process)) - Number(working.has(a.process)));
    this.lay();
  }

  /** @param {string} key @param {boolean} isOpen */
  set(key, isOpen) {
    const [now, before] = isOpen ? ["open", "closed"] : ["closed", "open"];
    const others = (/** @type {string} */ list) => this.address.list(list).filter((k) => k !== key);
    this.address.set({ [now]: [...others(now), key], [before]: others(before) });
    this.lay();
  }

  /** @param {string} key @param {boolean} isUsuallyOpen */
  #isOpen(key, isUsuallyOpen) {
    return this.address.list(isUsuallyOpen ? "closed" : "open").includes(key) !== isUsuallyOpen;
  }

  /** Unfolds what hides the lane, and tells where it is. @param {Track} track @param {Lane} [lane] */
  reveal(track, lane = track.lanes[0]) {
    const depth = track.lanes.indexOf(lane);
    if (depth >= FIRST_LANES) this.set(`track ${this.tracks.indexOf(track)}`, true);
    const find = () => this.all.find((strip) => strip.track === track);
    if (!find()) this.set(`process ${track.process}`, true);
    if (!find()) this.set(`threads ${track.process}`, true);
    return (find()?.y ?? 0) + depth * LANE_PX;
  }

  /** @param {number} y */
  at(y) {
    return this.all.find((strip) => y >= strip.y && y < strip.y + strip.height);
  }

  /** @param {Omit<Strip, "y">} strip */
  #add(strip) {
    this.all.push({ ...strip, y: this.height });
    this.height += strip.height;
  }

  lay() {
    [this.all, this.height] = [[], 0];
    /** @type {Map<number, number[]>} */
    const ofProcess = new Map();
    /** The last process that uses each GPU. @type {Map<number, number>} */
    const user = new Map();
    this.tracks.forEach(({ process, device }, index) => {
      if (!ofProcess.get(process)?.push(index)) ofProcess.set(process, [index]);
      user.set(device, process);
    });
    const { samples } = this.job;
    const isFew = ofProcess.size <= FEW_PROCESSES;
    const hasOneGpu = samples.filter(({ device }) => user.has(device)).length === 1;
    for (const [process, tracks] of ofProcess) {
      this.#process(process, tracks, isFew || this.all.length === 0);
      for (const own of isFew ? samples : [])
        if (user.get(own.device) === process) this.#gpu(own, hasOneGpu);
    }
    for (const own of samples.filter(({ device }) => !isFew || !user.has(device))) {
      this.#gpu(own, ofProcess.size === 0 && samples.length <= FEW_PROCESSES);
    }
  }

  /** @param {number} process @param {number[]} indices @param {boolean} isUsuallyOpen */
  #process(process, indices, isUsuallyOpen) {
    const key = `process ${process}`;
    const isOpen = this.#isOpen(key, isUsuallyOpen);
    const work = indices.flatMap((i) =>
      this.tracks[i].role === "stream" ? this.tracks[i].lanes : [],
    );
    const names = { label: this.job.processName(process), hint: this.job.processHint(process) };
    this.#add({
      ...names,
      height: GROUP_PX,
      key,
      isOpen,
      isGroup: true,
      lanes: isOpen ? [] : work,
    });
    if (!isOpen) return;
    const onHost = indices.filter((i) => ON_THREADS.includes(this.tracks[i].role));
    /** @type {Map<number, number>} */
    const weights = new Map();
    for (const { number: thread, lanes } of onHost.map((i) => this.tracks[i])) {
      const events = thread === this.job.processes[process].pid ? Infinity : lanes[0].start.length;
      weights.set(thread, (weights.get(thread) ?? 0) + events);
    }
    const threads = [...weights].sort((a, b) => b[1] - a[1] || a[0] - b[0]).map(([id]) => id);
    for (const index of indices) if (!onHost.includes(index)) this.#track(index);
    for (const [place, thread] of threads.entries()) {
      if (place === FEW_THREADS && threads.length > FEW_THREADS + 1) {
        const more = `threads ${process}`;
        const isShown = this.#isOpen(more, false);
        const label = `${number(threads.length - place)} more threads`;
        this.#add({ label, hint: "", height: GROUP_PX, key: more, isOpen: isShown });
        if (!isShown) break;
      }
      for (const index of onHost) if (this.tracks[index].number === thread) this.#track(index);
    }
  }

  /** @param {number} index */
  #track(index) {
    const track = this.tracks[index];
    const [label, hint] = trackNames(this.job, track);
    const isDeep = track.lanes.length > FIRST_LANES;
    const isWhole = !isDeep || this.#isOpen(`track ${index}`, false);
    const lanes = isWhole ? track.lanes : track.lanes.slice(0, FIRST_LANES);
    const folding = isDeep ? { key: `track ${index}`, isOpen: isWhole } : {};
    const height = lanes.length * LANE_PX + 2 * PADDING_PX;
    const more = isWhole ? hint : `${number(track.lanes.length - FIRST_LANES)} more rows`;
    this.#add({ label, hint: more, height, track, lanes, ...folding });
  }

  /** @param {Samples} samples @param {boolean} isUsuallyOpen */
  #gpu(samples, isUsuallyOpen) {
    const key = `gpu ${samples.device}`;
    const isOpen = this.#isOpen(key, isUsuallyOpen);
    const names = {
      label: this.job.gpuName(samples.device),
      hint: this.job.gpuHint(samples.device),
    };
    const curves = samples.curves.filter((curve) => !curve.is_implied);
    const curve = isOpen ? undefined : curves[0];
    this.#add({ ...names, height: GROUP_PX, key, isOpen, isGroup: true, samples, curve });
    const height = this.tracks.length || samples.times.length === 1 ? CURVE_PX : 2 * CURVE_PX;
    for (const each of isOpen ? curves : []) {
      this.#add({
        label: this.job.metricName(each.metric),
        hint: "",
        height,
        samples,
        curve: each,
      });
    }
  }
}
