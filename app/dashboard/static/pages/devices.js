// A feed's devices: where they are, and what each last said.

import { get, latestOnly } from "../lib/api.js";
import { h, keep } from "../lib/dom.js";
import { ago, clock, count, value } from "../lib/format.js";
import { FleetMap, outlines } from "../lib/map.js";
import { badge, card, choice, empty, heading, loading, Pager, search, table, tabs, tone } from "../lib/parts.js";
import { current, link } from "../lib/route.js";

const MOST_COLUMNS = 12;
const MOST_MARKED = 500;
const MOST_TRAILS = 150;
const LONGEST_TRAIL = 600;

export const flagBadges = (reading) => reading.flags.map((flag) =>
  (flag === "clock"
    ? badge("clock fault", "warning", reading.stamp && `The device said ${clock(reading.stamp)}`)
    : badge(flag)));

export async function loadFences() {
  return Object.values((await get(["geofences"])).lookups).flatMap(outlines);
}

export function devicesPage(app, [name]) {
  const { feeds } = app.pipeline;
  const feed = name ? feeds.find((one) => one.name === name) : mainFeed(app.pipeline);
  if (!feed) {
    const text = name ? `There is no feed called ${name}.` : "Add a feed to the config, and its devices will be listed here.";
    return { load: async () => {}, view: () => [heading("Devices"), card("No devices", empty(text))] };
  }
  const pager = new Pager(app, 25);
  const href = ({ key }) => link(["devices", feed.name, key]);
  const map = feed.position &&
    new FleetMap(app.pipeline, { onPick: (key) => location.assign(href({ key })), onMove: app.refresh });
  let page = null;
  let fences = null;
  let trails = new Map();

  async function loadMap(q) {
    fences ??= await loadFences();
    const [{ points }, open] = await Promise.all([
      get(["map", feed.name], { q, ...(map.moved && map.bounds()) }),
      get(["alerts"], { state: "firing", sort: "severity", limit: MOST_MARKED }),
    ]);
    const ours = new Set(app.pipeline.rules.filter((rule) => rule.devices_in === feed.name).map((rule) => rule.name));
    const tones = new Map(open.items.filter((a) => ours.has(a.rule)).reverse().map((a) => [a.key, tone(a.severity)]));
    trails = lengthened(trails, points);
    return { fences, tracks: [...trails.values()], points: points.map((point) => ({ ...point, tone: tones.get(point.key) })) };
  }

  const load = latestOnly(() => {
    const { q, sort, order, flag } = current().query;
    return Promise.all([get(["devices", feed.name], pager.query({ q, sort, order, flag })), map && loadMap(q)]);
  }, ([listed, content]) => {
    page = listed;
    map?.show(content);
  });

  function tableCard() {
    const body = page.total
      ? [table(columns(feed, href), page.items, { id: (reading) => reading.key, href, sorted: "key" }), pager.view(page)]
      : empty(current().query.q || current().query.flag ? "None match these filters." : "No devices.");
    const tools = [choice("flag", [["", "All devices"], ["clock", "Clock faults"]], "Flag"), search("Search keys")];
    return card("Last readings", body, { note: count(page.total, "device"), tools });
  }

  const legend = [["info", "no alert"], ["warning", "warning"], ["critical", "critical"]]
    .map(([kind, text]) => h("span", { class: `state note ${kind}` }, text));
  const view = () => [
    heading("Devices"),
    tabs("devices", feeds.map((one) => one.name), feed.name),
    page ? [map && card("Positions", keep(map.element), { tools: legend }), tableCard()] : loading(),
  ];
  return { load, view };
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

function columns(feed, href) {
  const fields = Object.entries(feed.fields)
    .filter(([name, type]) => typeof type === "string" && type !== "bytes" && ![feed.key, feed.time].includes(name))
    .slice(0, MOST_COLUMNS);
  return [
    { title: "Key", kind: "key", sort: "key", cell: (reading) => h("a", { href: href(reading) }, reading.key) },
    { title: "Last seen", sort: "received", cell: (reading) => [ago(reading.received), flagBadges(reading)] },
    ...fields.map(([name, type]) => ({
      title: name, sort: `data.${name}`, kind: ["int", "float"].includes(type) ? "number" : "text",
      cell: (reading) => value(reading.data[name], name),
    })),
  ];
}
