// A chart's axes: time on the viewer's clock, and values with room around them.

import { colour } from "./theme.js";
import { DAY, HOUR, MINUTE, SECOND } from "./time.js";

const TICK_PX = 84;
const STEPS = [
  100, 250, ...[1, 5, 15, 30].map((n) => n * SECOND), ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
];
const AXIS_PX = 48; // So that the charts of a page are in line.

/** Ticks at round times. Each day begins anew, since it may have 23 or 25 hours. */
function roundTicks(axis) {
  const least = (axis.max - axis.min) * (TICK_PX / Math.max(2 * TICK_PX, axis.chart.width));
  const step = STEPS.find((size) => size >= least) ?? Math.ceil(least / DAY) * DAY;
  const moment = new Date(axis.min);
  const since = moment - new Date(axis.min).setHours(0, 0, 0, 0);
  if (step >= HOUR) moment.setHours(0, 0, 0, 0);
  else moment.setTime(axis.min - (since % step));
  axis.ticks = [];
  while (moment <= axis.max) {
    if (moment >= axis.min) axis.ticks.push({ value: moment.getTime(), step });
    if (step >= HOUR) moment.setHours(moment.getHours() + step / HOUR);
    else moment.setTime(moment.getTime() + step);
  }
}

function tickText(time, index, ticks) {
  const [moment, { step }] = [new Date(time), ticks[index]];
  const text = moment.toTimeString().slice(0, step < MINUTE ? 8 : 5);
  if (step < SECOND) return `${text}.${String(moment.getMilliseconds()).padStart(3, "0")}`;
  const isDay = text === "00:00" || step >= DAY;
  return isDay ? moment.toLocaleDateString(undefined, { day: "numeric", month: "short" }) : text;
}

export const isOnOff = (values) => values.every((y) => y === 0 || y === 1 || y === null);

/** Room above and below the values, unless that would take the axis under zero. */
function grace(values) {
  const [low, high] = values.reduce(([a, b], y) => [Math.min(a, y), Math.max(b, y)], [Infinity, -Infinity]);
  return low < 0 || low > (high - low) * 0.04 ? "4%" : 0;
}

export function axes({ series, from, to }) {
  const stacked = series.some((one) => one.bars);
  const values = series.flatMap(({ points }) => points.map(([, y]) => y)).filter((y) => y !== null);
  const range = stacked ? { min: 0, suggestedMax: 1 } : isOnOff(values) ? { min: 0, max: 1 } : { grace: grace(values) };
  const ticks = { color: colour("muted"), maxRotation: 0, padding: 6 };
  const grid = { color: colour("grid"), drawTicks: false };
  return {
    x: {
      type: "linear", min: from, max: to, stacked, offset: false,
      afterBuildTicks: roundTicks, ticks: { ...ticks, callback: tickText },
      grid: { ...grid, display: !stacked, offset: false }, border: { color: colour("line") },
    },
    y: {
      stacked, ...range, grid, border: { display: false },
      afterFit: (axis) => { axis.width = Math.max(axis.width, stacked ? 0 : AXIS_PX); },
      ticks: { ...ticks, maxTicksLimit: stacked ? 3 : 6, precision: values.every(Number.isInteger) ? 0 : undefined },
    },
  };
}
