// One incident's whole story: what was compared, what happened when, who did what, and why it fired.

import { handlingBadges, headline, lasted, stateTone } from "../lib/alert-list.js";
import { get } from "../lib/api.js";
import { Charts } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { expectedSeries } from "../lib/expected.js";
import { definitionCard, evidence, why } from "../lib/explanation.js";
import { dotted, exact, flatten, value } from "../lib/format.js";
import { handlingButtons, takeBackButton } from "../lib/handling.js";
import { unmuteButton } from "../lib/mutes.js";
import { awaited, badge, card, facts, heading, labels, loading, tone } from "../lib/parts.js";
import { periodPicker } from "../lib/period-picker.js";
import { between, freshFor, period } from "../lib/period.js";
import { Background } from "../lib/polling.js";
import { link } from "../lib/route.js";
import { loadRuleChart, ruleCharts } from "../lib/rule-charts.js";
import { table } from "../lib/table.js";
import { at, duration, now, withLocalTimes } from "../lib/time.js";

const TRAIL = [["Alerts", ["alerts"]]];

export function alertPage(app, [id]) {
  const charts = new Charts();
  const [chart, explanation] = [new Background(app), new Background(app)];

  async function load() {
    const [shown, alert] = [period(), await get(["alerts", id])];
    const isBuiltIn = app.pipeline.built_in_rules.includes(alert.rule);
    const changes = alert.history.length;
    explanation.want(changes, Infinity, () => get(["alerts", id, "explanation"]));
    const fresh = chart.value ? freshFor(chart.value) : 0;
    if (!isBuiltIn) chart.want([shown?.id, changes], fresh, () => loadRuleChart(alert.rule, alert.key, shown, { alert: id }));
    return { alert, isBuiltIn, rule: app.pipeline.rules.find(({ name }) => name === alert.rule) };
  }

  function chartCards(alert, rule) {
    const marks = alert.history.map((record) => ({ time: Date.parse(record.time), label: verb(record), tone: stateTone(record) }));
    const fired = alert.state === "matched" ? alert.since : alert.history.find((r) => r.state === "firing")?.time ?? alert.since;
    const band = { from: Date.parse(fired), to: alert.state === "firing" ? chart.value?.to ?? now() : Date.parse(alert.time), tone: tone(alert.severity) };
    const page = chart.value && keyPage(alert, rule);
    return ruleCharts(charts, chart, {
      marks, bands: [band], isPattern: Boolean(alert.steps), decided: marks[0].time,
      limitTone: band.tone === "info" ? "warning" : band.tone,
      more: (series, from, to) => (rule?.type === "unusual" ? expectedSeries(series, alert, explanation.value?.band, from, to) : series),
      tools: page && h("a", { href: link(page, between(chart.value.from, chart.value.to)) }, page[0] === "devices" ? "All readings" : "All rows"),
    });
  }

  function view(loaded) {
    if (!loaded) return [heading("Alert", { trail: TRAIL }), loading()];
    const { alert, rule, isBuiltIn } = loaded;
    const found = explanation.value;
    const isOpen = alert.state === "firing";
    return [
      heading(headline(alert), {
        trail: TRAIL, note: summary(alert, rule),
        tools: [
          handlingButtons(app, alert, true),
          alert.state !== "resolved" && alert.ack && takeBackButton(app, alert),
          isOpen && alert.mute && unmuteButton(app, [alert.mute]),
          !isBuiltIn && periodPicker(chart.value ? between(chart.value.from, chart.value.to) : {}, "Around this alert"),
        ],
      }),
      h("div", { class: "split" },
        h("div", {},
          !isBuiltIn && chartCards(alert, rule),
          alert.steps && stepsCard(alert.steps, found?.fields ?? []),
          h("div", { id: "explanation" },
            card("Why", found ? why(found) : awaited(explanation)),
            found && evidence(found),
            definitionCard(found?.rule ?? chart.value?.rule ?? {}))),
        h("div", {}, timeline(alert), valueCards(alert))),
    ];
  }
  return { load, view, close: () => charts.close() };
}

const keyPage = (alert, rule) =>
  (rule?.devices_in ? ["devices", rule.devices_in, alert.key] : rule?.window && ["windows", alert.rule, alert.key]);

function summary(alert, rule) {
  const page = keyPage(alert, rule);
  return [
    badge(alert.state, stateTone(alert)),
    badge(alert.severity, tone(alert.severity)),
    h("span", { class: "subject" }, h("a", { href: rule ? link(["rules", rule.name]) : link(["alerts"], { rule: alert.rule }) }, alert.rule),
      " on ", page ? h("a", { href: link(page) }, alert.key) : alert.key),
    labels(alert.labels, (label) => link(["alerts"], { label })),
    handlingBadges(alert),
    alert.rule === "dead_letters" && h("a", { href: link(["pipeline", "dead"]) }, "See the dead letters"),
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
  if (exact(alert.values) !== exact(alert.history.at(-1).values)) moments.push([alert, "now"]);
  return moments.map(([record, note]) => {
    const values = flatten(record.values);
    return values.length > 0 && card("Values", facts(values), { note });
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
      note: cause ? h("a", { href: link(["alerts", cause]) }, text) : withLocalTimes(text),
    })),
  ].filter(Boolean).sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
  const did = (...types) => alert.story.some(({ type }) => types.includes(type));
  const untold = [!did("notification") && "No notification is on record.", !did("ack", "mute") && "Nobody has acknowledged or muted it."];
  return card("Timeline", [
    h("ol", { class: "timeline" }, events.map(({ time, title, kind, note }) =>
      h("li", { class: kind }, h("b", {}, title), at(time), note && h("p", { class: "note" }, note)))),
    untold.some(Boolean) && h("p", { class: "prose note" }, untold.filter(Boolean).join(" ")),
  ], { note: `${lasted(alert)}${alert.state === "firing" ? " so far" : ""}` });
}

function stepsCard(steps, tested) {
  const rows = Object.entries(steps).flatMap(([step, taken]) => taken.map((data) => ({ step, data: dotted(data) })));
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.data)))];
  return card("Steps", table([
    { title: "Step", cell: (row) => badge(row.step, "info") },
    ...names.sort((a, b) => tested.includes(b) - tested.includes(a))
      .map((name) => ({ title: name, kind: "text", cell: (row) => withLocalTimes(value(row.data[name])) })),
  ], rows, { kind: "dense" }), { note: "the readings that matched" });
}
