// One alert: the readings around it, what happened when, and why.

import { headline, lasted, stateTone } from "../lib/alert-list.js";
import { get, History, now } from "../lib/api.js";
import { Charts, hasValues, pointsOf } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { expectedSeries } from "../lib/expected.js";
import { at, duration, flatten, value } from "../lib/format.js";
import { handlingBadges, handlingButtons, withdrawButton } from "../lib/handling.js";
import { badge, card, facts, heading, loading, table, tone } from "../lib/parts.js";
import { link } from "../lib/route.js";
import { Explanation } from "./explanation.js";

const MARGIN_MS = 5 * 60000;
const UNUSUAL_MARGIN_MS = 24 * 3600000; // A day shows what is normal.
const SETTLING_MS = 5000;

export function alertPage(app, [id]) {
  const charts = new Charts();
  const explanation = new Explanation(app);
  const ruleOf = ({ rule }) => app.pipeline.rules.find(({ name }) => name === rule);
  let alert = null;
  let history = null;

  async function load() {
    alert = await get(["alerts", id]);
    const rule = ruleOf(alert);
    history ??= rule?.charts.length ? new History(["charts", alert.rule, alert.key], identity(rule)) : null;
    const spans = history ? stretches(alert, rule) : [];
    await Promise.all([explanation.load(alert), ...spans.map(([from, to]) => history.load(from, to))]);
  }

  function view() {
    if (!alert) return [heading("Alert", { trail: [["Alerts", ["alerts"]]] }), loading()];
    const rule = ruleOf(alert);
    return [
      heading(headline(alert), {
        trail: [["Alerts", ["alerts"]]],
        note: summary(alert, rule),
        tools: [
          handlingButtons(app, alert, true),
          alert.ack && withdrawButton(app, "Take back acknowledgement", ["alerts", id, "ack"]),
          alert.mute && withdrawButton(app, "Unmute", ["mutes", alert.mute.id]),
        ],
      }),
      h("div", { class: "split" },
        h("div", {},
          history && rule && chartCards(charts, alert, rule, history, explanation.band),
          alert.steps && stepsCard(alert.steps, rule),
          explanation.view()),
        h("div", {}, timeline(alert), valueCards(alert))),
    ];
  }
  return { load, view, close: () => charts.close() };
}

// A window that is revised comes again with the same time.
const identity = (rule) => (rule.window ? (point) => point.time : JSON.stringify);

const margin = (rule) =>
  (rule.type === "unusual" ? UNUSUAL_MARGIN_MS : Math.max(MARGIN_MS, 8 * (rule.window?.size_ms ?? 0)));

/** Spans of arrival time. Each is read backwards from its end, so each ends at a moment that matters. */
function stretches(alert, rule) {
  const [first, last] = [alert.history[0], alert.history.at(-1)];
  const raised = Date.parse(first.written) + SETTLING_MS;
  const lead = Date.parse(first.time) - Date.parse(first.since) + margin(rule);
  if (alert.state === "firing") return [[raised - lead, raised], [raised, Infinity]];
  const ended = Date.parse(last.written) + SETTLING_MS;
  return [[raised - lead, raised], [raised, ended], [ended, ended + margin(rule)]];
}

function summary(alert, rule) {
  const key = rule?.devices_in ? ["devices", rule.devices_in, alert.key] : rule?.window && ["windows", alert.rule, alert.key];
  return [
    badge(alert.state, stateTone(alert)),
    badge(alert.severity, tone(alert.severity)),
    h("span", {}, h("a", { href: link(["alerts"], { rule: alert.rule }) }, alert.rule), " on ",
      key ? h("a", { href: link(key) }, alert.key) : alert.key),
    flatten(alert.labels).map(([name, shown]) => h("span", { class: "label" }, `${name}: ${value(shown)}`)),
    handlingBadges(alert),
  ];
}

const VERBS = { firing: "Fired", resolved: "Resolved", matched: "Matched" };
const verb = (record) => (record.rose_from ? `Rose to ${record.severity}` : VERBS[record.state]);
const DONE = {
  ack: "Acknowledged", unack: "Taken back", mute: "Muted", unmute: "Unmuted", inhibition: "Held", notification: "Notified",
};

function valueCards(alert) {
  const moments = alert.history.map((record) => [record, `when it ${verb(record).toLowerCase()}`]);
  // An open built-in alert's counts go on changing.
  if (JSON.stringify(alert.values) !== JSON.stringify(alert.history.at(-1).values)) moments.push([alert, "now"]);
  return moments.map(([record, note]) => {
    const values = flatten(record.values);
    return values.length > 0 && card("Values", facts(values), { note });
  });
}

function chartCards(charts, alert, rule, history, expected) {
  const items = history.items((point) => point.time);
  const marks = alert.history.map((record) =>
    ({ time: Date.parse(record.time), label: verb(record), tone: stateTone(record) }));
  const times = [...marks.map((mark) => mark.time), ...[items[0], items.at(-1)].filter(Boolean).map((p) => Date.parse(p.time))];
  const stillSilent = alert.state === "firing" && rule.type === "silent_for" && now() - marks[0].time < 86400000;
  const [from, to] = [Math.min(...times), Math.max(...times, stillSilent ? now() : 0)];
  const band = {
    from: alert.state === "matched" ? Date.parse(alert.since) : Date.parse(alert.history.find((r) => r.state === "firing")?.time ?? alert.since),
    to: alert.state === "firing" ? to : Date.parse(alert.time),
    tone: tone(alert.severity),
  };
  const line = (label) => ({ label, points: pointsOf(items, (p) => p.time, (p) => p.values[label]) });
  return rule.charts.map(({ value: name, limits, clear_limits: clearing }, n) => {
    const size = items.some((point) => typeof point.values[name] === "boolean") ? "short" : n ? "" : "tall";
    const series = [
      { ...line(name), tone: "accent" },
      ...limits.map((limit) => {
        const [role, shade] = clearing.includes(limit) ? ["clears at", "good"] : ["limit", band.tone];
        return { ...line(limit), label: `${role} ${limit}`, limit: true, tone: shade };
      }),
      ...(rule.type === "unusual" ? expectedSeries(alert, expected, from, to) : []),
    ];
    // A value that rests on `prev` is known only to the explanation.
    if (expected?.measure === "reading" && !hasValues(series[0].points)) {
      series[0].points = pointsOf(expected.points, (p) => p.time, (p) => p.value);
    }
    const note = history.cutShort ? "the partition is busy, so only the readings nearest each moment are shown" : "";
    return series.some((one) => !one.limit && hasValues(one.points)) &&
      card(name, charts.view(name, { series, from, to, marks, band }, size), { note });
  });
}

function timeline(alert) {
  const delayed = (record) => record.delay_ms >= 10000 && `reported ${duration(record.delay_ms)} later`;
  const events = [
    alert.since !== alert.history[0].time && { time: alert.since, title: "Began", kind: "idle" },
    ...alert.history.map((record) =>
      ({ time: record.time, title: verb(record), kind: stateTone(record), note: record.reason ?? delayed(record) })),
    ...alert.story.map(({ time, type, text, cause }) => ({
      time, title: DONE[type], kind: type === "ack" ? "info" : "idle",
      note: cause ? h("a", { href: link(["alerts", cause]) }, text) : text,
    })),
  ].filter(Boolean).sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
  return card("Timeline", h("ol", { class: "timeline" }, events.map(({ time, title, kind, note }) =>
    h("li", { class: kind }, h("b", {}, title), at(time), note && h("p", { class: "note" }, note)))),
  { note: `${lasted(alert)}${alert.state === "firing" ? " so far" : ""}` });
}

function stepsCard(steps, rule) {
  const rows = Object.entries(steps).flatMap(([step, taken]) =>
    taken.map((data) => ({ step, data: Object.fromEntries(flatten(data)) })));
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.data)))];
  const tested = (name) => Number(rule?.definition.split(/[^\w.]+/).includes(name) ?? false);
  return card("Steps", table([
    { title: "Step", cell: (row) => badge(row.step, "info") },
    ...names.sort((a, b) => tested(b) - tested(a))
      .map((name) => ({ title: name, cell: (row) => value(row.data[name], name) })),
  ], rows), { note: "the readings that matched" });
}
