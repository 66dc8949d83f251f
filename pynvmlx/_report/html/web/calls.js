// The tables of functions, lines and files, from the time of each kind of event.

import { Job } from "./job.js";

/** @param {Numbers} parents @param {Float64Array} own Each node's figure with those below it. */
function inclusive(parents, own) {
  const sums = own.slice();
  for (let node = sums.length - 1; node >= 0; node--) {
    if (parents[node] >= 0) sums[parents[node]] += sums[node];
  }
  return sums;
}

/** @param {Job} job @param {Numbers} count @param {Numbers} total @returns {Record<string, Row[]>} */
export function codeTables(job, count, total) {
  const { tree, no_calls } = job.data;
  if (no_calls) return { functions: [], lines: [], files: [] };
  const [launches, gpu, wall] = [0, 1, 2].map(() => new Float64Array(tree.parent.length));
  job.kinds.node.forEach((node, kind) => {
    if (node < 0) return;
    if (job.isWork(kind)) launches[node] += count[kind];
    (job.isWork(kind) ? gpu : wall)[node] += total[kind];
  });
  const compiling = wall.map((time, node) => time * tree.is_compiling[node]);
  const backward = gpu.map((time, node) => time * tree.is_backward[node]);
  const sums = Object.entries({
    count: launches,
    total_ns: gpu,
    backward_ns: backward,
    wall_ns: wall,
    compile_wall_ns: compiling,
  }).map(([key, own]) => /** @type {const} */ ([key, inclusive(tree.parent, own)]));
  const whole = gpu.reduce((sum, time) => sum + time, 0);

  /** @param {Grouping} grouping */
  const table = ({ rows: named, owners, is_outermost }) => {
    /** @type {Row[]} */
    const rows = named.map(([name, called, file, line, source, isInside], owner) => {
      const zeros = { count: 0, total_ns: 0, self_ns: 0, wall_ns: 0, self_wall_ns: 0 };
      const frame = { function: called, file, line, source, kind: isInside ? "inside" : "" };
      return { owner, name, ...frame, ...zeros, backward_ns: 0, compile_wall_ns: 0 };
    });
    owners.forEach((owner, node) => {
      const row = rows[owner];
      row.self_ns += gpu[node];
      row.self_wall_ns += wall[node];
      row.is_aside = tree.is_aside[node] > 0;
      if (is_outermost[node]) for (const [key, figures] of sums) row[key] += figures[node];
    });
    const used = rows.filter((row) => row.count || row.wall_ns);
    for (const row of used) {
      row.share = whole ? (100 * row.total_ns) / whole : null;
      if (!tree.has_wall_time) row.wall_ns = row.self_wall_ns = -1;
      row.compile_wall_ns ||= undefined;
    }
    return used.sort((a, b) => b.total_ns - a.total_ns || b.wall_ns - a.wall_ns);
  };
  return {
    functions: table(tree.by.function),
    lines: table(tree.by.line),
    files: table(tree.by.file),
  };
}
