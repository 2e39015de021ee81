// Open and recent alerts.

import { alertList } from "../lib/alert-list.js";
import { get, latestOnly } from "../lib/api.js";
import { Charts } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { ago, at, count, rate, sum } from "../lib/format.js";
import { covers, withdrawButton } from "../lib/handling.js";
import { bar, card, choice, empty, heading, loading, Pager, search, stat, table, tone } from "../lib/parts.js";
import { current, link, setQuery } from "../lib/route.js";

const FILTERS = ["q", "rule", "key", "severity", "label", "handled", "group"];

export function alertsPage(app) {
  const pagers = { firing: new Pager(app, 20), past: new Pager(app, 20) };
  const charts = new Charts();
  let shown = null;

  const load = latestOnly(async () => {
    const filters = Object.fromEntries(FILTERS.map((name) => [name, current().query[name]]));
    const [firing, past, mutes, activity] = await Promise.all([
      get(["alerts"], pagers.firing.query({ ...filters, state: "firing", sort: "severity" })),
      get(["alerts"], pagers.past.query({ ...filters, state: "past" })),
      get(["mutes"]),
      get(["activity"]),
    ]);
    return { firing, past, mutes, activity, filters };
  }, (result) => { shown = result; });

  function list(title, state, nothing) {
    const page = shown[state];
    const { group, ...filters } = shown.filters;
    let body = [alertList(app, page.items), pagers[state].view(page)];
    if (group) body = groups(group, page.groups);
    if (!page.total) body = empty(Object.values(filters).some(Boolean) ? "None match these filters." : nothing);
    return card(title, body, { note: count(page.total), id: state });
  }

  const view = () => [
    heading("Alerts"),
    shown ? [
      h("div", { class: "overview" }, stats(app), activityCard(charts, shown.activity.items)),
      toolbar(app.pipeline),
      list("Open", "firing", "All clear. Nothing is firing."),
      list("Recent", "past", "Resolved alerts and pattern matches will be listed here."),
      shown.mutes.items.length > 0 && mutesCard(app, shown.mutes.items),
    ] : loading(),
  ];
  return { load, view, close: () => charts.close() };
}

function stats({ open, status }) {
  const ofTone = (wanted) => sum(Object.entries(open), ([severity, n]) => (wanted(tone(severity)) ? n : 0));
  const [critical, others] = [ofTone((t) => t === "critical"), ofTone((t) => t !== "critical")];
  const readings = Object.entries(status?.rates ?? {}).filter(([name]) => name.startsWith("readings/"));
  const href = link(["pipeline"]);
  const edges = status?.edges ?? [];
  const heard = edges.filter((edge) => !edge.silent).length;
  return h("div", { class: "stats" },
    stat("Critical", count(critical), { kind: critical ? "critical" : "", note: "open" }),
    stat("Other", count(others), { kind: others ? "warning" : "", note: "open" }),
    stat("Readings", rate(sum(readings, ([, n]) => n)), { href, note: count(readings.length, "feed") }),
    stat("Edges", `${heard}/${edges.length}`, { href, kind: heard < edges.length ? "critical" : "", note: "reporting" }));
}

function activityCard(charts, minutes) {
  const series = ["critical", "warning", "info"].map((kind) => ({
    label: kind, tone: kind, bars: true,
    points: minutes.map(({ time, raised }) =>
      [Date.parse(time), sum(Object.entries(raised), ([severity, n]) => (tone(severity) === kind ? n : 0))]),
  }));
  return card("Raised", charts.view("alerts raised", { series }, "low"), { note: "each minute" });
}

function toolbar({ rules, built_in_rules }) {
  const named = (names) => [...new Set(names)].map((name) => [name, name]);
  const labels = [...new Set(rules.flatMap((rule) => rule.labels))];
  const groupings = [...["rule", "severity", "key"].map((n) => [n, n]), ...labels.map((n) => [`label:${n}`, n])];
  const chip = (name) => current().query[name] &&
    h("button", { class: "set", title: "Remove this filter", onclick: () => setQuery({ [name]: "" }) },
      `${name}: ${current().query[name]} ×`);
  return h("div", { class: "toolbar" },
    search("Search alerts"),
    choice("severity", [["", "Any severity"], ...named(["critical", ...rules.map((r) => r.severity)])], "Severity"),
    choice("rule", [["", "Any rule"], ...named([...rules.map((r) => r.name), ...built_in_rules])], "Rule"),
    choice("handled", [["", "Handled or not"], ["false", "Not handled"], ["true", "Acknowledged or muted"]], "Handling"),
    choice("group", [["", "No grouping"], ...groupings.map(([n, text]) => [n, `Group by ${text}`])], "Grouping"),
    chip("key"), chip("label"));
}

function groups(by, found) {
  const label = by.startsWith("label:") && by.slice("label:".length);
  const href = ({ name }) =>
    link(["alerts"], { ...current().query, group: "", ...(label ? { label: `${label}=${name}` } : { [by]: name }) });
  return table([
    { title: label || by, kind: "key", cell: (group) => h("a", { href: href(group) }, group.name || "(none)") },
    { title: "Alerts", kind: "number", cell: (group) => count(group.count) },
    { title: "", kind: "wide", cell: (group) => bar(group.count / found[0].count) },
  ], found, { href, id: (group) => group.name });
}

function mutesCard(app, mutes) {
  return card("Mutes", table([
    { title: "Covers", cell: covers },
    { title: "By", cell: (mute) => mute.by },
    { title: "Why", kind: "wide", cell: (mute) => mute.why },
    { title: "Set", cell: (mute) => ago(mute.time) },
    { title: "From", cell: (mute) => (mute.from ? at(mute.from) : "then") },
    { title: "Until", cell: (mute) => (mute.until ? at(mute.until) : "no end") },
    { title: "", kind: "actions", cell: (mute) => h("div", {}, withdrawButton(app, "Unmute", ["mutes", mute.id])) },
  ], mutes, { id: (mute) => mute.id }), { note: count(mutes.length), id: "mutes" });
}
