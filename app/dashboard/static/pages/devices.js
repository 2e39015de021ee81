// A feed's devices: where they are, and what each last said.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { columnOf, count, dotted } from "../lib/format.js";
import { loadZones } from "../lib/map-zones.js";
import { FleetMap } from "../lib/map.js";
import { badge, card, choice, empty, heading, loading, search, tabs, tone } from "../lib/parts.js";
import { Background } from "../lib/polling.js";
import { fieldsOf, flagBadges, mapLegend, NUMBERS } from "../lib/readings.js";
import { current, link } from "../lib/route.js";
import { Pager, table } from "../lib/table.js";
import { ago, MINUTE } from "../lib/time.js";

const MOST_TRAILS = 150;
const LONGEST_TRAIL = 300;
const SHOWN = [["", "All devices"], ["alerting", "With an open alert"], ["clock", "Clock faults"]];

export function devicesPage(app, [name]) {
  const [pager, zones] = [new Pager(25), new Background(app)];
  let map = null;
  let trails = new Map();

  async function load() {
    const feed = name ? app.pipeline.feeds.find((one) => one.name === name) : mainFeed(app.pipeline);
    if (!feed) return {};
    const { q: typed, sort, order, flag } = current().query;
    const [q, only] = [typed?.trim(), flag === "alerting" ? { alerting: true } : { flag }];
    const href = (key) => link(["devices", feed.name, key]);
    if (feed.position) {
      map ??= new FleetMap(app.pipeline, { href, onMove: app.refresh });
      zones.want("zones", MINUTE, loadZones);
    }
    const [page, placed] = await Promise.all([
      get(["devices", feed.name], { q, sort, order, ...only, ...pager.query }),
      feed.position && get(["map", feed.name], { q, ...map.query }),
    ]);
    trails = lengthened(trails, placed?.points ?? []);
    return { feed, page, placed, href, tracks: [...trails.values()], isFiltered: Boolean(q || flag) };
  }

  function tableCard({ feed, page, href, isFiltered }) {
    const rows = page.items.map((reading) => ({ ...reading, data: dotted(reading.data) }));
    const body = page.total
      ? [table(columns(feed, rows, href), rows, { id: ({ key }) => key, href: ({ key }) => href(key), sortedBy: "key", kind: "pinned" }), pager.view(page)]
      : empty(isFiltered ? "None match these filters." : "No device has reported yet.");
    return card("Last readings", body, { note: count(page.total, "device"), tools: [choice("flag", SHOWN, "Show"), search("Search keys")] });
  }

  const mapCard = ({ placed: { points, unplaced }, tracks }) =>
    card("Positions", map.view({ points, tracks, zones: zones.value }),
      { tools: mapLegend(), note: unplaced > 0 && `${count(unplaced, "device")} with no position` });

  function view(loaded) {
    const missing = name ? `There is no feed called ${name}.` : "Add a feed to the config, and its devices will be listed here.";
    return [
      heading("Devices"),
      app.pipeline && tabs(app.pipeline.feeds.map((one) => [one.name, ["devices", one.name]]), loaded?.feed?.name ?? name),
      !loaded ? loading() : loaded.feed ? [loaded.placed && mapCard(loaded), tableCard(loaded)] : card("No devices", empty(missing)),
    ];
  }
  return { load, view, close: () => map?.close() };
}

/** Where each device on the map has been since the page was opened. */
function lengthened(trails, points) {
  const followed = points.length > MOST_TRAILS ? [] : points.filter((point) => point.key);
  return new Map(followed.map((point) => [point.key, [...(trails.get(point.key) ?? []), point].slice(-LONGEST_TRAIL)]));
}

/** The one that most rules watch. */
function mainFeed({ feeds, rules }) {
  const watchers = (feed) => rules.filter((rule) => rule.from.includes(feed.name)).length;
  return feeds.toSorted((a, b) => watchers(b) - watchers(a))[0];
}

function columns(feed, rows, href) {
  const alerting = ({ severity }) => severity && badge(severity, tone(severity));
  const fieldColumn = ([name, type]) => {
    const show = columnOf(rows.map((row) => row.data[name]), name);
    return { title: name, sort: name in feed.fields && `data.${name}`, kind: NUMBERS.includes(type) ? "number" : "text", cell: (row) => show(row.data[name]) };
  };
  return [
    { title: "Key", kind: "key", sort: "key", cell: (row) => h("a", { href: href(row.key), title: row.key }, row.key) },
    { title: "Last reading", sort: "time", cell: (row) => [ago(row.time), alerting(row), flagBadges(row)] },
    ...fieldsOf(feed).map(fieldColumn),
  ];
}
