// The rules as deployed, and how often each fires.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, percent } from "../lib/format.js";
import { badge, card, empty, heading, loading, search, state, tone } from "../lib/parts.js";
import { current, link } from "../lib/route.js";
import { sorted, table } from "../lib/table.js";
import { ago } from "../lib/time.js";

export const ruleBadges = (rule) => [
  !rule.running && badge("not yet running", "warning", "The workers do not run this text of the rule"),
  rule.rebuilding !== null && badge(`rebuilding: ${percent(rule.rebuilding)}`, "info"),
];

const href = (rule) => link(["rules", rule.name]);

const counted = (title, sort, of) => ({
  title, sort, of, kind: "number",
  cell: (rule) => h("span", { class: of(rule) ? "" : "nil" }, rule.raises ? count(of(rule)) : "–"),
});

const COLUMNS = [
  { title: "Rule", kind: "key", sort: "name", of: (rule) => rule.name, cell: (rule) => [h("a", { href: href(rule), title: rule.name }, rule.name), ruleBadges(rule)] },
  { title: "Severity", cell: (rule) => (rule.raises ? state(rule.severity, tone(rule.severity)) : h("span", { class: "note" }, "rows only")) },
  counted("Open", "open", (rule) => rule.open),
  ...["hour", "day", "week"].map((span) => counted(`Last ${span}`, span, (rule) => rule.fired[span])),
  { title: "Last fired", kind: "number", sort: "fired", of: (rule) => rule.last_fired ?? "", cell: (rule) => (rule.last_fired ? ago(rule.last_fired) : "–") },
  { title: "Kind", kind: "muted", cell: (rule) => rule.type },
  { title: "Reads", kind: "text", cell: (rule) => rule.from.join(", ") },
  { title: "Deployed", kind: "number", sort: "deployed", of: (rule) => rule.deployed ?? "", cell: (rule) => (rule.deployed ? ago(rule.deployed) : "–") },
];

export function rulesPage() {
  function list({ items }) {
    const text = (current().query.q ?? "").trim().toLowerCase();
    const found = sorted(COLUMNS, items.filter((rule) => rule.definition.toLowerCase().includes(text)));
    const body = found.length
      ? table(COLUMNS, found, { id: (rule) => rule.name, href, kind: "pinned" })
      : empty(items.length ? "No rule has that in its text." : "Add a rule to the config, and it will be listed here.");
    return card("As deployed", body, { note: count(found.length, "rule"), tools: search("Search rules") });
  }
  return { load: () => get(["rules"]), view: (loaded) => [heading("Rules"), loaded ? list(loaded) : loading()] };
}
