// Tables that sort and filter, of the whole recording or of the selected span.

import { choice, empty, fill, make, searchBox } from "./dom.js";
import { number } from "./formatting.js";
import { Grid } from "./grid.js";
import { matcher } from "./matching.js";
import { OwnedList } from "./owned.js";
import { chosenRow } from "./ownership.js";
import { shownName } from "./rows.js";
import { MEMORY_TABLES } from "./shapes.js";
import { State } from "./state.js";

/** The first of these that has rows is shown first. */
const OPENERS = ["kernels", "copies", "ranges", "api", "samples"];

/** @param {State} state @param {string} table */
function remarks(state, table) {
  const { span, measures, job } = state;
  const flags = state.flags();
  if (span && job.isCoarse) {
    const how = flags ? `\`pynvmlx report ${flags}\` gives` : "`--start` and `--end` give";
    return `These are of the whole recording, because the timeline is downsampled. ${how} the span's.`;
  }
  if (span && !measures.tables[table]) return "This table is of the whole recording.";
  if (span && table === "devices") return "Busy time is cut to the selected span.";
  if (span && table === "samples")
    return "A counter's reading is of the interval before its time, and counts if that overlaps the selected span.";
  if (span) {
    const same = flags ? `, as with \`pynvmlx report ${flags}\`` : "";
    return `What overlaps the selected span counts whole, but sampled wall time is cut to it${same}.`;
  }
  const missing = job.data.sizes[table] - measures.tables[table].length;
  return missing > 0
    ? `The page leaves out the last ${number(missing)} rows; \`--csv\` has them.`
    : "";
}

/** @param {State} state @returns {View} */
export function tablesView(state) {
  const { address, shapes, whole } = state;
  const names = Object.keys(shapes).filter(
    (name) => !MEMORY_TABLES.includes(name) && (shapes[name].none || whole.tables[name]?.length),
  );
  const opener = OPENERS.find((name) => whole.tables[name].length) ?? OPENERS[0];
  const element = make("section", "tables");
  /** The key of the row whose kernels are shown in the table's place. */
  let opened = "";

  /** @param {string} table */
  const showRows = (table) => {
    const [shape, matches] = [shapes[table], matcher(box.value)];
    const measures = state.measures.tables[table] ? state.measures : whole;
    const every = measures.tables[table];
    const kept = every.filter(
      (row) => matches?.(shownName(shape, row), shape.whole?.(row)) ?? true,
    );
    if (!kept.length) {
      const why = every.length ? "No row has that text." : "No row lies in the selected span.";
      fill(grid.element, [empty(whole.tables[table].length ? why : shape.none)]);
      return;
    }
    const size = (measures === whole && state.job.data.sizes[table]) || every.length;
    const remark = [shape.remark, remarks(state, table)].filter(Boolean).join(" ");
    grid.show({ ...shape, remark }, measures, every, kept, size);
  };

  const refresh = () => {
    const table = names.find((name) => name === address.get("table")) ?? opener;
    tabs.press(table);
    box.value = address.get("filter");
    const [owner, before] = [chosenRow(state), opened];
    opened = owner ? address.get("of") : "";
    const focused = /** @type {HTMLElement | null} */ (document.activeElement);
    const movesFocus = opened !== before && (element.contains(focused) || !focused?.offsetParent);
    if (opened !== before) fill(element, owner ? [list.element] : [bar, grid.element]);
    if (owner) list.show(owner, shapes[table].title);
    else showRows(table);
    if (!movesFocus) return;
    const buttons = [...element.querySelectorAll("button")];
    (owner ? list.back : buttons.find(({ value }) => value === before))?.focus();
  };

  const grid = new Grid(state, "", refresh);
  const list = new OwnedList(state, "row", refresh, () => state.go(address.view, { of: "" }));
  const tabs = choice(
    names.map((name) => [name, shapes[name].title]),
    (table) => grid.restart({ table, sort: "", of: "" }),
  );
  const box = searchBox("Filter rows", (filter) => grid.restart({ filter }));
  const bar = make("div", "bar", tabs.element, box);
  return { element: fill(element, [bar, grid.element]), refresh };
}
