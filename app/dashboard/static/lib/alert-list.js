// Alerts as the rows of a table.

import { now } from "./api.js";
import { h } from "./dom.js";
import { ago, duration, flatten, value } from "./format.js";
import { handlingBadges, handlingButtons } from "./handling.js";
import { badge, table, tone } from "./parts.js";
import { link } from "./route.js";

export const stateTone = (alert) => (alert.state === "resolved" ? "good" : tone(alert.severity));

// What was wrong says more than how things were once it was over.
export const headline = (alert) => (alert.fired ?? alert).message || alert.rule;

export const lasted = (alert) =>
  duration((alert.state === "firing" ? now() : Date.parse(alert.time)) - Date.parse(alert.since));

export function alertList(app, alerts) {
  const href = (alert) => link(["alerts", alert.id]);
  const labels = (alert) =>
    flatten(alert.labels).map(([name, shown]) => h("span", { class: "label" }, `${name}: ${value(shown)}`));
  const columns = [
    { title: "Severity", kind: "severity", cell: (a) => h("span", { class: `state ${tone(a.severity)}` }, a.severity) },
    { title: "Alert", kind: "message", cell: (a) => [h("a", { href: href(a) }, headline(a)), labels(a)] },
    { title: "Rule", kind: "rule", cell: (a) => a.rule },
    { title: "Key", kind: "key", cell: (a) => a.key },
    { title: "When", kind: "when", cell: (a) => ago(a.time) },
    {
      title: "", kind: "actions",
      cell: (a) => h("div", {},
        handlingBadges(a),
        a.state === "resolved" && badge(`Resolved after ${lasted(a)}`, "good"),
        a.state === "matched" && badge("Matched", "info"),
        a.state === "firing" && handlingButtons(app, a)),
    },
  ];
  return table(columns, alerts, { id: (alert) => alert.id, href, kind: "alerts" });
}
