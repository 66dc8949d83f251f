// The call of a communication kernel, and the way to its peers on the other ranks.

import { button, make } from "./dom.js";
import { counted, duration, number, size } from "./formatting.js";
import { Job } from "./job.js";
import { lowerBound } from "./lanes.js";
import { State } from "./state.js";

const CATEGORIES = ["communication", "unfinished"];
/** More peers than this start folded. */
const FEW_PEERS = 7;

/** The index of the call whose kernel is drawn at that time, or -1. @param {Job} job @param {number} process @param {number} time */
export function callAt(job, process, time) {
  const { calls } = job.data.collectives;
  const [first, end] = [process, process + 1].map((at) => lowerBound(calls.process, at));
  const found = calls.start_ns.subarray(first, end).indexOf(time);
  return found < 0 ? -1 : first + found;
}

/** @param {Job} job @param {Picked} picked */
export function callOf(job, { track, lane, index }) {
  const mayHaveCall = CATEGORIES.includes(job.category(lane.kind[index]));
  return mayHaveCall ? callAt(job, track.process, lane.start[index]) : -1;
}

/** The communication kernel or unfinished kernel at that time. @param {Job} job @param {Track[]} tracks @param {number} time @returns {Picked | null} */
export function kernelAt(job, tracks, time) {
  for (const track of tracks) {
    for (const lane of track.lanes) {
      const index = lowerBound(lane.start, time);
      if (lane.start[index] === time && CATEGORIES.includes(job.category(lane.kind[index])))
        return { track, lane, index };
    }
  }
  return null;
}

/** @param {Job} job @param {number} call */
export function callName(job, call) {
  const { calls, kinds } = job.data.collectives;
  const parts = [
    kinds[calls.kind[call]] +
      (calls.sequence[call] >= 0 ? ` number ${number(calls.sequence[call] + 1)}` : ""),
    calls.calls[call] > 1 && `a group of ${counted(calls.calls[call], "call")}`,
    calls.bytes[call] >= 0 && size(calls.bytes[call]),
  ];
  return parts.filter(Boolean).join(", ");
}

/** Its time until the last rank arrived, or -1. @param {Collectives} collectives @param {number} call */
function waitOf({ calls, matches }, call) {
  const transfer = matches.total_ns[calls.match[call]];
  return transfer >= 0 ? calls.total_ns[call] - transfer : -1;
}

/** @param {Job} job @param {Picked} picked @param {number} call @returns {[string, string | false][]} */
export function callFacts(job, { track, lane, index }, call) {
  const { collectives } = job.data;
  if (call < 0) {
    const isCut =
      job.category(lane.kind[index]) === "communication" &&
      collectives.cut.some(
        ([process, time]) => process === track.process && lane.start[index] <= time,
      );
    return [
      [
        "Call",
        isCut && "left out, since the page keeps only the latest. --end shows earlier ones.",
      ],
    ];
  }
  const [wait, ranks] = [waitOf(collectives, call), collectives.calls.comm_size[call]];
  return [
    ["Call", callName(job, call)],
    ["Communicator", ranks > 0 && counted(ranks, "rank")],
    ["Wait", duration(wait)],
    ["Transfer", wait >= 0 && duration(collectives.calls.total_ns[call] - wait)],
  ];
}

/** Buttons for the matching kernels of the other ranks. @param {State} state @param {number} call */
export function peerButtons(state, call) {
  const { job } = state;
  const { calls, matches } = job.data.collectives;
  const match = call < 0 ? -1 : calls.match[call];
  if (match < 0) return null;
  /** @param {Collectives["matches"]} rows @param {number} at @param {string} remark */
  const link = (rows, at, remark) => {
    const [process, start] = [rows.process[at], rows.start_ns[at]];
    // The timeline would open on an instant, so an unfinished kernel is shown to the job's end.
    const end = rows.total_ns[at] >= 0 ? start + rows.total_ns[at] : job.extent[1];
    const go = () => state.goToTimeline({ process, example: [start, end], isKernel: true });
    return button("", `${job.processName(process)} ${remark}`, go, "Go to its kernel");
  };
  /** @param {number} peer */
  const remark = (peer) => {
    const wait = waitOf(job.data.collectives, peer);
    if (wait >= 0) return `waited ${duration(wait)}`;
    const differs = callName(job, peer) !== callName(job, call);
    const end = calls.total_ns[peer] < 0 ? "did not finish" : "finished";
    return differs ? `${end} ${callName(job, peer)}` : end;
  };
  const last = matches.process[match];
  const others = [];
  for (let at = calls.match.indexOf(match); at >= 0; at = calls.match.indexOf(match, at + 1))
    if (at !== call && calls.process[at] !== last) others.push(link(calls, at, remark(at)));
  const isLast = last === calls.process[call];
  const title = make("summary", "", counted(others.length, "other rank"));
  return make(
    "div",
    "peers",
    isLast && make("span", "tag", "This rank arrived last"),
    !isLast && last >= 0 && link(matches, match, "arrived last"),
    ...(others.length > FEW_PEERS
      ? [make("details", "", title, make("div", "peers", ...others))]
      : others),
  );
}
