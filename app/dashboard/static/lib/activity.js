// How many alerts were raised, over time.

import { get } from "./api.js";
import { sum } from "./format.js";
import { card, tone } from "./parts.js";
import { DAY, duration, HOUR, MINUTE } from "./time.js";

const MOST_BARS = 72;
const STEPS = [...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE), ...[1, 3, 6, 12].map((n) => n * HOUR)];

export async function loadActivity({ from, to, query }, filters) {
  const least = (to - from) / MOST_BARS;
  const step = STEPS.find((size) => size >= least) ?? Math.ceil(least / DAY) * DAY;
  const { items } = await get(["activity"], { ...filters, ...query, step_ms: step });
  return { items, step, from: Math.floor(from / step) * step, to: Math.ceil(to / step) * step };
}

export function activityCard(charts, { items, step, from, to }, size) {
  const series = ["critical", "warning", "info"].map((kind) => ({
    label: kind, tone: kind, bars: step,
    points: items.map(({ time, raised }) =>
      [Date.parse(time) + step / 2, sum(Object.entries(raised), ([severity, n]) => (tone(severity) === kind ? n : 0))]),
  }));
  return card("Raised", charts.view("alerts raised", { series, from, to }, size), { note: `in each ${duration(step)}` });
}
