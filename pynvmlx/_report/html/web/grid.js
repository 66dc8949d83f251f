// A table that sorts, shows more rows on request, and fits its room.

import { button, fill, make, prose } from "./dom.js";
import { fit, keepFitted } from "./fitting.js";
import { MISSING, number } from "./formatting.js";
import { line, sorted, totalLine } from "./rows.js";
import { State } from "./state.js";

const FIRST_ROWS = 200;

export class Grid {
  /**
   * @param {State} state
   * @param {string} prefix of its settings `sort` and `rows` in the address
   * @param {() => void} refresh calls `show` again
   */
  constructor(state, prefix, refresh) {
    this.state = state;
    this.refresh = refresh;
    this.sortKey = `${prefix}sort`;
    this.rowsKey = `${prefix}rows`;
    this.element = make("div", "rows");
    this.element.tabIndex = 0;
    keepFitted(this.element);
  }

  /** Applies settings that change the rows or their order. @param {Settings} changes */
  restart(changes) {
    this.state.address.set({ ...changes, [this.rowsKey]: "" });
    this.refresh();
    this.element.scrollTop = 0;
  }

  /** The order is a column's key, with a minus for descending. @param {{heading: string, key: string, about?: string}} column */
  #heading({ heading: text, key, about }) {
    const [first, second] = key === "name" ? [key, `-${key}`] : [`-${key}`, key];
    const order = this.state.address.get(this.sortKey);
    const sort = () => {
      this.restart({ [this.sortKey]: order === first ? second : first });
      /** @type {HTMLElement | null} */ (this.element.querySelector("[aria-sort] button"))?.focus();
    };
    const cell = make("th", key === "name" ? "name" : "", button("plain", text, sort, about));
    if ([first, second].includes(order)) cell.ariaSort = order === key ? "ascending" : "descending";
    return cell;
  }

  /**
   * @param {TableShape} shape
   * @param {Measures} measures that the rows are of
   * @param {Row[]} every
   * @param {Row[]} [kept] by the filter
   * @param {number} [size] with the rows that the page leaves out
   */
  show(shape, measures, every, kept = every, size = every.length) {
    const { state } = this;
    const order = state.address.get(this.sortKey);
    const rows = order
      ? sorted(shape, kept, order.replace("-", ""), order[0] === "-" ? -1 : 1)
      : kept;
    const columns = shape.columns.filter(({ key, format, is_optional }) =>
      every.some((row) => (is_optional ? row[key] > 0 : format(row[key] ?? null, row) !== MISSING)),
    );
    const limit = Math.max(state.address.numbers(this.rowsKey, 1)?.[0] ?? 0, FIRST_ROWS);
    const headings = [...columns, { heading: "Name", key: "name" }].map((c) => this.#heading(c));
    const head = make("thead", "", make("tr", "", ...headings));
    const lines = rows.slice(0, limit).map((row) => line(state, shape, columns, row));
    const foot = make("tfoot", "", totalLine(measures, shape, columns, rows, size));
    const more = () => {
      state.address.set({ [this.rowsKey]: String(4 * limit) });
      this.refresh();
    };
    fill(this.element, [
      make("table", "", head, fill(make("tbody", ""), lines), foot),
      rows.length > limit && button("more", `Show more of the ${number(rows.length)} rows`, more),
      shape.remark && make("p", "remark", ...prose(shape.remark)),
    ]);
    fit(this.element);
  }
}
