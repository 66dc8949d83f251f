// An event's stack in its details: the frames that launched it, and each origin as a part of its own.

import { make, titled } from "./dom.js";
import { counted } from "./formatting.js";
import { Job } from "./job.js";

/** The kinds of frame that begin an origin, with its heading. @type {Record<string, string | undefined>} */
const ORIGINS = {
  captured: "Captured into the graph at",
  backward: "Backward pass of",
  traced: "Compiled from",
};

/** @param {Job} job @param {Frame} frame */
function frameElement(job, frame) {
  const hint =
    frame.kind === "node" ? "which has no forward line" : frame.type || job.placeOfCall(frame);
  return make(
    "div",
    "frame",
    make("div", "", frame.function, titled(make("span", "minor", hint), frame.file)),
    frame.source && make("code", "", frame.source),
  );
}

/**
 * The innermost first. Where the stack has the user's frames, those of libraries are folded, but a
 * part always shows some frame.
 * @param {Job} job
 * @param {Frame[]} frames
 * @param {boolean} folds
 */
function frameList(job, frames, folds) {
  const innermost = frames.some((frame) => frame.is_user) ? null : frames.length - 1;
  const list = make("div", "frames");
  /** @type {HTMLElement | null} */
  let folded = null;
  for (const [depth, frame] of [...frames.entries()].reverse()) {
    if (!folds || frame.is_user || frame.kind === "inside" || depth === innermost) folded = null;
    else folded ??= list.appendChild(make("details", "", make("summary", "")));
    (folded ?? list).append(frameElement(job, frame));
    folded?.firstElementChild?.replaceChildren(
      `${counted(folded.children.length - 1, "frame")} of libraries`,
    );
  }
  return list;
}

/** @param {Job} job @param {number} kind */
function framesOf(job, kind) {
  const [recorded, path] = [job.stack(job.kinds.stack_id[kind]), job.path(job.kinds.node[kind])];
  const own = (/** @type {Frame[]} */ frames) => frames.filter((frame) => frame.is_user).length;
  // Joined samples keep the frames that they share, which may end above the user's last.
  if (recorded.length && own(recorded) >= own(path)) return recorded;
  return path.filter((frame) => frame.file || ORIGINS[frame.kind]);
}

/** The parts, which like their frames go from the innermost outward. @param {Job} job @param {number} kind */
export function stackParts(job, kind) {
  const isLaunch = job.isLaunch(kind);
  const parts = [
    { heading: isLaunch ? "Launched from" : "Stack", frames: /** @type {Frame[]} */ ([]) },
  ];
  const every = framesOf(job, kind);
  for (const frame of every) {
    const heading = ORIGINS[frame.kind];
    if (heading) parts.unshift({ heading, frames: [] });
    else if (frame.kind === "fused") {
      const lines = frame.function.replace(/^\(fused with (.*)\)$/s, "$1");
      parts.splice(1, 0, { heading: "Fused with", frames: [{ ...frame, function: lines }] });
    } else parts[0].frames.push(frame);
  }
  /** @param {string} heading @param {Node} content */
  const part = (heading, content) => make("section", "part", make("h4", "", heading), content);
  const folds = every.some((frame) => frame.is_user);
  const known = parts.filter(({ frames }) => frames.length);
  const elements = known.map(({ heading, frames }) => part(heading, frameList(job, frames, folds)));
  if (isLaunch && !parts.at(-1)?.frames.length)
    elements.push(part("Launched from", make("p", "", "No stack was recorded for it.")));
  return elements;
}
