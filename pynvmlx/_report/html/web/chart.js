// The timeline's canvas: the visible time range and the selected event.

import { readingAt } from "./curves.js";
import { glance } from "./details.js";
import { make, showTip } from "./dom.js";
import { moment, reading } from "./formatting.js";
import { nearest } from "./lanes.js";
import { openingSpan } from "./opening.js";
import { Painter, RULER_PX } from "./painter.js";
import { Search } from "./search.js";
import { State } from "./state.js";
import { LANE_PX, PADDING_PX, Strips } from "./strips.js";

const LABELS_PX = 232;
const MIN_NS = 50;
const REACH_PX = 4;

export class Chart {
  /** @param {State} state @param {() => void} onPick */
  constructor(state, onPick) {
    this.state = state;
    this.job = state.job;
    this.onPick = onPick;
    this.strips = new Strips(this.job, state.address);
    this.opening = openingSpan(this.job);
    const [from, to] = this.opening;
    /** @type {Viewport} */
    this.view = { from, to, left: LABELS_PX, width: 1, top: 0, height: 1 };
    /** @type {Picked | null} */
    this.picked = null;
    /** @type {Search | null} */
    this.search = null;
    /** The span while it is being dragged out. @type {Span | null} */
    this.draft = null;
    this.isDue = false;

    this.canvas = make("canvas", "");
    Object.assign(this.canvas, {
      tabIndex: 0,
      role: "img",
      ariaLabel: "Timeline. The tables give its figures.",
    });
    this.painter = new Painter(this.job, this.canvas);
    // The canvas stays put while this gives the scroll bar its length.
    this.content = make("div", "", this.canvas);
    this.element = make("div", "chart", this.content);
    this.element.onscroll = () => {
      // Hiding the view may scroll it too.
      if (this.element.clientHeight)
        state.address.set({ top: String(Math.round(this.element.scrollTop) || "") });
      this.redraw();
    };
    new ResizeObserver(() => this.redraw()).observe(this.element);
  }

  /** Takes the zoom, the folds, the scroll and the picked event from the address. */
  restore() {
    const { state, strips } = this;
    this.#move(...(state.spanIn("zoom") ?? this.opening));
    strips.lay();
    const [row, depth, index] = state.address.numbers("event", 3) ?? [-1, -1, -1];
    const track = strips.tracks[row];
    const lane = track?.lanes[depth];
    const picked = lane?.start[index] === undefined ? null : { track, lane, index };
    if (picked?.lane !== this.picked?.lane || picked?.index !== this.picked?.index)
      this.pick(picked);
    this.#fit();
    this.element.scrollTop = state.address.numbers("top", 1)?.[0] ?? 0;
  }

  redraw() {
    if (this.isDue) return;
    this.isDue = true;
    requestAnimationFrame(() => {
      this.isDue = false;
      if (this.element.clientHeight) this.#paint();
    });
  }

  #fit() {
    this.content.style.height = `${this.strips.height + RULER_PX}px`;
    const { clientWidth: width, clientHeight: height, scrollTop } = this.element;
    Object.assign(this.canvas.style, { width: `${width}px`, height: `${height}px` });
    Object.assign(this.view, {
      width: Math.max(width - LABELS_PX, 1),
      height,
      top: Math.round(scrollTop),
    });
  }

  #paint() {
    this.#fit();
    const { view, picked, search } = this;
    const matches = search && ((/** @type {Lane} */ lane) => search.matches(lane));
    this.painter.paint({
      view,
      picked,
      matches,
      strips: this.strips.all,
      span: this.draft ?? this.state.span,
    });
    this.canvas.dataset.shown = `${view.from} ${view.to}`;
  }

  /** @param {number} x */
  timeAt(x) {
    const { from, to, left, width } = this.view;
    return from + (Math.min(Math.max(x - left, 0), width) / width) * (to - from);
  }

  /** @param {number} from @param {number} to */
  show(from, to) {
    this.#move(from, to);
    this.state.address.set({ zoom: this.state.seconds([this.view.from, this.view.to]) });
  }

  /** Zooms to a span, clamped to the recording. @param {number} from @param {number} to */
  #move(from, to) {
    const [first, last] = this.job.extent;
    const length = Math.min(Math.max(to - from, MIN_NS), last - first);
    this.view.from = Math.min(Math.max((from + to - length) / 2, first), last - length);
    this.view.to = this.view.from + length;
    this.redraw();
  }

  /** Zooms to a span, with a margin of this many times its length on each side. @param {Span} span @param {number} room */
  frame([from, to], room) {
    const margin = Math.max(to - from, 1000) * room;
    this.show(from - margin, to + margin);
  }

  /** @param {number} factor @param {number} x the place that stays */
  zoom(factor, x = this.view.left + this.view.width / 2) {
    const { from, to } = this.view;
    const [time, allowed] = [this.timeAt(x), Math.max(factor, MIN_NS / (to - from))];
    this.show(time - (time - from) * allowed, time + (to - time) * allowed);
  }

  /** @param {number} dx @param {number} dy */
  pan(dx, dy) {
    const { from, to, width } = this.view;
    this.element.scrollTop += dy;
    this.show(from + (dx / width) * (to - from), to + (dx / width) * (to - from));
  }

  /** @param {Track} track @param {Lane} [lane] */
  scrollTo(track, lane) {
    const y = this.strips.reveal(track, lane);
    this.#fit();
    const { top, height } = this.view;
    if (y < top || y + 2 * LANE_PX + RULER_PX > top + height)
      this.element.scrollTop = y - height / 3;
    this.redraw();
  }

  /** @param {Picked | null} picked */
  pick(picked) {
    this.picked = picked;
    const { tracks } = this.strips;
    const place = picked && [
      tracks.indexOf(picked.track),
      picked.track.lanes.indexOf(picked.lane),
      picked.index,
    ];
    this.state.address.set({ event: place?.join() ?? "" });
    this.onPick();
    this.redraw();
  }

  /** Selects an event, and pans and zooms just enough to show it. @param {Picked | null} picked */
  goTo(picked) {
    if (!picked) return;
    const [start, end] = [picked.lane.start[picked.index], picked.lane.end[picked.index]];
    const { from, to, width } = this.view;
    if (((end - start) / (to - from)) * width < REACH_PX) this.frame([start, end], 10);
    else if (end - start > to - from) this.frame([start, end], 0.5);
    else if (start < from || end > to)
      this.show((start + end - (to - from)) / 2, (start + end + to - from) / 2);
    this.scrollTo(picked.track, picked.lane);
    this.pick(picked);
  }

  /** @param {number} x @param {number} y */
  #under(x, y) {
    const { from, to, left, width, top } = this.view;
    const strip = y < RULER_PX ? undefined : this.strips.at(y - RULER_PX + top);
    const lane = strip?.lanes?.[Math.floor((y - RULER_PX + top - strip.y - PADDING_PX) / LANE_PX)];
    const index =
      lane && x >= left ? nearest(lane, this.timeAt(x), (REACH_PX * (to - from)) / width) : -1;
    return {
      strip,
      picked: strip?.track && lane && index >= 0 ? { track: strip.track, lane, index } : null,
    };
  }

  /** @param {number} x @param {number} y */
  click(x, y) {
    const { strip, picked } = this.#under(x, y);
    if (strip?.key && (strip.isGroup || x < this.view.left))
      this.strips.set(strip.key, !strip.isOpen);
    else if (y < RULER_PX) this.state.select(null);
    else this.pick(picked);
    this.redraw();
  }

  /** @param {PointerEvent} [event] */
  hover(event, x = 0, y = 0) {
    const { strip, picked } = this.#under(x, y);
    const isOnLabel = x < this.view.left;
    const isToggle = strip?.key && (strip.isGroup || isOnLabel);
    this.canvas.style.cursor =
      picked || isToggle ? "pointer" : y < RULER_PX && !isOnLabel ? "col-resize" : "";
    if (picked) return showTip(event, glance(this.job, picked));
    if (strip && isOnLabel) return showTip(event, [make("b", "", strip.label), strip.hint]);
    if (!strip?.samples || !strip.curve) return showTip();
    const { samples, curve } = strip;
    const at = readingAt(samples, curve, this.timeAt(x));
    const format = (/** @type {Numbers} */ values) => reading(values[at], curve.unit);
    const spread =
      curve.low && curve.high
        ? ` on average, from ${format(curve.low)} to ${format(curve.high)}`
        : "";
    const when = () =>
      ` at ${moment(samples.times[at] + this.job.offset, samples.period_ns || 1e6)}`;
    const text = at < 0 ? "Not sampled here" : format(curve.mean) + spread + when();
    showTip(event, [make("b", "", this.job.metricName(curve.metric)), make("span", "", text)]);
  }
}
