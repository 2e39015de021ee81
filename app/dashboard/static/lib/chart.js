// Charts over time, drawn by Chart.js.

import { axes, isOnOff } from "./chart-axes.js";
import { DASHES, marksOf } from "./chart-marks.js";
import { zoomByDragging } from "./chart-zoom.js";
import { h, keep } from "./dom.js";
import { cut } from "./format.js";
import { describe } from "./period.js";
import { broken } from "./series.js";
import { colour } from "./theme.js";
import { clock } from "./time.js";

export const SERIES = ["accent", "series-2", "series-3", "series-4", "series-5", "series-6"];
const FEW_POINTS = 60;
const LONGEST_LABEL = 60;

function dataset({ label, points, tone, limit, bars, edge, gaps: ownGaps }, gaps, alone) {
  const line = colour(tone);
  const heights = points.map(([, y]) => y);
  const data = broken(points, ownGaps ?? gaps).map(([x, y, text]) => ({ x, y, text }));
  const common = { label: cut(label, LONGEST_LABEL), data, borderColor: line, backgroundColor: line };
  if (bars) return { ...common, type: "bar", borderRadius: 2, categoryPercentage: 1, barPercentage: 0.78, maxBarThickness: 40 };
  // The space is shaded between a band's high edge and its low one, which comes just before it.
  if (edge) {
    const shade = { borderColor: colour(tone, 0.5), backgroundColor: colour(tone, 0.12), fill: edge === "high" && "-1" };
    return { ...common, ...shade, borderWidth: 1, pointRadius: 0, stepped: true };
  }
  // No line can show a point that has no neighbour.
  const isLone = (n) => (data[n - 1]?.y ?? null) === null && (data[n + 1]?.y ?? null) === null;
  const pointRadius = data.map((_, n) => (isLone(n) ? (limit ? 7 : 3) : !limit && points.length < FEW_POINTS ? 2 : 0));
  if (limit) {
    const isSteady = new Set(heights).size === 1 && heights[0] !== null;
    const steady = isSteady && { level: heights[0], showLine: false, pointRadius: 0 };
    return { ...common, borderWidth: 1.5, borderDash: DASHES, pointRadius, pointStyle: "line", stepped: true, ...steady };
  }
  return {
    ...common, stepped: isOnOff(heights), clip: 4, borderWidth: 1.75, borderJoinStyle: "round",
    pointBackgroundColor: line, pointRadius, fill: alone && "start", backgroundColor: colour(tone, 0.07),
  };
}

function options(plot) {
  const stacked = plot.series.find((one) => one.bars)?.bars;
  const title = (time) => (stacked
    ? describe({ from: time - stacked / 2, to: time + stacked / 2 })
    : clock(time, { date: true, milliseconds: time % 1000 > 0 }));
  return {
    animation: false, maintainAspectRatio: false, parsing: false,
    layout: { padding: { top: plot.marks?.length ? 22 : 4, right: 6 } },
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: axes(plot),
    plugins: {
      legend: {
        display: plot.series.length > 1 && !stacked, position: "bottom", align: "start",
        labels: { color: colour("muted"), boxWidth: 16, boxHeight: 0 },
      },
      tooltip: {
        backgroundColor: colour("text", 0.94), titleColor: colour("surface"), bodyColor: colour("surface"),
        padding: 10, boxPadding: 4, usePointStyle: true,
        filter: (item) => item.raw.y !== null,
        callbacks: {
          title: ([item]) => (item ? title(item.raw.x) : ""),
          label: (item) => `${item.dataset.label}: ${item.raw.text ?? item.raw.y}`,
        },
      },
    },
  };
}

/** The charts of one page, each kept under a name from one update to the next. */
export class Charts {
  #charts = new Map();

  /** `plot` is { series: [{ label, points, tone }], from, to, gaps?, marks?, bands? }. A series' `bars` is their width in ms. */
  view(name, plot, size = "") {
    if (!this.#charts.has(name)) {
      const canvas = h("canvas", { role: "img", "aria-label": `Chart of ${name}` });
      this.#charts.set(name, { canvas, box: h("div", {}, canvas) });
    }
    const held = this.#charts.get(name);
    held.box.className = `chart ${size}`;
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
  Object.assign(held, { look, plot });
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  Chart.defaults.font.size = 11;
  if (!held.chart) {
    held.chart = new Chart(held.canvas, { type: "line", plugins: [marksOf(() => held.plot)], options: options(plot) });
    zoomByDragging(held.box, held.chart);
  }
  const { chart } = held;
  const hidden = chart.data.datasets.filter((_, n) => !chart.isDatasetVisible(n)).map(({ label }) => label);
  const alone = plot.series.filter((one) => !one.limit || one.edge).length === 1;
  chart.data.datasets = plot.series.map((one) => dataset(one, plot.gaps, alone))
    .map((one) => ({ ...one, hidden: hidden.includes(one.label) }));
  chart.options = options(plot);
  chart.update();
}
