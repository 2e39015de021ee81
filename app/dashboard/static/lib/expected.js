// The band that an `unusual` rule expected, as series for a chart.

import { pointsOf } from "./chart.js";

/** `band` is the explanation's. Without one, the band at the firing is drawn from `from` to `to`. */
export function expectedSeries(alert, band, from, to) {
  const fired = alert.history.find(({ state }) => state === "firing")?.values;
  if (!band && typeof fired?.low !== "number") return [];
  const line = (name) => (band
    ? pointsOf(band.points, (point) => point.time, (point) => point[name]).filter(([time]) => from <= time && time <= to)
    : [[from, fired[name]], [to, fired[name]]]);
  const when = band ? "" : " when it fired";
  return [
    ...(band && band.measure !== "reading" ? [{ label: band.measure, points: line("value"), tone: "series-2" }] : []),
    { label: `expected${when}`, points: line("expected"), tone: "good", limit: true },
    { label: "low", points: line("low"), tone: "good", limit: true, edge: "low" },
    { label: "high", points: line("high"), tone: "good", limit: true, edge: "high" },
  ];
}
