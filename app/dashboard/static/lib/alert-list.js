// Alerts as the rows of a table.

import { h } from "./dom.js";
import { count, cut } from "./format.js";
import { handlingButtons } from "./handling.js";
import { icon } from "./icons.js";
import { badge, labels, state, tone } from "./parts.js";
import { link } from "./route.js";
import { table } from "./table.js";
import { ago, at, clock, duration, now, withLocalTimes } from "./time.js";

const [LONGEST_KEY, LONGEST_MESSAGE] = [60, 300];

export const stateTone = (alert) => (alert.state === "resolved" ? "good" : tone(alert.severity));

// What was wrong says more than how things were once it was over. A long key is cut, since that comes after it.
const messageOf = (alert) => ((alert.fired ?? alert).message || alert.rule).replaceAll(alert.key, () => cut(alert.key, LONGEST_KEY));

export const headline = (alert) => withLocalTimes(messageOf(alert));

export const lasted = (alert) =>
  duration((alert.state === "firing" ? now() : Date.parse(alert.time)) - Date.parse(alert.since));

const describe = ({ by, why, until }) => `${by}${why && `: ${why}`}${until ? ` (until ${clock(until)})` : ""}`;

/** Everyone who ever handled it, and whether that still holds. */
function handledBadge(alert, type, [doing, done], kind) {
  const all = (alert.handled_by ?? []).filter((one) => one.type === type);
  if (!all.length && alert[type]) all.push(alert[type]);
  if (!all.length) return null;
  const names = [...new Set(all.map(({ by }) => by))];
  const who = names.length > 2 ? `${names[0]} and ${count(names.length - 1)} others` : names.join(" and ");
  const isOver = alert.state === "firing" && !alert[type];
  return badge([icon(type === "ack" ? "check" : type), h("span", {}, `${isOver ? done : doing} by ${who}`)],
    isOver ? "idle" : kind, all.map(describe).join("\n"));
}

export const handlingBadges = (alert) => [
  handledBadge(alert, "ack", ["Acknowledged", "Was acknowledged"], "good"),
  handledBadge(alert, "mute", ["Muted", "Was muted"], "idle"),
  alert.inhibited_by && badge(`Held by ${alert.inhibited_by.rule}`, "idle", `${alert.inhibited_by.rule} on ${alert.inhibited_by.key}`),
  alert.rose_from && badge(`Rose from ${alert.rose_from}`, tone(alert.severity)),
];

const byLabel = (label) => link(["alerts"], { label });

/** With `fired`, each says when it fired by the clock. Otherwise, how long ago it last changed. */
export function alertList(app, alerts, { selection, labelLink = byLabel, fired = false } = {}) {
  const href = (alert) => link(["alerts", alert.id]);
  const columns = [
    selection?.column,
    { title: "Severity", kind: "severity", cell: (a) => state(a.severity, tone(a.severity)) },
    {
      title: "Alert", kind: "message",
      cell: (a) => [h("a", { class: "headline", href: href(a) }, withLocalTimes(cut(messageOf(a), LONGEST_MESSAGE))), labels(a.labels, labelLink)],
    },
    { title: "Rule", kind: "rule", cell: (a) => h("span", { title: a.rule }, a.rule) },
    { title: "Key", kind: "key", cell: (a) => h("span", { title: a.key }, a.key) },
    { title: fired ? "Fired" : "When", kind: "when", cell: (a) => (fired ? at((a.fired ?? a).time, { seconds: false }) : ago(a.time)) },
    {
      title: "", kind: "actions",
      cell: (a) => h("div", {},
        handlingBadges(a),
        a.state === "resolved" && badge(`Resolved after ${lasted(a)}`, "good"),
        a.state === "matched" && badge("Matched", "info"),
        a.state === "firing" && handlingButtons(app, a)),
    },
  ];
  return table(columns.filter(Boolean), alerts, { id: (alert) => alert.id, href, kind: "alerts", marked: selection?.has });
}
