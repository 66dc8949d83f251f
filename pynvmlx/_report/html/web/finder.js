// The timeline's search box, with its buttons and its count of matches.

import { chosenBox } from "./boxes.js";
import { Chart } from "./chart.js";
import { button, fill, make, searchBox } from "./dom.js";
import { counted, number } from "./formatting.js";
import { matcher } from "./matching.js";
import { chosenRow } from "./ownership.js";
import { containing, Search } from "./search.js";

export class Finder {
  /** The address's settings that the chart's search was made from. */
  #sought = "";

  /** @param {Chart} chart */
  constructor(chart) {
    this.chart = chart;
    this.status = make("span", "minor found");
    this.status.role = "status";
    this.steps = [
      button("", "Previous", () => this.step(-1), "Shift+Enter"),
      button("", "Next", () => this.step(1), "Enter"),
    ];
    this.box = searchBox("Search names, lines", (search) => {
      chart.state.address.set({ search, among: [] });
      this.refresh();
    });
    this.box.addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.step(event.shiftKey ? -1 : 1);
      if (event.key === "Escape") chart.canvas.focus();
    });
    this.elements = [this.box, ...this.steps, this.status];
  }

  /** @param {number} direction */
  step(direction) {
    const { chart } = this;
    chart.goTo(chart.search?.next(chart.picked, chart.view.from, direction) ?? null);
  }

  /** Goes to the first match or, with a selection, to the first that overlaps it. */
  goToFirst() {
    const { search, state } = this.chart;
    const from = state.span?.[0] ?? -Infinity;
    const [before, after] = [-1, 1].map((direction) => search?.next(null, from, direction) ?? null);
    const overlaps =
      before && before.lane.start[before.index] < from && before.lane.end[before.index] >= from;
    this.chart.goTo(overlaps ? before : after);
  }

  /**
   * With `among`, which a table's row gives, the text is a whole name of events of those categories.
   * If it also has "row" or "box", only the work of the chosen row or box matches.
   */
  refresh() {
    const { chart } = this;
    const { job, state } = chart;
    const [text, among] = [state.address.get("search"), state.address.list("among")];
    this.box.value = text;
    let owner = among.includes("row") ? chosenRow(state) : null;
    if (among.includes("box")) owner = chosenBox(state);
    const sought = JSON.stringify([text, among, owner?.id]);
    if (sought !== this.#sought) {
      this.#sought = sought;
      const matches = matcher(text);
      /** @param {number} kind */
      const isOfRow = (kind) =>
        among.includes(job.category(kind)) &&
        job.names(kind).includes(text) &&
        (!owner || owner.owns(kind));
      const isWanted = among.length ? isOfRow : matches && containing(job, matches);
      chart.search = isWanted && new Search(job, chart.strips.tracks, isWanted);
      chart.redraw();
    }
    const { search, picked } = chart;
    const at = picked && search?.position(picked);
    const all = search ? counted(search.count, "match", "matches") : "";
    const found = at ? `${number(at.place)} of ${number(at.size)}` : all;
    fill(this.status, [found, ...(owner ? [" in ", owner.name[0]] : [])]);
    for (const each of this.steps) each.hidden = !search?.count;
  }
}
