// One frame of the timeline: the ruler, the labels, the lanes and curves, and the selection.

import { colours, INK } from "./colours.js";
import { paintCurve, topOf } from "./curves.js";
import { duration, moment, reading } from "./formatting.js";
import { Job } from "./job.js";
import { Raster } from "./raster.js";
import { LANE_PX, PADDING_PX } from "./strips.js";

export const RULER_PX = 26;
const MIN_TEXT_PX = 28;

/**
 * @typedef {object} Scene
 * @property {Viewport} view
 * @property {Strip[]} strips
 * @property {Span | null} span
 * @property {Picked | null} picked
 * @property {((lane: Lane) => Lane) | null} matches
 */

/** A number is never cut, because a part of it would read as another number. @param {string} text @param {number} length */
function cut(text, length) {
  const kept = text.slice(0, length);
  return /^[.,]?\d/.test(text.slice(length, length + 2)) ? kept.replace(/\d[\d.,]*$/, "") : kept;
}

export class Painter {
  /** @param {Job} job @param {HTMLCanvasElement} canvas */
  constructor(job, canvas) {
    this.job = job;
    this.canvas = canvas;
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.raster = new Raster(colours(job));
    /** @type {string[]} */
    this.labels = [];
    this.style = getComputedStyle(canvas);
  }

  /** @param {string} name of a colour in theme.css */
  #use(name) {
    this.context.fillStyle = this.context.strokeStyle = this.style.getPropertyValue(`--${name}`);
  }

  /** The part of a text that fits, and its width. @param {string} text @param {number} x @param {number} y @param {number} room */
  #write(text, x, y, room) {
    let length = Math.min(text.length, Math.max(Math.floor(room / 3), 0));
    const shown = () => (length < text.length ? `${cut(text, length)}…` : text);
    let width = this.context.measureText(shown()).width;
    while (width > room && length > 0) {
      length = Math.max(Math.min(Math.floor((length * room) / width), length - 1), 0);
      width = this.context.measureText(shown()).width;
    }
    if (length >= Math.min(text.length, 2)) this.context.fillText(shown(), x, y);
    return width;
  }

  /** @param {Scene} scene */
  paint(scene) {
    const { context, canvas } = this;
    const { left, width, top, height } = scene.view;
    const [across, down] = [left + width, height].map((px) => Math.round(px * devicePixelRatio));
    if (canvas.width !== across || canvas.height !== down)
      Object.assign(canvas, { width: across, height: down });
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.textBaseline = "middle";
    context.imageSmoothingEnabled = false;
    this.#use("surface");
    context.fillRect(0, 0, left + width, height);
    const strips = scene.strips
      .filter((strip) => strip.y + strip.height > top && strip.y < top + height)
      .map((strip) => ({ ...strip, y: strip.y - top + RULER_PX }));
    const ticks = this.#ticks(scene.view);
    this.#use("grid");
    for (const [x] of ticks) context.fillRect(x, 0, 1, height);
    for (const strip of strips) this.#label(strip, scene.view);
    context.font = `11.5px ${this.style.fontFamily}`;
    this.#unseen(strips, scene.view);
    this.#events(strips, scene);
    this.#use("curve");
    for (const { samples, curve, y, height: room } of strips) {
      if (samples && curve)
        paintCurve(context, samples, curve, scene.view, y + PADDING_PX, room - PADDING_PX - 1);
    }
    this.#outline(strips, scene);
    this.#ruler(ticks, scene.view);
    this.#selection(scene);
  }

  /** @param {Viewport} view @returns {[number, string][]} */
  #ticks({ from, to, left, width }) {
    const least = ((to - from) / width) * 130;
    const power = 10 ** Math.floor(Math.log10(least));
    const step = Math.max(
      [1, 2, 5, 10].map((m) => m * power).find((size) => size >= least) ?? 1,
      1,
    );
    const { offset } = this.job;
    /** @type {[number, string][]} */
    const ticks = [];
    for (
      let n = Math.ceil((from + offset) / step);
      n * step < to + offset && ticks.length < width;
      n++
    ) {
      ticks.push([
        left + Math.floor(((n * step - offset - from) / (to - from)) * width),
        moment(n * step, step),
      ]);
    }
    return ticks;
  }

  /** @param {[number, string][]} ticks @param {Viewport} view */
  #ruler(ticks, { from, to, left, width, height }) {
    const { context } = this;
    this.#use("surface");
    context.fillRect(0, 0, left + width, RULER_PX);
    this.#use("line");
    context.fillRect(0, RULER_PX - 1, left + width, 1);
    context.fillRect(left - 1, 0, 1, height);
    for (const [x] of ticks) context.fillRect(x, 6, 1, RULER_PX - 6);
    this.#use("minor");
    for (const [x, text] of ticks) {
      if (x + 5 + context.measureText(text).width <= left + width)
        context.fillText(text, x + 5, RULER_PX / 2);
    }
    context.fillText(`${duration(Math.round(to - from))} shown`, 12, RULER_PX / 2);
  }

  /** @param {Strip} strip @param {Viewport} view */
  #label({ y, height, label, hint, key, isOpen, isGroup, curve }, { left, width }) {
    const { context } = this;
    this.#use(isGroup ? "band" : "grid");
    context.fillRect(0, isGroup ? y : y + height - 1, left + width, isGroup ? height - 1 : 1);
    const middle = y + (curve && !isGroup ? height / 2 : 12);
    const x = isGroup ? 24 : 30;
    this.#use("minor");
    if (key) {
      const corners = isOpen
        ? [
            [-4, -2],
            [4, -2],
            [0, 3],
          ]
        : [
            [-2, -4],
            [3, 0],
            [-2, 4],
          ];
      context.beginPath();
      for (const [dx, dy] of corners) context.lineTo(x - 10 + dx, middle + dy);
      context.fill();
    }
    this.#use("text");
    context.font = `${isGroup ? 600 : 400} 12px ${this.style.fontFamily}`;
    const used = x + this.#write(label, x, middle, left - x - 8) + 8;
    this.#use("minor");
    context.font = `11px ${this.style.fontFamily}`;
    const small = curve && !isGroup ? `0 to ${reading(topOf(curve), curve.unit)}` : hint;
    context.textAlign = "right";
    this.#write(small, left - 8, middle, left - used - 8);
    context.textAlign = "left";
  }

  /** An empty stream must not look like an idle one. @param {Strip[]} strips @param {Viewport} view */
  #unseen(strips, view) {
    for (const { track, y, height } of strips) {
      if (!track || track.role === "python") continue;
      for (const [process, ...span] of this.job.data.unseen) {
        if (process !== track.process || span[1] < view.from || span[0] > view.to) continue;
        const [from, to] = span.map((time) => this.#x(view, time));
        this.#use("band");
        this.context.fillRect(from, y, to - from, height - 1);
        this.#use("minor");
        if (to - from > 80) this.context.fillText("not traced", from + 6, y + 13);
      }
    }
  }

  /** @param {Strip[]} strips @param {Scene} scene */
  #events(strips, { view, matches }) {
    const { context, raster } = this;
    raster.clear(view.width, view.height);
    /** @type {[number, number, number, number][]} */
    const texts = [];
    for (const { lanes = [], y, isGroup } of strips) {
      lanes.forEach((lane, depth) => {
        const top = y + PADDING_PX + (isGroup ? 0 : depth * LANE_PX);
        if (top + LANE_PX < RULER_PX || top > view.height) return;
        const shown = matches ? matches(lane) : lane;
        if (matches) raster.lane(lane, view, top, LANE_PX - 1, 0.18);
        for (const [index, from, to] of raster.lane(shown, view, top, LANE_PX - 1, 1)) {
          if (!isGroup && to - from >= MIN_TEXT_PX) texts.push([shown.kind[index], from, to, top]);
        }
      });
    }
    context.drawImage(raster.finish(), view.left, 0);
    context.fillStyle = INK;
    for (const [kind, from, to, top] of texts) {
      this.labels[kind] ??= this.job.label(kind);
      this.#write(this.labels[kind], view.left + from + 4, top + LANE_PX / 2, to - from - 7);
    }
  }

  /** @param {Viewport} view @param {number} time */
  #x({ from, to, left, width }, time) {
    return left + Math.min(Math.max(((time - from) / (to - from)) * width, 0), width + 2);
  }

  /** @param {Strip[]} strips @param {Scene} scene */
  #outline(strips, { view, picked }) {
    const strip = picked && strips.find(({ track }) => track === picked.track);
    const depth = picked ? (strip?.lanes?.indexOf(picked.lane) ?? -1) : -1;
    if (!picked || !strip || depth < 0 || picked.lane.end[picked.index] < view.from) return;
    const [from, to] = [picked.lane.start, picked.lane.end].map((times) =>
      this.#x(view, times[picked.index]),
    );
    this.#use("text");
    this.context.lineWidth = 2;
    this.context.strokeRect(
      from,
      strip.y + PADDING_PX + depth * LANE_PX,
      Math.max(to - from, 1),
      LANE_PX - 1,
    );
  }

  /** @param {Scene} scene */
  #selection({ view, span }) {
    if (!span || span[1] < view.from) return;
    const { context } = this;
    const [from, to] = span.map((time) => Math.round(this.#x(view, time)));
    this.#use("accent");
    context.globalAlpha = 0.12;
    context.fillRect(from, 0, to - from, view.height);
    context.globalAlpha = 1;
    if (span[0] >= view.from) context.fillRect(from, 0, 1, view.height);
    context.fillRect(to - 1, 0, 1, view.height);
    context.fillRect(from, RULER_PX - 3, to - from, 3);
  }
}
