// A window rule's rows: the newest for each key, and one key's over time.

import { get, latestOnly } from "../lib/api.js";
import { Charts, hasValues, pointsOf, SERIES } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { at, columnOf, count, value } from "../lib/format.js";
import { badge, card, choice, empty, heading, loading, Pager, search, table, tabs } from "../lib/parts.js";
import { current, link } from "../lib/route.js";

const CHARTED_ROWS = 200;
const windowRules = (app) => app.pipeline.rules.filter((rule) => rule.window);

function columns(rule, rows, sortable) {
  const state = (row) => (row.open ? badge(rule.window.rolling ? "latest" : "open", "info") : badge("closed"));
  const computed = (name) => {
    const show = columnOf(rows.map((row) => row.values[name]));
    return { title: name, kind: "number", sort: sortable && `values.${name}`, cell: (row) => show(row.values[name]) };
  };
  const values = rule.window.columns.map(computed);
  const span = [
    { title: "Start", cell: (row) => at(row.start) },
    { title: "End", sort: sortable && "end", cell: (row) => at(row.end) },
  ].map((column) => ({ ...column, kind: sortable ? "number" : "" }));
  return [
    ...(sortable ? [...values, ...span] : [...span, ...values]),
    { title: "", kind: "actions", cell: (row) => h("div", {}, row.partial && badge("partial", "warning"), row.revision > 0 && badge(`revision ${row.revision}`), state(row)) },
  ];
}

const line = (rows, column) => pointsOf(rows.toReversed(), (row) => row.end, (row) => row.values[column]);

export function windowsPage(app, [name]) {
  const rules = windowRules(app);
  const rule = name ? rules.find((one) => one.name === name) : rules[0];
  if (!rule) {
    const text = name ? `There is no window rule called ${name}.` : "Give a rule a window, and its rows will be shown here.";
    return { load: async () => {}, view: () => [heading("Windows"), card("No windows", empty(text))] };
  }
  const [pager, charts] = [new Pager(app, 25), new Charts()];
  const href = (row) => link(["windows", rule.name, row.key]);
  let shown = null;

  const load = latestOnly(async () => {
    const { q, sort, order } = current().query;
    const page = await get(["windows", rule.name], pager.query({ q, sort, order, latest: true }));
    const charted = page.items.slice(0, SERIES.length).map(({ key }) =>
      get(["windows", rule.name, key], { limit: CHARTED_ROWS }).then(({ items }) => ({ key, items })));
    return { page, pasts: await Promise.all(charted) };
  }, (result) => { shown = result; });

  function chartCard() {
    const column = current().query.chart || rule.window.columns[0];
    const series = shown.pasts.map(({ key, items }, n) => ({ label: key, tone: SERIES[n], points: line(items, column) }));
    const tools = choice("chart", rule.window.columns.map((one, n) => [n ? one : "", one]), "Value to chart");
    const body = series.some(({ points }) => hasValues(points)) ? charts.view("windows", { series }) : empty("No numbers to chart.");
    return card(column, body, { note: `the first ${count(series.length, "key")} below`, tools });
  }

  function tableCard() {
    const { page } = shown;
    const key = { title: "Key", kind: "key", sort: "key", cell: (row) => h("a", { href: href(row) }, row.key) };
    const body = page.total
      ? [table([key, ...columns(rule, page.items, true)], page.items, { id: (row) => row.key, href, sorted: "key" }), pager.view(page)]
      : empty(current().query.q ? "No key matches." : "No rows.");
    return card("Newest window", body, { note: count(page.total, "key"), tools: search("Search keys") });
  }

  const view = () => [
    heading("Windows", { note: `${rule.window.text}, over ${rule.from.join(", ")}` }),
    tabs("windows", rules.map((one) => one.name), rule.name),
    shown ? [shown.pasts.length > 0 && chartCard(), tableCard()].map((part) => h("div", {}, part)) : loading(),
  ];
  return { load, view, close: () => charts.close() };
}

export function windowPage(app, [name, key]) {
  const rule = windowRules(app).find((one) => one.name === name);
  const charts = new Charts();
  let rows = null;

  async function load() {
    rows = (await get(["windows", name, key], { limit: CHARTED_ROWS })).items;
  }

  function chartCard(column) {
    const series = [{ label: column, tone: "accent", points: line(rows, column) }];
    return hasValues(series[0].points) &&
      card(column, charts.view(column, { series }), { note: value(rows[0].values[column]) });
  }

  const view = () => [
    heading(key, {
      trail: [["Windows", ["windows"]], [name, ["windows", name]]],
      note: rule?.window.text,
      tools: rule?.devices_in && h("a", { class: "button", href: link(["devices", rule.devices_in, key]) }, "Device"),
    }),
    rows && rule ? [
      h("div", { class: "grid" }, rule.window.columns.map(chartCard)),
      card("Open and recent windows", rows.length ? table(columns(rule, rows, false), rows) : empty("No rows."), { note: count(rows.length) }),
    ] : loading(),
  ];
  return { load, view, close: () => charts.close() };
}
