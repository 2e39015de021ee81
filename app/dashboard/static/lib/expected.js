// The band that an `unusual` rule expected, as series for a chart.

import { hasValues, pointsOf } from "./series.js";

/** `band` is the explanation's. Without one, the band at the firing is drawn from `from` to `to`. */
export function expectedSeries([measured], alert, band, from, to) {
  const fired = alert.history.find(({ state }) => state === "firing")?.values;
  if (!band && typeof fired?.low !== "number") return [measured];
  const line = (name) => (band
    ? pointsOf(band.points, (point) => point.time, (point) => point[name]).filter(([time]) => from <= time && time <= to)
    : [[from, fired[name]], [to, fired[name]]]);
  const isOfReadings = band?.measure === "reading";
  const drawn = { tone: "good", limit: true, ...(!band && { gaps: [] }) };
  return [
    isOfReadings && !hasValues(measured.points) ? { ...measured, points: line("value") } : measured,
    ...(band && !isOfReadings ? [{ label: band.measure, points: line("value"), tone: "series-2" }] : []),
    { ...drawn, label: band ? "expected" : "expected when it fired", points: line("expected") },
    { ...drawn, label: "low", points: line("low"), edge: "low" },
    { ...drawn, label: "high", points: line("high"), edge: "high" },
  ];
}
