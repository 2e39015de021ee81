// Records as the points of a chart. A point is [time, height, exact value], and has no height in a gap.

import { exact } from "./format.js";

/** How finely the worker thins a long period. */
export const POINTS = 500;

/** Oldest first, with true and false as 1 and 0. */
export function pointsOf(items, timeOf, valueOf) {
  return items.map((item) => {
    const found = valueOf(item);
    const isPlotted = ["number", "boolean", "bigint"].includes(typeof found);
    return [Date.parse(timeOf(item)), isPlotted ? Number(found) : null, isPlotted ? exact(found) : ""];
  }).sort(([a], [b]) => a - b);
}

export const hasValues = (points) => points.some(([, y]) => y !== null);

export const gapsOf = (answer) => (answer.gaps ?? []).map(({ from, to }) => ({ from: Date.parse(from), to: Date.parse(to) }));

/** With an empty point in each gap, at which the line breaks. */
export const broken = (points, gaps = []) =>
  [...points, ...gaps.map(({ from, to }) => [(from + to) / 2, null])].sort(([a], [b]) => a - b);
