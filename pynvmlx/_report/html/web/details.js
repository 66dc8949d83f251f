// An event's tooltip, and the details that a click opens.

import { callFacts, callOf, peerButtons } from "./collectives.js";
import { copyButton, make } from "./dom.js";
import { counted, duration, moment, number, percent, rate, size } from "./formatting.js";
import { Job } from "./job.js";
import { moduleOf } from "./modules.js";
import { stackParts } from "./stacks.js";
import { State } from "./state.js";
import { trackNames } from "./strips.js";

/** @type {Record<string, string>} */
const CATEGORIES = {
  kernel: "Kernel",
  communication: "Communication kernel",
  copy: "Copy",
  memset: "Memset",
  unfinished: "Kernel that did not finish",
  range: "Range",
  unended: "Range that did not end",
  api: "API call",
  allocation: "Allocation",
  free: "Free",
  sample: "Sampled stack",
};
const INSTANTS = ["unfinished", "allocation", "free"];
/** What an unfinished kernel's time is, by its `drawn_at`. */
const DRAWN_AT = ["Start", "Launched at", "Recording ended at"];

/** @param {Job} job @param {Picked} picked */
export function glance(job, { lane, index }) {
  const kind = lane.kind[index];
  const length = lane.end[index] - lane.start[index];
  const joined = lane.joined?.[index] ?? 1;
  if (joined > 1) {
    const busy = percent(length ? 100 * (1 - (lane.idle?.[index] ?? 0) / length) : -1);
    const text = `Busy for ${busy} of ${duration(length)}, much of it in`;
    return [
      make("b", "", counted(joined, "event")),
      make("span", "", text),
      make("code", "", job.label(kind)),
    ];
  }
  const category = job.category(kind);
  const figures = [
    !INSTANTS.includes(category) && duration(length),
    job.kinds.bytes[kind] >= 0 && size(job.kinds.bytes[kind]),
  ];
  const source = job
    .path(job.kinds.node[kind])
    .reverse()
    .find((frame) => frame.file)?.source;
  const text = [CATEGORIES[category], ...figures].filter(Boolean).join(", ");
  return [
    make("b", "", job.label(kind)),
    make("span", "", text),
    job.isLaunch(kind) && make("span", "", moduleOf(job, kind)),
    source && make("code", "", source),
  ];
}

/** @param {Job} job @param {Picked} picked @returns {[string, string | false][]} */
function facts(job, { track, lane, index }) {
  const kind = lane.kind[index];
  const [start, length] = [lane.start[index], lane.end[index] - lane.start[index]];
  const of = (/** @type {string} */ column) => job.kinds[column][kind];
  const memory = (/** @type {string} */ column) =>
    job.data.timeline.memory_kinds[of(column) - 1] ?? "unknown";
  /** @param {string} name @param {string} noun */
  const shape = (name, noun) => {
    const sides = ["x", "y", "z"].map((side) => of(`${name}_${side}`));
    return sides.every((side) => side > 0) && `${sides.map(number).join(" × ")} ${noun}`;
  };
  const shared = [of("static_shared"), of("dynamic_shared")];
  const queued = lane.queued[index];
  const where = [
    job.processes.length > 1 && job.processName(track.process),
    ...trackNames(job, track),
  ];
  return [
    ["Module", job.isLaunch(kind) && moduleOf(job, kind)],
    ["Pass", job.isLaunch(kind) && of("is_backward") > 0 && "backward"],
    ["Duration", !INSTANTS.includes(job.category(kind)) && duration(length)],
    ["Start", of("drawn_at") > 0 && "not known"],
    [DRAWN_AT[Math.max(of("drawn_at"), 0)], moment(start + job.offset, 1)],
    ["Error code", of("failed") > 0 && String(of("status"))],
    ["Grid", shape("grid", "blocks")],
    ["Block", shape("block", "threads")],
    ["Registers", of("registers") >= 0 && `${of("registers")} a thread`],
    [
      "Shared memory",
      shared.every((bytes) => bytes >= 0) &&
        `${size(shared[0])} static, ${size(shared[1])} dynamic`,
    ],
    [
      "Size",
      of("bytes") >= 0 &&
        size(of("bytes")) + (length > 0 ? `, at ${rate((of("bytes") / length) * 1e9)}` : ""),
    ],
    [
      "Memory",
      of("src_kind") >= 0
        ? `${memory("src_kind")} to ${memory("dst_kind")}`
        : of("memory_kind") >= 0 && memory("memory_kind"),
    ],
    [
      "Launched",
      queued >= 0 &&
        `${duration((queued % 1000) * 10 ** Math.floor(queued / 1000))} before its start`,
    ],
    ["Graph", of("graph") >= 0 && String(of("graph"))],
    ["Where", where.filter(Boolean).join(", ")],
    ["In ranges", job.ranges(kind).join(" › ")],
  ];
}

/** @param {State} state @param {Picked} picked */
export function details(state, picked) {
  const { job } = state;
  const kind = picked.lane.kind[picked.index];
  if ((picked.lane.joined?.[picked.index] ?? 1) > 1)
    return [make("div", "glance", ...glance(job, picked))];
  const call = callOf(job, picked);
  const pairs = [...callFacts(job, picked, call), ...facts(job, picked)].flatMap(([term, text]) =>
    text ? [make("dt", "", term), make("dd", "", text)] : [],
  );
  const parts = stackParts(job, kind);
  const whole = job.name(kind) !== job.short(job.name(kind));
  return [
    make(
      "div",
      "",
      make("p", "minor lead", CATEGORIES[job.category(kind)], whole && copyButton(job.name(kind))),
      make("h3", "", job.label(kind)),
      peerButtons(state, call),
      make("dl", "", ...pairs),
      whole &&
        make("details", "", make("summary", "", "Full name"), make("code", "", job.name(kind))),
    ),
    parts.length > 0 && make("div", "", ...parts),
  ];
}
