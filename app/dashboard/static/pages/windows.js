// A window rule's rows: the newest for each key, and one key's over time.

import { get, refusal } from "../lib/api.js";
import { Charts, SERIES } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { columnOf, count } from "../lib/format.js";
import { History } from "../lib/history.js";
import { awaited, badge, card, choice, empty, heading, loading, search, tabs } from "../lib/parts.js";
import { periodPicker } from "../lib/period-picker.js";
import { covering, freshFor, period } from "../lib/period.js";
import { Background } from "../lib/polling.js";
import { current, link } from "../lib/route.js";
import { gapsOf, hasValues, pointsOf } from "../lib/series.js";
import { Pager, table } from "../lib/table.js";
import { at, iso, MINUTE, now } from "../lib/time.js";

const COMPARED_POINTS = 200;
const USUAL_ROWS = 30;

const windowRules = (app) => app.pipeline.rules.filter((rule) => rule.window);

// An open window has not reached its end.
const timeOf = (row) => (row.open && Date.parse(row.end) > now() ? iso(Math.max(now(), Date.parse(row.start))) : row.end);

/** Rows from before an edit may have columns that the rule no longer has. */
const namesIn = (rule, rows) => [...new Set([...rule.window.columns, ...rows.flatMap((row) => Object.keys(row.values))])];

function columns(rule, rows, sortable) {
  const state = (row) => (row.old ? badge("old") : row.open ? badge(rule.window.rolling ? "latest" : "open", "info") : badge("closed"));
  const values = namesIn(rule, rows).map((name) => {
    const show = columnOf(rows.map((row) => row.values[name]));
    const sort = sortable && rule.window.columns.includes(name) && `values.${name}`;
    return { title: name, kind: "number", sort, cell: (row) => show(row.values[name]) };
  });
  const span = [
    { title: "Start", cell: (row) => at(row.start) },
    { title: "End", sort: sortable && "end", cell: (row) => at(row.end) },
  ].map((column) => ({ ...column, kind: sortable ? "number" : "" }));
  return [
    ...(sortable ? [...values, ...span] : [...span, ...values]),
    {
      title: "", kind: "actions",
      cell: (row) => h("div", {}, row.partial && badge("partial", "warning"), row.revision > 0 && badge(`revision ${row.revision}`), state(row)),
    },
  ];
}

export function windowsPage(app, [name]) {
  const [pager, charts, pasts] = [new Pager(25), new Charts(), new Background(app)];
  let usual = null;

  async function load() {
    const rule = name ? windowRules(app).find((one) => one.name === name) : windowRules(app)[0];
    if (!rule) return {};
    const [{ q, sort, order }, chosen] = [current().query, period()];
    const page = await get(["windows", rule.name], { q: q?.trim(), sort, order, latest: true, ...chosen?.query, ...pager.query });
    const charted = page.items.slice(0, SERIES.length);
    if (!chosen && charted.length) {
      const newest = Math.max(...charted.map((row) => Date.parse(timeOf(row))));
      const [{ start, end }] = charted;
      const length = rule.window.rolling ? 14 * MINUTE : USUAL_ROWS * (rule.window.size_ms || Date.parse(end) - Date.parse(start)) - MINUTE;
      usual = covering(newest - Math.max(MINUTE, length), newest);
    }
    const shown = period(usual ?? { span: "1h" });
    const pastOf = async ({ key }) => ({ key, ...await get(["windows", rule.name, { key }], { ...shown.query, points: COMPARED_POINTS }) });
    pasts.want([shown.id, charted.map(({ key }) => key)], freshFor(shown), async () => ({ shown, keys: await Promise.all(charted.map(pastOf)) }));
    return { rule, page, chosen };
  }

  function chartCard(rule) {
    const column = current().query.chart || rule.window.columns[0];
    const tools = choice("chart", rule.window.columns.map((one, n) => [n ? one : "", one]), "Value to chart");
    if (!pasts.value) return card(column, awaited(pasts), { tools, id: "compared" });
    const { shown: { from, to, isChosen, isOpen }, keys } = pasts.value;
    const series = keys.map((past, n) =>
      ({ label: past.key, tone: SERIES[n], gaps: gapsOf(past), points: pointsOf(past.items, timeOf, (row) => row.values[column]) }));
    const times = series.flatMap(({ points }) => points.map(([time]) => time));
    const start = isChosen ? from : Math.min(to - MINUTE, ...times);
    const plot = { series, from: start, to: isChosen && !isOpen ? to : Math.max(to, ...times) };
    const body = series.some(({ points }) => hasValues(points)) ? charts.view("windows", plot) : empty("No numbers to chart.");
    return card(column, body, { note: `the first ${count(series.length, "key")} below`, tools, id: "compared" });
  }

  function tableCard({ rule, page, chosen }) {
    const href = (row) => link(["windows", rule.name, row.key], chosen?.address);
    const key = { title: "Key", kind: "key", sort: "key", cell: (row) => h("a", { href: href(row), title: row.key }, row.key) };
    const body = page.total
      ? [table([key, ...columns(rule, page.items, true)], page.items, { id: (row) => row.key, href, sortedBy: "key", kind: "pinned" }), pager.view(page)]
      : empty(current().query.q ? "No key matches." : "No rows.");
    return card(chosen ? "Last window of the period" : "Newest window", body, { note: count(page.total, "key"), tools: search("Search keys"), id: "keys" });
  }

  function view(loaded) {
    const rule = loaded?.rule;
    const missing = name ? `There is no window rule called ${name}.` : "Give a rule a window, and its rows will be shown here.";
    return [
      heading("Windows", { note: rule && `${rule.window.text}, over ${rule.from.join(", ")}`, tools: periodPicker(usual ?? {}, "Newest") }),
      app.pipeline && tabs(windowRules(app).map((one) => [one.name, ["windows", one.name]]), rule?.name ?? name),
      !loaded ? loading() : rule ? [loaded.page.total > 0 && chartCard(rule), tableCard(loaded)] : card("No windows", empty(missing)),
    ];
  }
  return { load, view, close: () => charts.close() };
}

export function windowPage(app, [name, key]) {
  const charts = new Charts();
  const history = new History(app, ["windows", name, { key }], { noun: "row", timeOf, valuesOf: (row) => row.values });

  async function load() {
    const rule = windowRules(app).find((one) => one.name === name);
    if (!rule) throw refusal(404, `there is no window rule called ${name}.`);
    return { rule, shown: await history.load() };
  }

  function view(loaded) {
    const { rule, shown } = loaded ?? {};
    return [
      heading(key, {
        trail: [["Windows", ["windows"]], [name, ["windows", name]]],
        note: rule?.window.text,
        tools: [rule?.devices_in && h("a", { class: "button", href: link(["devices", rule.devices_in, key], shown.address) }, "Device"), history.picker()],
      }),
      loaded ? [
        history.charts(charts, namesIn(rule, history.thinned.value?.items ?? [])),
        history.table("Rows", shown, (rows) => columns(rule, rows, false)),
      ] : loading(),
    ];
  }
  return { load, view, close: () => charts.close() };
}
