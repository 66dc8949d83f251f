// What the views share: the address, and the selected span with its tables.

import { Address } from "./address.js";
import { Job } from "./job.js";
import { measureSpan, measureWhole } from "./measure.js";
import { shapes } from "./shapes.js";

export class State {
  /** @param {Job} job */
  constructor(job) {
    this.job = job;
    this.address = new Address();
    this.shapes = shapes(job);
    this.whole = measureWhole(job);
    /** The tables of the selected span, or of the whole recording if the timeline is downsampled. */
    this.measures = this.whole;
    /** @type {Span | null} */
    this.span = null;
    /** The target that the timeline jumps to at its next refresh. @type {"match" | Target | null} */
    this.request = null;
    /** @type {() => void} */
    this.onChange = () => {};
  }

  /** Shows what the address says. */
  update() {
    const [first, last] = this.job.data.window;
    const chosen = this.spanIn("span");
    const [from, to] = chosen ? [Math.max(chosen[0], first), Math.min(chosen[1], last)] : [0, 0];
    /** @type {Span | null} */
    const span = from < to ? [from, to] : null;
    if (String(span) !== String(this.span)) {
      this.span = span;
      this.measures = span && !this.job.isCoarse ? measureSpan(this.job, span) : this.whole;
    }
    this.onChange();
  }

  /** @param {Span | null} span */
  select(span) {
    this.address.set({ span: this.seconds(span) });
    this.update();
  }

  /** @param {string} view @param {Settings} [changes] @param {State["request"]} [request] */
  go(view, changes = {}, request = null) {
    this.request = request;
    this.address.push(view, changes);
    this.update();
  }

  /** Shows a time of one process in the timeline. @param {Target} target */
  goToTimeline(target) {
    this.go("timeline", { search: "", among: [], event: "" }, target);
  }

  /** Converts times to the ruler's seconds, which the address uses. @param {number[] | null} times */
  seconds(times) {
    const format = (/** @type {number} */ time) => ((time + this.job.offset) / 1e9).toFixed(9);
    return times?.map((time) => format(time).replace(/\.?0+$/, "")).join() ?? "";
  }

  /** @param {string} key of the address @returns {Span | null} */
  spanIn(key) {
    const times = this.address.numbers(key, 2)?.map((s) => Math.round(s * 1e9) - this.job.offset);
    return times?.every(Number.isSafeInteger) && times[0] < times[1] ? [times[0], times[1]] : null;
  }

  /** The flags that choose the span in the terminal, if its times mean the same there. */
  flags() {
    const { data, offset } = this.job;
    if (!this.span || data.start_s === null || data.is_shifted) return null;
    const [start, end] = this.span.map((time) => (Math.max(time + offset, 0) / 1e9).toFixed(9));
    return `--start ${start} --end ${end}`;
  }
}
