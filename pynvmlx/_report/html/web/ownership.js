// Which rows of a table an event counts toward. It gives a table's total, and a row's kernels.

import { Job, TABLE_OF } from "./job.js";
import { rowsAround } from "./modules.js";

/** Functions may have the same name, so the rows of code have numbers. @param {Row} row @returns {RowKey} */
export const keyOf = (row) => row.owner ?? row.name;

/** @param {Job} job @returns {Record<string, Ownership>} by table */
export function ownerships(job) {
  const { tree, timeline } = job.data;
  const { node, is_backward } = job.kinds;
  const operators = new Map(timeline.operators);

  /** @param {string} by function, line or file @returns {Ownership} */
  const ofCode = (by) => ({
    among: () => (kind) => {
      const keys = [];
      for (let at = node[kind]; at >= 0; at = tree.parent[at]) keys.push(tree.by[by].owners[at]);
      return keys;
    },
    isBackward: (kind) => tree.is_backward[node[kind]] > 0,
  });
  /** @param {Ownership["among"]} among @returns {Ownership} */
  const of = (among) => ({ among, isBackward: (kind) => is_backward[kind] > 0 });

  return {
    functions: ofCode("function"),
    lines: ofCode("line"),
    files: ofCode("file"),
    modules: of((rows) => {
      const around = rowsAround(job, rows);
      return (kind) => around(kind).map(keyOf);
    }),
    categories: of(() => (kind) => {
      const name = job.rowName(kind);
      const isKernel = TABLE_OF[job.category(kind)] === "kernels";
      return isKernel ? [job.kernelCategories.get(name) ?? name] : [];
    }),
    ranges: of((rows) => {
      const names = new Set(rows.map(keyOf));
      const rowOf = (/** @type {string} */ name) => (names.has(name) ? name : job.family(name));
      return (kind) => job.ranges(kind).map(rowOf).reverse();
    }),
    operators: of(() => (kind) => {
      const open = job.ranges(kind).reverse();
      return open.flatMap((name) => operators.get(name) ?? []);
    }),
  };
}

/** The row whose kernels the address asks for. @param {import("./state.js").State} state @returns {Owner | null} */
export function chosenRow({ address, shapes, measures, whole }) {
  const [table, wanted] = [address.get("table"), address.get("of")];
  const { ownership, name } = (Object.hasOwn(shapes, table) && shapes[table]) || {};
  if (!wanted || !ownership || !name) return null;
  const source = measures.tables[table] ? measures : whole;
  // A span may lack the row, or may merge ranges and fold layers in another way.
  for (const rows of [source.tables[table], whole.tables[table]]) {
    const row = rows.find((each) => String(keyOf(each)) === wanted);
    if (!row) continue;
    const [key, keysOf] = [keyOf(row), ownership.among(rows)];
    return {
      id: JSON.stringify([table, wanted, source.span]),
      name: name({ ...row, depth: 0 }),
      measures: source,
      owns: (kind) => keysOf(kind).includes(key),
      isSelf: (kind) => keysOf(kind)[0] === key,
      isBackward: ownership.isBackward,
    };
  }
  return null;
}
