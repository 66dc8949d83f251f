// The boxes of a flame graph, by the settings in the address.

import { colours, hostColour, NEUTRAL } from "./colours.js";
import { boxOf } from "./graph.js";
import { Job } from "./job.js";
import { moduleHint, NO_MODULE, rowsAround } from "./modules.js";
import { State } from "./state.js";

/** @param {State} state @returns {[string, string][]} */
export function modesOf({ whole }) {
  /** @type {[string, string][]} */
  const modes = [
    ["gpu", "GPU time by caller"],
    ["modules", "GPU time by module"],
    ["ranges", "GPU time by range"],
    ["wall", "Wall time"],
  ];
  return modes.filter(([key]) => key !== "modules" || whole.tables.modules.length);
}

/** @param {State} state @returns {FlameSettings} */
export function settingsOf(state) {
  const { job, address } = state;
  const chosen = modesOf(state).find(([key]) => key === address.get("flame"))?.[0];
  const libraries = address.get("libraries");
  return {
    mode: chosen ?? (job.data.no_calls ? "ranges" : "gpu"),
    group: address.get("group") === "function" ? "function" : "line",
    tree: job.trees.find((tree) => String(Number(tree.libraries)) === libraries) ?? job.trees[0],
  };
}

/** @param {Job} job @param {Frame} frame @param {boolean} isByLine @returns {Step} */
export function frameStep(job, frame, isByLine) {
  // Libraries' frames are grey, so that the user's code and the modules stand out.
  const isLibrary = !frame.is_user && ["python", "native"].includes(frame.kind);
  return {
    // The box above one that is inside a call names that call.
    label:
      frame.kind === "inside"
        ? frame.function
        : job.called(isByLine ? frame : { ...frame, line: frame.first_line }),
    more: frame.type || (isByLine ? frame.source : null),
    colour: isLibrary && job.trees.length > 1 ? NEUTRAL : hostColour(frame.function),
  };
}

/** @param {Job} job @param {FlameSettings} settings @returns {(kind: number) => Step[]} */
function byCaller(job, { group, tree }) {
  const isByLine = group === "line";
  const steps = new Map(tree.frames.map((frame) => [frame, frameStep(job, frame, isByLine)]));
  return (kind) =>
    job
      .path(tree.nodes[kind], tree)
      .flatMap((frame) => (isByLine || frame.kind !== "fused" ? (steps.get(frame) ?? []) : []));
}

/** A module's own kernels are below a box for their pass. @param {Job} job @param {Row[]} rows @returns {(kind: number) => Step[]} */
function byModule(job, rows) {
  const around = rowsAround(job, rows);
  const hasBackward = rows.some((row) => row.backward_ns > 0);
  return (kind) => {
    const path = around(kind).reverse();
    const steps = path.map((row, depth) => {
      const prefix = depth ? `${path[depth - 1].name}.` : "";
      const label = row.name.slice(row.name.startsWith(prefix) ? prefix.length : 0);
      const hint = moduleHint(row, row.members.length);
      return {
        label: hint ? `${label} (${hint})` : label,
        more: row.name,
        colour: hostColour(row.type || label),
      };
    });
    if (job.kinds.is_backward[kind]) return [...steps, { label: "(backward)", colour: NEUTRAL }];
    const isForward = hasBackward && path[0]?.name !== NO_MODULE;
    return isForward ? [...steps, { label: "(forward)", colour: NEUTRAL }] : steps;
  };
}

/** The boxes above an event, and which events are in a backward pass. @param {State} state @param {FlameSettings} settings */
function hierarchy({ job, measures }, settings) {
  const { mode, tree } = settings;
  const colourOf = colours(job);
  const isByCaller = mode === "gpu" || mode === "wall";
  /** @type {(kind: number) => Step[]} */
  let above = (kind) => job.ranges(kind).map((label) => ({ label, colour: hostColour(label) }));
  if (isByCaller) above = byCaller(job, settings);
  if (mode === "modules") above = byModule(job, measures.tables.modules);
  return {
    /** @param {number} kind @returns {Step[]} */
    stepsOf(kind) {
      if (!job.isWork(kind)) return above(kind);
      const own = { label: job.label(kind), more: job.name(kind), colour: colourOf(kind) };
      return [...above(kind), own];
    },
    /** @param {number} kind */
    isBackward: (kind) =>
      (isByCaller ? tree.is_backward[tree.nodes[kind]] : job.kinds.is_backward[kind]) > 0,
  };
}

/** The outermost box. @param {State} state @param {FlameSettings} settings */
export function buildBoxes(state, settings) {
  const { job, measures } = state;
  const { mode, tree } = settings;
  const { stepsOf, isBackward } = hierarchy(state, settings);
  const root = boxOf({ label: "All", colour: NEUTRAL });
  measures.count.forEach((events, kind) => {
    const node = tree.nodes[kind];
    const isWall = node >= 0 && !tree.is_aside[node] && !job.isWork(kind);
    if (!events || !(mode === "wall" ? isWall : job.isWork(kind))) return;
    const [time, share] = [measures.total[kind], Number(isBackward(kind))];
    let box = root;
    for (const step of [null, ...stepsOf(kind)]) {
      if (step) {
        const child = box.children.get(step.label) ?? boxOf(step);
        box.children.set(step.label, child);
        box = child;
      }
      box.value += time;
      box.backward += time * share;
      box.count += events;
    }
  });
  return root;
}

/** The box that fills the width, unless that is the outermost. @param {State} state @returns {Owner | null} */
export function chosenBox(state) {
  const [labels, settings] = [state.address.list("box"), settingsOf(state)];
  if (!labels.length) return null;
  const { stepsOf, isBackward } = hierarchy(state, settings);
  const { mode, group, tree } = settings;
  return {
    id: JSON.stringify([mode, group, tree.libraries, labels, state.measures.span]),
    name: labels.slice(-1),
    measures: state.measures,
    owns(kind) {
      const steps = stepsOf(kind);
      return labels.every((label, depth) => steps[depth]?.label === label);
    },
    isSelf: () => true, // The graph shows how a box's time divides.
    isBackward,
  };
}
