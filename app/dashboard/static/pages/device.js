// One device: its last values, their past, its track and its alerts.

import { alertList } from "../lib/alert-list.js";
import { get, refusal } from "../lib/api.js";
import { Charts } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { count, dotted, flatten, value } from "../lib/format.js";
import { History } from "../lib/history.js";
import { icon } from "../lib/icons.js";
import { tracksOf } from "../lib/map-places.js";
import { loadZones } from "../lib/map-zones.js";
import { FleetMap } from "../lib/map.js";
import { mutesCard } from "../lib/mute-list.js";
import { planMute } from "../lib/mutes.js";
import { button, card, facts, heading, loading, tone } from "../lib/parts.js";
import { Background } from "../lib/polling.js";
import { fieldsOf, flagBadges, mapLegend, NUMBERS } from "../lib/readings.js";
import { link } from "../lib/route.js";
import { Pager } from "../lib/table.js";
import { ago, at, MINUTE, now } from "../lib/time.js";

const MOST_OPEN = 100;
const MOST_SHADED = 1000;

export function devicePage(app, [name, key]) {
  const [charts, zones, shaded] = [new Charts(), new Background(app), new Background(app)];
  const [pastPager, mutesPager] = [new Pager(5, "Past"), new Pager(5, "Mutes")];
  const history = new History(app, ["readings", name, { key }], { noun: "reading", timeOf: (r) => r.time, valuesOf: (r) => dotted(r.data) });
  let map = null;

  async function load() {
    const feed = app.pipeline.feeds.find((one) => one.name === name);
    if (!feed) throw refusal(404, `there is no feed called ${name}.`);
    const shown = await history.load();
    if (feed.position) zones.want("zones", MINUTE, loadZones);
    const over = { feed: name, key, state: "past", during: true, ...shown.query };
    const [last, open, past, mutes, placed] = await Promise.all([
      // A retired device has no last reading, but its past is still there.
      get(["devices", name, { key }]).catch((error) => (error.status === 404 && history.hasAny ? null : Promise.reject(error))),
      get(["alerts"], { feed: name, key, state: "firing", sort: "severity", limit: MOST_OPEN }),
      get(["alerts"], { ...over, ...pastPager.query }),
      get(["mutes"], { feed: name, key }),
      feed.position && get(["map", name], { key }),
    ]);
    // The charts shade the whole period's alerts, and not only those on the list's page.
    shaded.want([shown.id, past.total], MINUTE, () => get(["alerts"], { ...over, limit: MOST_SHADED }));
    return { feed, shown, last, open, past, mutes, placed };
  }

  function mapCard({ feed, placed, shown }) {
    const { items = [], gaps = [] } = history.thinned.value ?? {};
    const tracks = tracksOf(items, feed.position, gaps);
    // The marker is where the device was at the period's end.
    const end = tracks.at(-1)?.at(-1);
    const points = end && (!shown.isOpen || !placed.points.length) ? [{ ...end, key, count: 1, severity: placed.points[0]?.severity }] : placed.points;
    map ??= new FleetMap(app.pipeline);
    return points.length > 0 && card("Track", map.view({ points, tracks, zones: zones.value }), { tools: mapLegend() });
  }

  function chartCards({ feed, open }) {
    const types = Object.fromEntries(fieldsOf(feed).filter(([field, type]) => [...NUMBERS, "bool"].includes(type) && !feed.position?.includes(field)));
    const bands = [...open.items, ...shaded.value?.items ?? []].map((alert) => ({
      from: Date.parse((alert.fired ?? alert).time), tone: tone(alert.severity),
      to: alert.state === "firing" ? history.thinned.value?.shown.to ?? now() : Date.parse(alert.time),
    }));
    // What never changes, like a serial number or a lookup's limit, is in the table.
    const wanted = (field, points) =>
      (types[field] === "float" && !field.includes(".")) || Object.keys(types).length === 1 ||
      new Set(points.map(([, y]) => y).filter((y) => y !== null)).size > 1;
    return history.charts(charts, Object.keys(types), { bands, wanted });
  }

  function body(loaded) {
    const { feed, shown, last, open, past, mutes, placed } = loaded;
    return h("div", { class: "split" },
      h("div", {},
        open.total > 0 && card("Open alerts", alertList(app, open.items), { note: count(open.total), id: "firing" }),
        mutesCard(app, mutesPager, mutes),
        chartCards(loaded),
        placed && mapCard(loaded),
        past.total > 0 && card("Past alerts", [alertList(app, past.items), pastPager.view(past)], { note: `${count(past.total)} in this period`, id: "past" }),
        history.table("Readings", shown, (items) => columns(feed, items))),
      h("div", {},
        last && [card("Last reading", facts(flatten(last.data))), card("Receipt", receipt(last))],
        rulesCard(app.pipeline, name, key)));
  }

  const view = (loaded) => [
    heading(key, {
      trail: [["Devices", ["devices"]], [name, ["devices", name]]],
      note: loaded && (loaded.last ? [h("span", {}, "Last reading ", ago(loaded.last.time)), flagBadges(loaded.last)] : "It has been retired."),
      tools: [button([icon("mute"), "Plan a mute"], () => planMute(app, { key }), { idle: !loaded }), history.picker()],
    }),
    loaded ? body(loaded) : loading(),
  ];
  return { load, view, close: () => { charts.close(); map?.close(); } };
}

const receipt = (reading) => facts([
  ["Time", at(reading.time)],
  reading.stamp && ["The device said", at(reading.stamp)],
  ["Received", at(reading.received)],
  ["Edge", reading.edge],
  ["Source", reading.source],
]);

function rulesCard({ rules }, feed, key) {
  const watching = rules.filter((rule) => rule.devices_in === feed);
  const links = (rule) => h("span", { class: "links" },
    rule.window && h("a", { href: link(["windows", rule.name, key]) }, "Rows"),
    rule.raises && h("a", { href: link(["rules", rule.name], { key }) }, "Why, or why not"));
  return watching.length > 0 && card("Rules", facts(watching.map((rule) => [rule.name, links(rule)])));
}

/** Older readings may have fields that the feed no longer has. */
function columns(feed, items) {
  const types = Object.fromEntries(flatten(feed.fields));
  const rows = new Map(items.map((reading) => [reading, dotted(reading.data)]));
  const former = [...rows.values()].flatMap((data) => Object.keys(data).filter((name) => !(name in types) && data[name] !== null));
  const milliseconds = items.some(({ time }) => Date.parse(time) % 1000);
  return [
    { title: "Time", cell: (reading) => [at(reading.time, { milliseconds }), flagBadges(reading)] },
    ...[...new Set([...fieldsOf(feed).map(([name]) => name), ...former])].map((name) =>
      ({ title: name, kind: NUMBERS.includes(types[name]) ? "number" : "text", cell: (reading) => value(rows.get(reading)[name]) })),
    { title: "Received", kind: "muted", cell: (reading) => at(reading.received) },
  ];
}
