// Dragging across a chart shows that stretch of time.

import { h } from "./dom.js";
import { show } from "./period.js";

const LEAST_PX = 8;

export function zoomByDragging(box, chart) {
  const stretch = box.appendChild(h("div", { class: "stretch", hidden: true }));
  const place = ({ clientX }) => {
    const { left, right } = chart.chartArea;
    return Math.min(right, Math.max(left, clientX - box.getBoundingClientRect().left));
  };
  let start = null;
  const ends = (event) => [start, place(event)].sort((a, b) => a - b);
  const stop = () => {
    start = null;
    stretch.hidden = true;
  };
  chart.canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || event.offsetY > chart.chartArea.bottom) return;
    start = place(event);
    chart.canvas.setPointerCapture(event.pointerId);
  });
  chart.canvas.addEventListener("pointermove", (event) => {
    if (start === null) return;
    const [[left, right], { top, height }] = [ends(event), chart.chartArea];
    Object.assign(stretch.style, { left: `${left}px`, width: `${right - left}px`, top: `${top}px`, height: `${height}px` });
    stretch.hidden = right - left < LEAST_PX;
  });
  chart.canvas.addEventListener("pointerup", (event) => {
    if (start === null) return;
    const [left, right] = ends(event);
    stop();
    if (right - left >= LEAST_PX) show(...[left, right].map((pixel) => chart.scales.x.getValueForPixel(pixel)));
  });
  chart.canvas.addEventListener("pointercancel", stop);
}
