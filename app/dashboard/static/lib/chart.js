// Charts over time, drawn by Chart.js.

import { h, keep } from "./dom.js";
import { clock, value } from "./format.js";
import { colour } from "./theme.js";

export const SERIES = ["accent", "series-2", "series-3", "series-4", "series-5", "series-6"];
const FEW_POINTS = 60;
const TICK_PX = 90;
const DAY_S = 86400;
const TICK_STEPS_S = [1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 10800, 21600, 43200, DAY_S];

/** Ticks at round times on the viewer's clock. */
function roundTicks(axis) {
  const least = ((axis.max - axis.min) / 1000) * (TICK_PX / Math.max(TICK_PX, axis.chart.width));
  const step = 1000 * (TICK_STEPS_S.find((seconds) => seconds >= least) ?? Math.ceil(least / DAY_S) * DAY_S);
  const zone = new Date(axis.min).getTimezoneOffset() * 60000;
  axis.ticks = [];
  for (let value = Math.ceil((axis.min - zone) / step) * step + zone; value <= axis.max; value += step) {
    axis.ticks.push({ value, step });
  }
}

function tickText(time, index, ticks) {
  const moment = new Date(time);
  const text = moment.toTimeString().slice(0, ticks[index].step < 60000 ? 8 : 5);
  const isDay = text === "00:00" || ticks[index].step >= DAY_S * 1000;
  return isDay ? moment.toLocaleDateString(undefined, { day: "numeric", month: "short" }) : text;
}

// Shades the time that an alert was open, and draws a labelled line at each of its moments.
const moments = {
  id: "moments",
  beforeDatasetsDraw({ ctx, chartArea: area, scales: { x } }, _, { marks = [], band }) {
    const within = (time) => Math.min(area.right, Math.max(area.left, x.getPixelForValue(time)));
    ctx.save();
    if (band) {
      ctx.fillStyle = colour(band.tone, 0.08);
      ctx.fillRect(within(band.from), area.top, within(band.to) - within(band.from), area.height);
    }
    ctx.font = `600 11px ${Chart.defaults.font.family}`;
    let taken = -Infinity;
    for (const { time, label, tone } of marks.filter((m) => m.time >= x.min && m.time <= x.max)) {
      const [left, width] = [within(time), ctx.measureText(label).width];
      ctx.fillStyle = colour(tone);
      ctx.fillRect(left - 0.5, area.top - 2, 1.5, area.height + 2);
      const start = Math.max(taken + 8, area.left, Math.min(left - width / 2, area.right - width));
      ctx.fillText(label, start, area.top - 7);
      taken = start + width;
    }
    ctx.restore();
  },
};

const isOnOff = (values) => values.every((y) => y === 0 || y === 1 || y === null);

function dataset({ label, points, tone, limit, bars, edge }, alone) {
  const line = colour(tone);
  const common = { label, data: points.map(([x, y]) => ({ x, y })), borderColor: line, backgroundColor: line };
  if (bars) return { ...common, type: "bar", borderRadius: 2, categoryPercentage: 1, barPercentage: 0.72 };
  // The space is shaded between a band's high edge and its low one, which comes just before it.
  if (edge) {
    const shade = { borderColor: colour(tone, 0.5), backgroundColor: colour(tone, 0.12), fill: edge === "high" && "-1" };
    return { ...common, ...shade, borderWidth: 1, pointRadius: 0, stepped: true };
  }
  if (limit) return { ...common, borderWidth: 1.5, borderDash: [6, 4], pointRadius: 0, stepped: true };
  return {
    ...common, stepped: isOnOff(points.map(([, y]) => y)), clip: 4, borderWidth: 1.75, borderJoinStyle: "round", pointBackgroundColor: line,
    pointRadius: points.length < FEW_POINTS ? 2 : 0,
    fill: alone && "start", backgroundColor: colour(tone, 0.07),
  };
}

/** Room above and below the values, unless that would take the axis under zero. */
function grace(values) {
  const [low, high] = values.reduce(([a, b], y) => [Math.min(a, y), Math.max(b, y)], [Infinity, -Infinity]);
  return low > (high - low) * 0.04 ? "4%" : 0;
}

function options({ series, from, to, marks, band }) {
  const stacked = series.some((one) => one.bars);
  const ticks = { color: colour("muted"), maxRotation: 0, padding: 6 };
  const ends = series.flatMap(({ points }) => (points.length ? [points[0][0], points.at(-1)[0]] : []));
  const [first, last] = [from ?? Math.min(...ends), to ?? Math.max(...ends)];
  const room = stacked || first === last ? 30000 : 0;
  const [min, max] = [first - room, last + room];
  const values = series.flatMap(({ points }) => points.map(([, y]) => y)).filter((y) => y !== null);
  const integral = values.every(Number.isInteger);
  const range = isOnOff(values) ? { min: 0, max: 1 } : stacked ? { min: 0 } : { grace: grace(values) };
  const grid = { color: colour("grid"), drawTicks: false };
  return {
    animation: false, maintainAspectRatio: false, parsing: false,
    layout: { padding: { top: marks?.length ? 22 : 4 } },
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: {
      x: {
        type: "linear", bounds: "data", min, max, stacked, offset: false,
        afterBuildTicks: roundTicks, ticks: { ...ticks, callback: tickText },
        grid: { ...grid, display: !stacked, offset: false }, border: { color: colour("line") },
      },
      y: {
        stacked, ...range, grid, border: { display: false },
        ticks: { ...ticks, maxTicksLimit: stacked ? 3 : 6, precision: integral ? 0 : undefined },
      },
    },
    plugins: {
      moments: { marks, band },
      legend: {
        display: series.length > 1 && !stacked, position: "bottom", align: "start",
        labels: { color: colour("muted"), boxWidth: 16, boxHeight: 0 },
      },
      tooltip: {
        backgroundColor: colour("text", 0.94), titleColor: colour("surface"), bodyColor: colour("surface"),
        padding: 10, boxPadding: 4, usePointStyle: true,
        callbacks: {
          title: ([item]) => clock(item.parsed.x),
          label: (item) => `${item.dataset.label}: ${value(item.parsed.y)}`,
        },
      },
    },
  };
}

/** The charts of one page, each kept under a name from one update to the next. */
export class Charts {
  #charts = new Map();

  /** `plot` is { series: [{ label, points: [[ms, value]], tone }], from?, to?, marks?, band? }. */
  view(name, plot, size = "") {
    if (!this.#charts.has(name)) {
      const canvas = h("canvas", { role: "img", "aria-label": `Chart of ${name}` });
      this.#charts.set(name, { canvas, box: h("div", { class: `chart ${size}` }, canvas) });
    }
    const held = this.#charts.get(name);
    queueMicrotask(() => held.box.isConnected && draw(held, plot)); // By then it is on the page.
    return keep(held.box);
  }

  close() {
    for (const { chart } of this.#charts.values()) chart?.destroy();
  }
}

function draw(held, plot) {
  const look = JSON.stringify([plot, colour("text")]);
  if (look === held.look) return;
  held.look = look;
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Chart.defaults.font.size = 11;
  held.chart ??= new Chart(held.canvas, { type: "line", plugins: [moments], options: options(plot) });
  const alone = plot.series.filter((one) => !one.limit || one.edge).length === 1;
  held.chart.data.datasets = plot.series.map((one) => dataset(one, alone));
  held.chart.options = options(plot);
  held.chart.update();
}

/** [time, value] pairs, with true and false as 1 and 0. */
export function pointsOf(items, timeOf, valueOf) {
  const number = (found) => (["number", "boolean"].includes(typeof found) ? Number(found) : null);
  return items.map((item) => [Date.parse(timeOf(item)), number(valueOf(item))]);
}

export const hasValues = (points) => points.some(([, y]) => y !== null);
