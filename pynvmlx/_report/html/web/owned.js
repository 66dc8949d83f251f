// The kernels, copies and memsets of one row of a table, or of one box of the flame graph.

import { button, empty, fill, make, named, titled } from "./dom.js";
import { duration, number, percent } from "./formatting.js";
import { Grid } from "./grid.js";
import { COMPILING, Job } from "./job.js";
import { State } from "./state.js";
import { sum } from "./totals.js";

/** @type {Column[]} */
const COLUMNS = [
  { key: "share", heading: "Share", format: percent, about: "of the time in this list" },
  { key: "total_ns", heading: "GPU", format: duration },
  { key: "self_ns", heading: "Self GPU", format: duration, about: "what it launched directly" },
  { key: "backward_ns", heading: "Backward", format: duration, is_optional: true },
  { key: "count", heading: "Launches", format: number },
  { key: "mean_ns", heading: "Mean", format: duration, is_summed: false },
].map((column) => ({ unit: "", about: "", is_summed: true, is_optional: false, ...column }));

/** A row for each name, the longest first. @param {Job} job @param {Owner} owner */
function ownedRows(job, { measures, owns, isSelf, isBackward }) {
  /** @type {Map<string, Row>} */
  const byName = new Map();
  measures.count.forEach((launches, kind) => {
    if (!launches || !job.isWork(kind) || !owns(kind)) return;
    const [name, time] = [job.rowName(kind), measures.total[kind]];
    const label = name === COMPILING ? name : job.label(kind);
    const zeros = { count: 0, total_ns: 0, self_ns: 0, backward_ns: 0 };
    const row = byName.get(name) ?? { name, label, ...zeros };
    byName.set(name, row);
    row.count += launches;
    row.total_ns += time;
    if (isSelf(kind)) row.self_ns += time;
    if (isBackward(kind)) row.backward_ns += time;
  });
  const rows = [...byName.values()].sort((a, b) => b.total_ns - a.total_ns);
  const whole = sum(rows, "total_ns");
  for (const row of rows) {
    row.share = whole ? (100 * row.total_ns) / whole : null;
    row.mean_ns = Math.round(row.total_ns / row.count);
  }
  return rows;
}

export class OwnedList {
  /**
   * @param {State} state
   * @param {"row" | "box"} source what the owner is, for the timeline's search
   * @param {() => void} refresh calls `show` again
   * @param {() => void} leave
   */
  constructor(state, source, refresh, leave) {
    this.state = state;
    this.source = source;
    this.grid = new Grid(state, "kernel_", refresh);
    this.back = button("", "", leave, "Esc");
    this.title = make("h2", "");
    const bar = make("div", "bar", this.back, this.title);
    this.element = make("section", "tables owned", bar, this.grid.element);
    this.element.onkeydown = (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation(); // The timeline would also clear its selection.
      leave();
    };
  }

  /** Returns whether it has any row. @param {Owner} owner @param {string} exit where leaving leads */
  show(owner, exit) {
    const { job, span } = this.state;
    const rows = ownedRows(job, owner);
    this.back.textContent = `← ${exit}`;
    fill(this.title, [named([make("span", "minor", "Kernels of"), ...owner.name])]);
    if (!rows.length) {
      const when = owner.measures.span ? " in the selected span" : "";
      fill(this.grid.element, [empty(`No work that it launched finished${when}.`)]);
      return false;
    }
    const hasInner = rows.some((row) => row.self_ns < row.total_ns);
    const shape = {
      title: "Kernels",
      none: "",
      columns: COLUMNS.filter(({ key }) => key !== "self_ns" || hasInner),
      name: (/** @type {Row} */ row) => [titled(make("span", "", row.label), row.name)],
      whole: (/** @type {Row} */ row) => row.name,
      counts: ["kernel", "communication", "copy", "memset", this.source],
      remark: span && !owner.measures.span ? "This list is of the whole recording." : "",
    };
    this.grid.show(shape, owner.measures, rows);
    return true;
  }
}
