// Draws lanes a pixel at a time, so that a frame costs the same however many events it holds.

import { busySums, lowerBound } from "./lanes.js";

/** An event this wide is a box of its own. Narrower ones share a column. */
const MIN_BOX_PX = 3;
const OPAQUE = 255;

/** @param {Lane} lane @param {number} i The part of its time in which it was busy. */
function density({ start, end, idle }, i) {
  return idle?.[i] ? 1 - idle[i] / (end[i] - start[i]) : 1;
}

/** The most common kind at five evenly spaced points of the events' busy time. @param {Lane} lane @param {number} first @param {number} end */
function chiefKind(lane, first, end) {
  if (end - first === 1) return lane.kind[first];
  const sums = busySums(lane);
  let chief = -1;
  for (let step = 0, votes = 0; step < 5; step++) {
    const time = sums[first] + ((step + 0.5) / 5) * (sums[end] - sums[first]);
    const kind = lane.kind[lowerBound(sums, time, first + 1, end) - 1];
    if (votes === 0) chief = kind;
    votes += kind === chief ? 1 : -1;
  }
  return chief;
}

export class Raster {
  /** @param {(kind: number) => string} colourOf */
  constructor(colourOf) {
    this.colourOf = colourOf;
    this.canvas = document.createElement("canvas");
    this.image = new ImageData(1, 1);
    this.pixels = new Uint32Array(1);
    /** @type {number[]} */
    this.packed = [];
  }

  /** @param {number} width @param {number} height */
  clear(width, height) {
    if (width !== this.image.width || height !== this.image.height) {
      Object.assign(this.canvas, { width, height });
      this.image = new ImageData(width, height);
      this.pixels = new Uint32Array(this.image.data.buffer);
    }
    this.pixels.fill(0);
  }

  finish() {
    this.canvas.getContext("2d")?.putImageData(this.image, 0, 0);
    return this.canvas;
  }

  /** @param {number} kind @param {number} alpha @param {number} left @param {number} right @param {number} top @param {number} bottom */
  #fill(kind, alpha, left, right, top, bottom) {
    if (this.packed[kind] === undefined) {
      const rgb = Number.parseInt(this.colourOf(kind).slice(1), 16);
      this.packed[kind] = (rgb >> 16) | (rgb & 0xff00) | ((rgb & 0xff) << 16);
    }
    const { pixels, image } = this;
    const value = (this.packed[kind] | (alpha << 24)) >>> 0;
    for (let y = Math.max(top, 0); y < Math.min(bottom, image.height); y++) {
      // Where lanes are drawn over each other, the stronger stays.
      for (let at = y * image.width + left; at < y * image.width + right; at++) {
        if (pixels[at] >>> 24 <= alpha) pixels[at] = value;
      }
    }
  }

  /**
   * A column is solid as far up as its time was busy, and faint above.
   * @param {Lane} lane
   * @param {Viewport} view
   * @param {number} top
   * @param {number} height
   * @param {number} strength from 0 to 1
   * @returns {number[][]} the event and the two edges of each box
   */
  lane(lane, { from, to, width }, top, height, strength) {
    const { start, end, joined } = lane;
    const step = (to - from) / width;
    const [solid, faint] = [Math.round(OPAQUE * strength), Math.round(0.5 * OPAQUE * strength)];
    /** @param {number} i */
    const isBox = (i) => end[i] - start[i] >= MIN_BOX_PX * step && !(joined && joined[i] > 1);
    const boxes = [];
    for (let x = 0, first = 0, lastBox = -1; x < width; ) {
      const [left, right] = [from + x * step, from + (x + 1) * step];
      first = lowerBound(end, left, first);
      if (first === start.length || start[first] >= to) break;
      if (start[first] >= right) {
        x = Math.max(x + 1, Math.floor((start[first] - from) / step));
        continue;
      }
      const after = lowerBound(start, right, first);
      const last = after - 1;
      if (first + Number(isBox(first)) < after - Number(isBox(last))) {
        const sums = busySums(lane);
        const outside =
          Math.max(left - start[first], 0) * density(lane, first) +
          Math.max(end[last] - right, 0) * density(lane, last);
        const part = Math.min((sums[after] - sums[first] - outside) / step, 1);
        const level = top + height - Math.max(Math.round(part * height), 2);
        const kind = chiefKind(lane, first, after);
        this.#fill(kind, faint, x, x + 1, top, level);
        this.#fill(kind, solid, x, x + 1, level, top + height);
      }
      for (const i of [first, last]) {
        if (i <= lastBox || !isBox(i)) continue;
        lastBox = i;
        const edge = Math.max(Math.round((start[i] - from) / step), 0);
        const other = Math.min(Math.round((end[i] - from) / step), width + 1);
        // The last pixel is paler, which parts it from a neighbour of the same colour.
        this.#fill(lane.kind[i], solid, edge, other - 1, top, top + height);
        if (other > 0 && other <= width)
          this.#fill(lane.kind[i], faint, other - 1, other, top, top + height);
        boxes.push([i, edge, other - 1]);
      }
      x = Math.max(x + 1, isBox(last) ? Math.floor((end[last] - from) / step) : 0);
    }
    return boxes;
  }
}
