// One device: its last values, their past, its track and its alerts.

import { alertList } from "../lib/alert-list.js";
import { get, History, now } from "../lib/api.js";
import { Charts, hasValues, pointsOf } from "../lib/chart.js";
import { h, keep } from "../lib/dom.js";
import { ago, at, count, flatten, value } from "../lib/format.js";
import { FleetMap } from "../lib/map.js";
import { card, empty, facts, heading, loading, spanChoice, spanMs } from "../lib/parts.js";
import { flagBadges, loadFences } from "./devices.js";

const MOST_CHARTS = 8;
const MOST_ALERTS = 5;

export function devicePage(app, [name, key]) {
  const feed = app.pipeline.feeds.find((one) => one.name === name);
  const charts = new Charts();
  const map = feed?.position && new FleetMap(app.pipeline);
  let [last, alerts, fences, past, readings] = [null, null, null, null, []];

  async function load() {
    const span = spanMs();
    if (past?.span !== span) past = { span, from: now() - span, history: new History(["readings", name, key]) };
    const { history, from } = past;
    [last, alerts] = await Promise.all([
      get(["devices", name, key]), get(["alerts"], { key, limit: MOST_ALERTS }), history.load(from),
    ]);
    const oldest = Date.parse(last.received) - span;
    readings = history.items((reading) => reading.time, (reading) => Date.parse(reading.received) >= oldest);
    if (!map) return;
    fences ??= await loadFences();
    const here = positions(feed, [last]).map((point) => ({ ...point, key, count: 1 }));
    map.show({ fences, tracks: [positions(feed, readings)], points: here });
  }

  function chartCard([field, type], dotted) {
    const points = pointsOf(readings, (reading) => reading.time, (reading) => dotted.get(reading)[field]);
    const constant = new Set(points.map(([, y]) => y).filter((y) => y !== null)).size === 1;
    if (!hasValues(points) || (constant && type !== "float")) return null;
    const series = [{ label: field, tone: "accent", points }];
    return (cards) => card(field, charts.view(field, { series }, cards > 2 ? "short" : ""), { note: value(points.at(-1)[1]) });
  }

  function chartCards() {
    const dotted = new Map(readings.map((reading) => [reading, Object.fromEntries(flatten(reading.data))]));
    const cards = charted(feed).map((field) => chartCard(field, dotted)).filter(Boolean).slice(0, MOST_CHARTS);
    if (!readings.length) return card("History", empty("No readings arrived in this period."));
    return h("div", { class: "grid" }, cards.map((make) => make(cards.length)));
  }

  const view = () => [
    heading(key, {
      trail: [["Devices", ["devices"]], [name, ["devices", name]]],
      note: last && [h("span", {}, "Last seen ", ago(last.received)), flagBadges(last),
        past.history.cutShort && h("span", {}, `The partition is busy, so only the last ${count(readings.length, "reading")} were fetched.`)],
      tools: spanChoice(),
    }),
    last ? h("div", { class: "split" },
      h("div", {},
        h("div", {}, alerts.total > 0 && card("Alerts", alertList(app, alerts.items), { note: count(alerts.total) })),
        map && card("Track", keep(map.element), { note: count(readings.length, "reading") }),
        chartCards()),
      h("div", {}, card("Last reading", facts(flatten(last.data))), card("Receipt", receipt(last)))) : loading(),
  ];
  return { load, view, close: () => charts.close() };
}

const receipt = (reading) => facts([
  ["Time", at(reading.time)],
  reading.stamp && ["The device said", at(reading.stamp)],
  ["Received", at(reading.received)],
  ["Edge", reading.edge],
  ["Source", reading.source],
]);

/** The feed's own numbers first, then those that it was enriched with. */
function charted(feed) {
  const left = [feed.key, feed.time, ...(feed.position ?? [])];
  return flatten(feed.fields)
    .filter(([field, type]) => ["int", "float", "bool"].includes(type) && !left.includes(field))
    .sort(([a], [b]) => a.includes(".") - b.includes("."));
}

function positions({ position: [latitude, longitude] }, readings) {
  return readings.map(({ data }) => ({ latitude: data[latitude], longitude: data[longitude] }))
    .filter((point) => typeof point.latitude === "number" && typeof point.longitude === "number");
}
