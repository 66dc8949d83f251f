// An event's tooltip, and the details that a click opens.

import { copyButton, make, titled } from "./dom.js";
import { counted, duration, moment, number, percent, rate, size } from "./formatting.js";
import { Job } from "./job.js";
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
  const source = job.path(job.kinds.node[kind]).at(-1)?.source;
  const text = [CATEGORIES[category], ...figures].filter(Boolean).join(", ");
  return [
    make("b", "", job.label(kind)),
    make("span", "", text),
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

/** The innermost first, with libraries' frames folded. @param {Job} job @param {Frame[]} frames */
function stack(job, frames) {
  const hasOwn = frames.some((frame) => frame.is_user);
  const list = make("div", "frames");
  /** @type {HTMLElement | null} */
  let folded = null;
  for (const frame of frames.reverse()) {
    const place = titled(make("span", "minor", job.place(frame)), frame.file);
    const item = make(
      "div",
      "frame",
      make("div", "", frame.function, place),
      frame.source && make("code", "", frame.source),
    );
    if (frame.is_user || !hasOwn) folded = null;
    else folded ??= list.appendChild(make("details", "", make("summary", "")));
    (folded ?? list).append(item);
    folded?.firstElementChild?.replaceChildren(
      `${counted(folded.children.length - 1, "frame")} of libraries`,
    );
  }
  return list;
}

/** @param {Job} job @param {Picked} picked */
export function details(job, picked) {
  const kind = picked.lane.kind[picked.index];
  if ((picked.lane.joined?.[picked.index] ?? 1) > 1)
    return [make("div", "glance", ...glance(job, picked))];
  const { stack_id: stacks, node: nodes } = job.kinds;
  const [recorded, path] = [job.stack(stacks[kind]), job.path(nodes[kind])];
  const own = (/** @type {Frame[]} */ frames) => frames.filter((frame) => frame.is_user).length;
  // Joined samples keep the frames that they share, which may end above the user's last.
  const frames =
    recorded.length && own(recorded) >= own(path) ? recorded : path.filter((frame) => frame.file);
  const pairs = facts(job, picked).flatMap(([term, text]) =>
    text ? [make("dt", "", term), make("dd", "", text)] : [],
  );
  const isLaunch = job.isWork(kind) || job.category(kind) === "unfinished";
  const whole = job.name(kind) !== job.short(job.name(kind));
  return [
    make(
      "div",
      "",
      make("p", "minor lead", CATEGORIES[job.category(kind)], whole && copyButton(job.name(kind))),
      make("h3", "", job.label(kind)),
      make("dl", "", ...pairs),
      whole &&
        make("details", "", make("summary", "", "Full name"), make("code", "", job.name(kind))),
    ),
    (frames.length > 0 || isLaunch) &&
      make(
        "div",
        "",
        make("p", "minor", isLaunch ? "Launched from" : "Stack"),
        frames.length ? stack(job, frames) : make("p", "", "No stack was recorded for it."),
      ),
  ];
}
