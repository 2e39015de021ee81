// What is drawn on a chart besides its series: an incident's moments, gaps, steady limits and the pointer's line.

import { colour } from "./theme.js";
import { duration } from "./time.js";

export const DASHES = [6, 4];

function painter({ ctx, chartArea: area, scales: { x } }) {
  const place = (time) => Math.min(area.right, Math.max(area.left, x.getPixelForValue(time)));
  const shade = ({ from, to }, fill) => {
    ctx.fillStyle = fill;
    ctx.fillRect(place(from), area.top, place(to) - place(from), area.height);
  };
  return { ctx, area, x, place, shade };
}

function drawGaps(chart, gaps) {
  const { ctx, area, place, shade } = painter(chart);
  const [fill, ink] = [colour("muted", 0.07), colour("muted")];
  for (const gap of gaps) {
    shade(gap, fill);
    const text = `no data for ${duration(gap.to - gap.from)}`;
    const room = place(gap.to) - place(gap.from) - ctx.measureText(text).width;
    ctx.fillStyle = ink;
    if (room > 12) ctx.fillText(text, place(gap.from) + room / 2, area.top + 14);
  }
}

function drawMoments(chart, marks) {
  const { ctx, area, x, place } = painter(chart);
  let taken = -Infinity;
  for (const { time, label, tone } of marks.filter((mark) => mark.time >= x.min && mark.time <= x.max)) {
    const [left, width] = [place(time), ctx.measureText(label).width];
    ctx.fillStyle = colour(tone);
    ctx.fillRect(left - 0.5, area.top - 2, 1.5, area.height + 2);
    const start = Math.max(taken + 8, area.left, Math.min(left - width / 2, area.right - width));
    if (start + width <= chart.width) ctx.fillText(label, start, area.top - 7);
    taken = start + width;
  }
}

/** A limit that never changes goes right across, however few the readings. */
function drawLevels({ ctx, chartArea: area, scales: { y }, data }, isShown) {
  ctx.setLineDash(DASHES);
  ctx.lineWidth = 1.5;
  data.datasets.forEach(({ level, borderColor }, n) => {
    if (level === undefined || !isShown(n)) return;
    ctx.strokeStyle = borderColor;
    ctx.stroke(new Path2D(`M${area.left} ${y.getPixelForValue(level)}H${area.right}`));
  });
}

/** A plugin for Chart.js. `plot()` gives what the chart now shows. */
export const marksOf = (plot) => ({
  id: "marks",
  beforeDatasetsDraw(chart) {
    const { marks = [], bands = [], gaps = [] } = plot();
    const { ctx, shade } = painter(chart);
    ctx.save();
    ctx.font = `11px ${Chart.defaults.font.family}`;
    for (const band of bands) shade(band, colour(band.tone, 0.09));
    drawGaps(chart, gaps);
    ctx.font = `600 ${ctx.font}`;
    drawMoments(chart, marks);
    drawLevels(chart, (n) => chart.isDatasetVisible(n));
    ctx.restore();
  },
  afterDatasetsDraw({ ctx, chartArea: area, tooltip }) {
    const [pointed] = tooltip?.getActiveElements() ?? [];
    if (!pointed) return;
    ctx.fillStyle = colour("muted", 0.5);
    ctx.fillRect(pointed.element.x - 0.5, area.top, 1, area.height);
  },
});
