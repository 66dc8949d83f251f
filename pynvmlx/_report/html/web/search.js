// Finds events by a part of their name, or of any module, frame or line that they come from.

import { Job } from "./job.js";
import { filtered, lowerBound } from "./lanes.js";
import { moduleOf, modulesAround } from "./modules.js";

/** @template K @param {(key: K) => boolean} test The same test, made once for each key. */
function remembered(test) {
  /** @type {Map<K, boolean>} */
  const answers = new Map();
  return (/** @type {K} */ key) =>
    answers.get(key) ?? Boolean(answers.set(key, test(key)).get(key));
}

/** @param {Job} job @param {(...texts: (string | null)[]) => boolean} matches @returns {(kind: number) => boolean} */
export function containing(job, matches) {
  const inName = remembered((/** @type {string} */ name) => matches(name));
  const inFrame = remembered((/** @type {Frame} */ frame) =>
    matches(job.called(frame), frame.source),
  );
  const { type } = job.data.modules;
  const inModule = (/** @type {number} */ kind) =>
    inName(moduleOf(job, kind)) || modulesAround(job, kind).some((at) => inName(type[at] ?? ""));
  return (kind) =>
    job.names(kind).some(inName) ||
    job.callers(kind).some(inFrame) ||
    (job.isLaunch(kind) && inModule(kind));
}

export class Search {
  /** @param {Job} job @param {Track[]} tracks @param {(kind: number) => boolean} isWanted */
  constructor(job, tracks, isWanted) {
    const { count, node } = job.kinds;
    this.every = tracks.flatMap((track) => track.lanes.map((lane) => ({ track, lane })));
    this.isWanted = Uint8Array.from(count, (_, kind) =>
      Number(!job.data.tree.is_aside[node[kind]] && isWanted(kind)),
    );
    /** The number of events. In a downsampled timeline several may be one box. */
    this.count = this.isWanted.reduce((sum, isWanted, kind) => sum + isWanted * count[kind], 0);
    /** @type {Map<Lane, Lane & {places: Uint32Array}>} */
    this.lanes = new Map();
  }

  /** An event's position among the matches, from 1, and their number; or null if it is no match. @param {Picked} picked */
  position(picked) {
    if (!this.isWanted[picked.lane.kind[picked.index]]) return null;
    const here = this.every.findIndex(({ lane }) => lane === picked.lane);
    const time = picked.lane.start[picked.index];
    let [place, size] = [1, 0];
    this.every.forEach(({ lane }, order) => {
      const { start, places } = this.matches(lane);
      place +=
        order === here
          ? places.indexOf(picked.index)
          : lowerBound(start, order < here ? time + 0.5 : time);
      size += places.length;
    });
    return { place, size };
  }

  /** @param {Lane} lane */
  matches(lane) {
    const found = this.lanes.get(lane) ?? filtered(lane, this.isWanted);
    this.lanes.set(lane, found);
    return found;
  }

  /**
   * The match after an event or a time, or with a direction of -1 the one before. It wraps round.
   * @param {Picked | null} picked
   * @param {number} time
   * @param {number} direction
   * @returns {Picked | null}
   */
  next(picked, time, direction) {
    const { every } = this;
    // Events that start together follow each other in the order of their lanes.
    const here = every.findIndex(({ lane }) => lane === picked?.lane);
    const origin = picked ? picked.lane.start[picked.index] : time;
    for (const from of [origin, -direction * Infinity]) {
      let [best, bestTime] = [/** @type {Picked | null} */ (null), direction * Infinity];
      every.forEach(({ track, lane }, order) => {
        const { start, places } = this.matches(lane);
        let at = lowerBound(start, order < here ? from + 0.5 : from) - Number(direction < 0);
        if (picked && order === here && from === origin) {
          at = places.findIndex((place) => place >= picked.index + Number(direction > 0));
          at = (at < 0 ? places.length : at) - Number(direction < 0);
        }
        if (direction > 0 ? start[at] < bestTime : start[at] >= bestTime) {
          [best, bestTime] = [{ track, lane, index: places[at] }, start[at]];
        }
      });
      if (best) return best;
    }
    return null;
  }
}
