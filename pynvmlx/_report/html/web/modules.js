// The table of modules. Which repeated layers share a row depends on their times, so each span
// decides that anew, by the rule of _analysis/views/module.py.

import { Job } from "./job.js";

export const NO_MODULE = "(no module)";
const MAX_DEVIATION = 0.25;

/** @template T, K @param {Iterable<T>} items @param {(item: T) => K} keyOf */
function grouped(items, keyOf) {
  /** @type {Map<K, T[]>} */
  const groups = new Map();
  for (const item of items)
    if (!groups.get(keyOf(item))?.push(item)) groups.set(keyOf(item), [item]);
  return groups;
}

/** @param {Float64Array} values @param {number[]} members */
const sumOf = (values, members) => members.reduce((sum, member) => sum + values[member], 0);

/** Leaves the model's class out, unless a bare number would then come first. @param {Job} job @param {string[]} path */
function nameOf(job, path) {
  const isNamed = path.length > 1 && !/^(\d+|\*)$/.test(path[1]);
  return path.slice(Number(isNamed && path[0] === job.data.modules.model)).join(".");
}

/** A module and those around it, from the innermost. @param {Job} job @param {number} kind */
export function modulesAround(job, kind) {
  const found = [];
  for (let at = job.kinds.module[kind]; at >= 0; at = job.data.modules.parent[at]) found.push(at);
  return found;
}

/** The path and the class of an event's module, or "" if it has none. @param {Job} job @param {number} kind */
export function moduleOf(job, kind) {
  const { name, type } = job.data.modules;
  const around = modulesAround(job, kind);
  const [path, own] = [nameOf(job, around.map((at) => name[at]).reverse()), type[around[0]]];
  if (path === NO_MODULE) return "";
  return own && own !== path ? `${path} (${own})` : path;
}

/** What the table shows beside a row's name, such as "4 × Linear". @param {Row} row @param {number} instances */
export function moduleHint({ name, type }, instances) {
  return [instances > 1 && `${instances} ×`, type !== name && type].filter(Boolean).join(" ");
}

/** The modules by name, where repeated layers of like times have one. @param {Job} job @param {number[]} modules @param {Float64Array} gpu */
function folded(job, modules, gpu) {
  const { name, pattern, is_repeated } = job.data.modules;
  const groups = grouped(modules, (at) => name[at]);
  const repeated = [...groups.values()].filter((members) => members.every((at) => is_repeated[at]));
  const mean = (/** @type {number[]} */ members) => sumOf(gpu, members) / members.length;
  for (const [shared, layers] of grouped(repeated, (members) => pattern[members[0]])) {
    const times = Float64Array.from(layers, mean).sort();
    const median = (times[(times.length - 1) >> 1] + times[times.length >> 1]) / 2;
    const alike = layers.filter((each) => Math.abs(mean(each) - median) <= MAX_DEVIATION * median);
    if (alike.length < 2) continue;
    for (const members of alike) groups.delete(name[members[0]]);
    groups.set(shared, alike.flat());
  }
  return [...groups].sort((a, b) => sumOf(gpu, b[1]) - sumOf(gpu, a[1]) || (a[0] < b[0] ? -1 : 1));
}

/** The rows, depth first. @param {Job} job @param {Numbers} count @param {Numbers} total */
export function moduleRows(job, count, total) {
  const { parent, name, type, is_called } = job.data.modules;
  const [launches, gpu, backward, own] = [0, 1, 2, 3].map(() => new Float64Array(parent.length));
  count.forEach((events, kind) => {
    if (job.kinds.module[kind] < 0 || !job.isWork(kind)) return;
    own[job.kinds.module[kind]] += total[kind];
    for (const at of modulesAround(job, kind)) {
      launches[at] += events;
      gpu[at] += total[kind];
      backward[at] += total[kind] * job.kinds.is_backward[kind];
    }
  });
  const used = [...parent.keys()].filter((at) => launches[at]);
  const [children, whole] = [grouped(used, (at) => parent[at]), sumOf(own, used)];
  /** @type {Row[]} */
  const rows = [];

  /** @param {string[]} above @param {number[]} parents @param {number} depth */
  const addBelow = (above, parents, depth) => {
    const modules = parents.flatMap((at) => children.get(at) ?? []);
    for (const [last, members] of folded(job, modules, gpu)) {
      const [total_ns, backward_ns] = [sumOf(gpu, members), sumOf(backward, members)];
      // A container such as a ModuleList is never called, and has no row.
      const isCalled = members.some((at) => is_called[at]);
      if (isCalled) {
        rows.push({
          name: nameOf(job, [...above, last]),
          type: [...new Set(members.map((at) => type[at]).filter(Boolean))].sort().join(", "),
          members,
          depth,
          share: whole ? (100 * total_ns) / whole : null,
          total_ns,
          self_ns: sumOf(own, members),
          forward_ns: last === NO_MODULE ? null : total_ns - backward_ns,
          backward_ns,
          count: sumOf(launches, members),
        });
      }
      addBelow([...above, last], members, depth + Number(isCalled));
    }
  };
  if (used.some((at) => name[at] !== NO_MODULE)) addBelow([], [-1], 0);
  return rows;
}

/** Finds the rows that an event counts toward, from the innermost. @param {Job} job @param {Row[]} rows @returns {(kind: number) => Row[]} */
export function rowsAround(job, rows) {
  const rowOf = new Map(
    rows.flatMap((row) => row.members.map((/** @type {number} */ at) => [at, row])),
  );
  return (kind) => modulesAround(job, kind).flatMap((at) => rowOf.get(at) ?? []);
}
