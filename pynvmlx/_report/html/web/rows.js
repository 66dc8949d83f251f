// A table's rows: the text that they are filtered and sorted by, and their elements.

import { button, copyButton, make, meter, named, titled } from "./dom.js";
import { counted, isKnown, number } from "./formatting.js";
import { keyOf } from "./ownership.js";
import { State } from "./state.js";
import { totalOf } from "./totals.js";

/** @type {WeakMap<Row, string>} */
const shownNames = new WeakMap();

/** The text in a row's last column. @param {TableShape} shape @param {Row} row */
export function shownName(shape, row) {
  const format = () =>
    shape
      .name(row)
      .filter(Boolean)
      .map((part) => (typeof part === "string" ? part : part.textContent));
  const text = shownNames.get(row) ?? format().join(" ");
  shownNames.set(row, text);
  return text;
}

/** Unknown values come last in both directions. @param {TableShape} shape @param {Row[]} rows @param {string} key @param {number} sign */
export function sorted(shape, rows, key, sign) {
  if (key === "name") {
    const { compare } = new Intl.Collator("en", { numeric: true });
    return [...rows].sort((a, b) => sign * compare(shownName(shape, a), shownName(shape, b)));
  }
  const known = rows.filter((row) => isKnown(row[key])).sort((a, b) => sign * (a[key] - b[key]));
  return [...known, ...rows.filter((row) => !isKnown(row[key]))];
}

/** It leads to the work that a row launched, if it did. @param {State} state @param {string} view @param {Settings} settings that show its table @param {Row} row */
export function kernelsButton(state, view, settings, row) {
  const of = String(keyOf(row));
  const open = () => state.go(view, { ...settings, of });
  const made = button("plain", "Kernels", open, "List the work that it launched");
  made.value = of;
  return (row.launches ?? row.count) > 0 && made;
}

/** @param {State} state @param {TableShape} shape @param {Column[]} columns @param {Row} row */
export function line(state, shape, columns, row) {
  const cells = columns.map(({ key, format }) => {
    const isShare = key === "share" || key === "busy_percent";
    const text = make("span", "", format(row[key] ?? null, row));
    return make("td", isShare ? "share" : "", isShare && meter(row[key] / 100), text);
  });
  const [{ counts }, shown, whole] = [shape, shownName(shape, row), shape.whole?.(row)];
  const seek = () =>
    state.go("timeline", { search: shown, among: counts ?? [], event: "" }, "match");
  const find = counts && button("plain", "Find", seek, "Find in the timeline");
  const kernels = shape.ownership && kernelsButton(state, state.address.view, {}, row);
  const name = named(shape.name(row), kernels, whole && copyButton(whole), find);
  return make("tr", "", ...cells, titled(make("td", "name", name), shown));
}

/** @param {Measures} measures @param {TableShape} shape @param {Column[]} columns @param {Row[]} rows @param {number} size of the table */
export function totalLine(measures, shape, columns, rows, size) {
  const total = totalOf(measures, shape, rows);
  const cells = columns.map(({ key, format }) =>
    make("td", "", key in total && format(total[key], total)),
  );
  const part = rows.length < size ? `${number(rows.length)} of ` : "";
  return make("tr", "", ...cells, make("td", "name", `Total of ${part}${counted(size, "row")}`));
}
