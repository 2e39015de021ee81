// The filters of a list of alerts, and its counts by group.

import { h } from "./dom.js";
import { count } from "./format.js";
import { tally } from "./ledger.js";
import { bar, chip, choice, named, search, tone } from "./parts.js";
import { changed, current } from "./route.js";
import { table } from "./table.js";

const FILTERS = ["q", "rule", "key", "feed", "severity", "label", "handled"];

/** Those of the address that are set, as the API takes them. */
export function alertFilters() {
  const { query } = current();
  const given = FILTERS.map((name) => [name, name === "q" ? query.q?.trim() : query[name]]);
  return Object.fromEntries(given.filter(([, set]) => set?.length));
}

export const withLabel = (label) => changed({ label: [...new Set([...current().query.label, label])] });

export const labelNames = ({ pipeline }) => [...new Set([...pipeline.rules.flatMap((rule) => rule.labels), "edge"])];

export const groupings = (app) =>
  [...named(["rule", "severity", "key"]), ...labelNames(app).map((name) => [`label:${name}`, name])];

export function filterBar(app, ...more) {
  const { rules, built_in_rules: builtIn } = app.pipeline;
  const { query } = current();
  return h("div", { class: "toolbar" },
    search("Search alerts"),
    choice("severity", [["", "Any severity"], ...named(["critical", "warning", ...rules.map((r) => r.severity)])], "Severity"),
    choice("rule", [["", "Any rule"], ...named([...rules.map((r) => r.name), ...builtIn])], "Rule"),
    more,
    ["feed", "key"].map((name) => query[name] && chip(`${name}: ${query[name]}`, { [name]: "" })),
    query.label.map((label) => chip(label.replace("=", ": "), { label: query.label.filter((other) => other !== label) })));
}

/** Each row leads to that group's alerts. */
export function groupTable(by, groups, states) {
  const label = by.startsWith("label:") && by.slice("label:".length);
  const href = ({ name }) =>
    changed({ group: "", ...(label ? { label: [...current().query.label, `${label}=${name}`] } : { [by]: name }) });
  const most = Math.max(...groups.map((group) => group.count));
  return table([
    { title: label || by, kind: "key", cell: (group) => h("a", { href: href(group) }, group.name || "(none)") },
    { title: "Alerts", kind: "number", cell: (group) => count(group.count) },
    { title: "Not handled", kind: "number", cell: ({ name }) => tally(states[name][1]) },
    { title: "", kind: "share", cell: (group) => bar(group.count / most, tone(states[group.name][0])) },
  ], groups, { href, id: (group) => group.name });
}
