// The timeline's events, and how to find those at a time without looking at the others.

/** @param {Numbers} values ascending @param {number} wanted The first place with that or more. */
export function lowerBound(values, wanted, from = 0, to = values.length) {
  let low = from;
  let high = to;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** Turns the stored differences into times, in place. @param {StoredTimeline} stored @returns {Track[]} */
export function readTracks(stored) {
  const { gap: start, excess: end, kind, queued, joined, idle } = stored.events;
  const usual = stored.kinds.usual_ns;
  for (let i = 0, time = 0, wait = 0; i < kind.length; i++) {
    start[i] = time += start[i];
    end[i] = time += end[i] + usual[kind[i]];
    queued[i] = wait += queued[i];
  }
  let next = 0;
  /** @param {number} size @returns {Lane} */
  const lane = (size) => {
    const first = next;
    next += size;
    return {
      start: start.subarray(first, next),
      end: end.subarray(first, next),
      kind: kind.subarray(first, next),
      queued: queued.subarray(first, next),
      joined: joined?.subarray(first, next),
      idle: idle?.subarray(first, next),
    };
  };
  return stored.tracks.map((track) => ({ ...track, lanes: track.lanes.map(lane) }));
}

/** The first of the events that overlap the span, and the one after the last. @param {Lane} lane @param {Span} span */
function within(lane, [from, to]) {
  const first = lowerBound(lane.end, from);
  return [first, lowerBound(lane.start, to, first)];
}

/** @param {Track[]} tracks @param {Span} span @param {(track: Track, lane: Lane, first: number, end: number) => void} visit */
export function eachLane(tracks, span, visit) {
  for (const track of tracks) {
    for (const lane of track.lanes) {
      const [first, end] = within(lane, span);
      if (first < end) visit(track, lane, first, end);
    }
  }
}

/** @param {Lane} lane */
export function busySums(lane) {
  if (!lane.sums) {
    const { start, end, idle } = lane;
    lane.sums = new Float64Array(start.length + 1);
    for (let i = 0, sum = 0; i < start.length; i++) {
      lane.sums[i + 1] = sum += end[i] - start[i] - (idle ? idle[i] : 0);
    }
  }
  return lane.sums;
}

/** The event at that time, or the nearest within reach, or -1. @param {Lane} lane @param {number} time @param {number} reach */
export function nearest(lane, time, reach) {
  const next = lowerBound(lane.end, time);
  const ahead = next < lane.start.length ? lane.start[next] - time : Infinity;
  const behind = next > 0 ? time - lane.end[next - 1] : Infinity;
  if (Math.min(ahead, behind) > reach) return -1;
  return ahead <= behind ? next : next - 1;
}

/** A lane of the events whose kind is wanted. @param {Lane} lane @param {Uint8Array} isWanted */
export function filtered(lane, isWanted) {
  const places = new Uint32Array(lane.kind.length);
  let count = 0;
  for (let i = 0; i < places.length; i++) if (isWanted[lane.kind[i]]) places[count++] = i;
  /** @param {Numbers} column */
  const take = (column) => {
    const kept = new Float64Array(count);
    for (let i = 0; i < count; i++) kept[i] = column[places[i]];
    return kept;
  };
  return {
    start: take(lane.start),
    end: take(lane.end),
    kind: take(lane.kind),
    queued: take(lane.queued),
    joined: lane.joined && take(lane.joined),
    idle: lane.idle && take(lane.idle),
    places: places.slice(0, count),
  };
}
