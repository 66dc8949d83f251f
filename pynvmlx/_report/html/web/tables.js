// Tables that sort and filter, of the whole recording or of the selected span.

import { button, choice, empty, fill, make, prose, searchBox } from "./dom.js";
import { fit, keepFitted } from "./fitting.js";
import { MISSING, number } from "./formatting.js";
import { matcher } from "./matching.js";
import { line, shownName, sorted, totalLine } from "./rows.js";
import { shapes } from "./shapes.js";
import { State } from "./state.js";

const FIRST_ROWS = 200;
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
    return `What overlaps the selected span counts whole, but wall time is cut to it${same}.`;
  }
  const missing = job.data.sizes[table] - measures.tables[table].length;
  return missing > 0
    ? `The page leaves out the last ${number(missing)} rows; \`--csv\` has them.`
    : "";
}

/** @param {State} state @returns {View} */
export function tablesView(state) {
  const all = shapes(state.job);
  const names = Object.keys(all).filter(
    (name) => all[name].none || state.whole.tables[name]?.length,
  );
  const { address } = state;
  const opener = OPENERS.find((name) => state.whole.tables[name].length) ?? OPENERS[0];
  const body = make("div", "rows");
  body.tabIndex = 0;
  keepFitted(body);

  /** Applies settings that change the rows or their order. @param {Settings} changes */
  const restart = (changes) => {
    address.set({ ...changes, rows: "" });
    refresh();
    body.scrollTop = 0;
  };

  /** `sort` is a column's key, with a minus for descending. @param {{heading: string, key: string, about?: string}} column */
  const heading = ({ heading: text, key, about }) => {
    const [first, second] = key === "name" ? [key, `-${key}`] : [`-${key}`, key];
    const order = address.get("sort");
    const sort = () => {
      restart({ sort: order === first ? second : first });
      /** @type {HTMLElement | null} */ (body.querySelector("[aria-sort] button"))?.focus();
    };
    const cell = make("th", key === "name" ? "name" : "", button("plain", text, sort, about));
    if ([first, second].includes(order)) cell.ariaSort = order === key ? "ascending" : "descending";
    return cell;
  };

  const refresh = () => {
    const table = names.find((name) => name === address.get("table")) ?? opener;
    tabs.press(table);
    box.value = address.get("filter");
    const [shape, matches, order] = [all[table], matcher(box.value), address.get("sort")];
    const every = state.measures.tables[table] ?? state.whole.tables[table];
    const kept = every.filter(
      (row) => matches?.(shownName(shape, row), shape.whole?.(row)) ?? true,
    );
    if (!kept.length) {
      const why = every.length ? "No row has that text." : "No row lies in the selected span.";
      fill(body, [empty(state.whole.tables[table].length ? why : shape.none)]);
      return;
    }
    const rows = order
      ? sorted(shape, kept, order.replace("-", ""), order[0] === "-" ? -1 : 1)
      : kept;
    const columns = shape.columns.filter(({ key, format, is_optional }) =>
      every.some((row) => (is_optional ? row[key] > 0 : format(row[key] ?? null, row) !== MISSING)),
    );
    const limit = Math.max(address.numbers("rows", 1)?.[0] ?? 0, FIRST_ROWS);
    const head = make("tr", "", ...[...columns, { heading: "Name", key: "name" }].map(heading));
    const lines = rows.slice(0, limit).map((row) => line(state, shape, columns, row));
    const size =
      (every === state.whole.tables[table] && state.job.data.sizes[table]) || every.length;
    const foot = make("tfoot", "", totalLine(state, shape, columns, rows, size));
    const more = () => {
      address.set({ rows: String(4 * limit) });
      refresh();
    };
    const remark = [shape.remark, remarks(state, table)].filter(Boolean).join(" ");
    fill(body, [
      make("table", "", make("thead", "", head), fill(make("tbody", ""), lines), foot),
      rows.length > limit && button("more", `Show more of the ${number(rows.length)} rows`, more),
      remark && make("p", "remark", ...prose(remark)),
    ]);
    fit(body);
  };

  const tabs = choice(
    names.map((name) => [name, all[name].title]),
    (table) => restart({ table, sort: "" }),
  );
  const box = searchBox("Filter rows", (filter) => restart({ filter }));
  const bar = make("div", "bar", tabs.element, box);
  return { element: make("section", "tables", bar, body), refresh };
}
