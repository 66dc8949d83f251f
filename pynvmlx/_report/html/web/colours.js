// An event's colour. All are light enough for dark text, and stand out on both backgrounds.

import { Job } from "./job.js";

export const INK = "#14181f";
export const NEUTRAL = "#d3d8e0";
const FAILURE = "#f4796b";
export const KERNELS = [
  "#6aa7f5",
  "#5cc49a",
  "#ee94b4",
  "#d9c04e",
  "#62c6dc",
  "#a4c766",
  "#cfa588",
  "#93a5c9",
];
const HOST = [
  "#a9c2e0",
  "#a8d0bc",
  "#dcc0a6",
  "#c7bbe2",
  "#d5cd9e",
  "#dfb5c2",
  "#a5ccd4",
  "#bcc3cd",
];
/** @type {Record<string, string | undefined>} */
const FIXED = {
  communication: "#b195f0",
  copy: "#f5a455",
  memset: "#f5c896",
  unfinished: FAILURE,
  allocation: "#5cc49a",
  free: "#93a5c9",
};

/** The same text has the same colour in every tab. @param {string} text */
export function hostColour(text) {
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = (Math.imul(hash, 31) + text.charCodeAt(i)) >>> 0;
  return HOST[hash % HOST.length];
}

/** The longest kernels, and ranges, differ from each other. @param {Job} job @returns {(kind: number) => string} */
export function colours(job) {
  const { kernels, ranges } = job.data.tables;
  const [ofKernel, ofRange] = [kernels, ranges].map(
    ({ name }) => new Map(name.map((n, i) => [n, i])),
  );
  return (kind) => {
    const [category, name] = [job.category(kind), job.name(kind)];
    if (job.kinds.failed[kind] > 0) return FAILURE;
    if (category === "kernel")
      return KERNELS[(ofKernel.get(name) ?? KERNELS.length - 1) % KERNELS.length];
    const place =
      category === "sample" ? undefined : (ofRange.get(name) ?? ofRange.get(job.family(name)));
    return FIXED[category] ?? (place === undefined ? hostColour(name) : HOST[place % HOST.length]);
  };
}
