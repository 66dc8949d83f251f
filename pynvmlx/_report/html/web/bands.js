// The stacked chart of GPU memory over time. It is a slider that chooses a snapshot.

import { fill, make } from "./dom.js";
import { moment, size } from "./formatting.js";
import { Job } from "./job.js";
import { lowerBound } from "./lanes.js";

/** Beyond this multiple of what is used, the capacity would flatten the chart. */
const MAX_HEADROOM = 4;
/** @type {Record<string, number | undefined>} */
const MOVES = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -Infinity,
  End: Infinity,
};

/** @param {string} tag @param {Record<string, string>} attributes */
function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {string} classes @param {"left" | "bottom"} side @param {number} part @param {string} [text] */
function mark(classes, side, part, text) {
  const element = make("div", `mark ${classes}`, text && make("span", "", text));
  element.style[side] = `${100 * part}%`;
  element.classList.toggle("late", side === "left" && part > 0.85);
  return element;
}

/** The multiples of a step from one value to another. @param {number} from @param {number} to @param {number} step */
function ticks(from, to, step) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** The last snapshot that is not after a time, or else the first. @param {Memory} memory @param {number} time */
export const snapshotAt = ({ times }, time) => Math.max(lowerBound(times, time + 1) - 1, 0);

export class BandChart {
  element = make("div", "plot");

  /** @param {Job} job @param {(snapshot: number) => void} choose */
  constructor(job, choose) {
    this.job = job;
    this.choose = choose;
    Object.assign(this.element, { tabIndex: 0, ariaLabel: "Moment", ariaValueMin: "0" });
    this.element.setAttribute("role", "slider");
  }

  /** @param {Memory} memory @param {Band[]} bands from the lowest @param {number} chosen @param {string} about it */
  draw(memory, bands, chosen, about) {
    const { times, capacity_bytes: capacity, requested_bytes: requested } = memory;
    const [{ element }, { offset }, last] = [this, this.job, times.length - 1];
    // The margin gives the last snapshot a width.
    const [from, length] = [times[0], 1.01 * Math.max(memory.end_ns - times[0], 1000)];
    const x = (/** @type {number} */ time) => (time - from) / length;
    let sums = times.map(() => 0);
    const tops = bands.map(({ held }) => {
      sums = sums.map((sum, at) => sum + held[at]);
      return sums;
    });
    const most = Math.max(...sums, 1024);
    const showsCapacity = capacity > 0 && capacity <= MAX_HEADROOM * most;
    const top = 1.12 * Math.max(most, showsCapacity ? capacity : 0);

    const areas = shape("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none" });
    tops.forEach((own, band) => {
      const steps = Array.from(
        own,
        (sum, at) => `H${1e3 * x(times[at])}V${1e3 - (1e3 * sum) / top}`,
      );
      const area = shape("path", { d: `M0 1000${steps.join("")}H1000V1000Z` });
      area.style.fill = bands[band].colour;
      areas.prepend(area);
    });
    const unit = 10 ** Math.floor(Math.log10(length / 6));
    const step = unit * ([1, 2, 5].find((each) => each * unit >= length / 6) ?? 10);
    const failures = [...times.keys()].filter((at) => requested[at] >= 0);
    fill(element, [
      ...ticks(0, top, 2 ** Math.ceil(Math.log2(top / 6))).map((bytes) =>
        mark("level", "bottom", bytes / top, size(bytes)),
      ),
      areas,
      ...ticks(from + offset, from + offset + length, step).map((time) =>
        mark("tick", "left", x(time - offset), moment(time, step)),
      ),
      showsCapacity && mark("capacity", "bottom", capacity / top, `Capacity, ${size(capacity)}`),
      capacity > 0 &&
        !showsCapacity &&
        make("span", "beyond", `The capacity of ${size(capacity)} is above the chart.`),
      ...failures.map((at) =>
        mark("failure", "left", x(times[at]), at === failures.at(-1) ? "Out of memory" : ""),
      ),
      mark("cursor", "left", x(times[chosen])),
    ]);
    Object.assign(element, { ariaValueMax: last, ariaValueNow: chosen, ariaValueText: about });

    element.onkeydown = (event) => {
      const move = MOVES[event.key];
      if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      this.choose(Math.min(Math.max(chosen + move, 0), last));
    };
    element.onpointerdown = element.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      const { left, width } = element.getBoundingClientRect();
      const at = snapshotAt(memory, from + (length * (event.clientX - left)) / width);
      if (at !== chosen) this.choose(at);
    };
  }
}
