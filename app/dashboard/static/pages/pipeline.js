// What is wrong, the flow from sources to sinks, what the sinks owe, and the edges and workers.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { flow } from "../lib/flow.js";
import { bytes, count, percent, rate, sum } from "../lib/format.js";
import { ledgerColumns, READINGS, tally } from "../lib/ledger.js";
import { card, heading, loading, notice, prose, stat, state, tabs } from "../lib/parts.js";
import { link } from "../lib/route.js";
import { table } from "../lib/table.js";
import { ago, duration } from "../lib/time.js";
import { edgesView } from "./edges.js";

const MOST_UNFOLDED = 3;

export const pipelineTabs = (chosen) => tabs([["Overview", ["pipeline"]], ["Dead letters", ["pipeline", "dead"]]], chosen);

export function pipelinePage(app) {
  const view = (status) => [
    heading("Pipeline"),
    pipelineTabs("Overview"),
    status ? [
      problemList(status),
      stats(status),
      card("Flow", flow(app.pipeline, status), { note: "the counts of rules and sinks are since each worker started" }),
      Object.keys(status.sinks).length > 0 && sinksCard(app.pipeline, status),
      edgesView(status),
      h("div", { class: "grid top" }, feedsCard(status), workersCard(status)),
    ] : loading(),
  ];
  return { load: () => get(["status"]), view, listsTrouble: true };
}

/** Many of one kind, like the edges behind a lost relay, are one notice that opens. */
const folded = (all, kindOf, toneOf, say) => [...Map.groupBy(all, kindOf)].map(([kind, items]) =>
  (items.length <= MOST_UNFOLDED
    ? items.map((item) => notice(toneOf(item), say(item)))
    : h("details", { class: `notice ${toneOf(items[0])}`, "data-id": kind },
      h("summary", {}, say(items[0]), h("b", {}, ` (and ${count(items.length - 1)} more of this kind)`)),
      h("ul", {}, items.slice(1).map((item) => h("li", {}, say(item)))))));

// The built-in alerts come last in `problems`, after the want of a worker, which has no page.
function problemList({ problems, alerts, warnings, rebuilding }) {
  const untold = problems.slice(0, problems.length - alerts.length);
  const deadLetters = (kind) => kind === "dead_letters" && [" ", h("a", { href: link(["pipeline", "dead"]) }, "See them")];
  return h("div", { id: "problems" },
    untold.map((text) => notice("critical", prose(text))),
    folded(alerts, (alert) => alert.rule, (alert) => alert.severity,
      (alert) => [h("a", { href: link(["alerts", alert.id]) }, h("b", {}, alert.rule)), " ", prose(alert.message), deadLetters(alert.rule)]),
    folded(warnings, ({ kind }) => kind, () => "warning", ({ kind, text }) => [prose(text), deadLetters(kind)]),
    Object.entries(rebuilding).map(([rule, share]) => notice("info", h("b", {}, rule), ` is rebuilding from stored readings: ${percent(share)}`)));
}

function stats(status) {
  const sources = status.edges.flatMap((edge) => Object.values(edge.sources));
  const total = (name) => sum(sources, (source) => source.ledger[name]);
  // Each rule counts the same late reading, so their sum would be of no readings.
  const [[worst, late] = ["", 0]] = Object.entries(status.counts).filter(([name]) => name.startsWith("late/")).sort(([, a], [, b]) => b - a);
  const deadOf = (parts) => sum(Object.values(parts), (part) => part.dead);
  // The sources' counts include keyless readings only since each worker started, and the ledgers lack `kafka` sources.
  const dead = Math.max(deadOf(status.sources), total("dead") + deadOf(status.feeds)) + deadOf(status.sinks);
  const lost = total("evicted") + total("expired");
  return h("div", { class: "stats" },
    stat("Messages", rate(sum(sources, (source) => source.rate)), { note: `${count(total("received"))} received` }),
    stat("Backlog", count(total("spooled") + total("waiting")), { note: status.backlog_counted ? "spooled or waiting" : "and still counting" }),
    stat("Late", count(late), { note: late ? `readings, for ${worst.slice("late/".length)}` : "readings" }),
    stat("Dead", count(dead), { note: "letters", kind: dead ? "warning" : "", href: link(["pipeline", "dead"]) }),
    stat("Lost", count(lost), { note: "evicted or expired", kind: lost ? "critical" : "" }));
}

function sinksCard(pipeline, { sinks, warnings }) {
  const isBehind = (name) => warnings.some((warning) => warning.kind === "sink_behind" && warning.name === name);
  const health = ([name, { problem }]) =>
    (problem ? state(problem, "critical") : isBehind(name) ? state("behind", "warning") : state("delivering", "good"));
  return card("Sinks", table([
    { title: "Sink", kind: "key", cell: ([name]) => name },
    { title: "Type", kind: "muted", cell: ([name]) => pipeline.sinks.find((sink) => sink.name === name)?.type },
    { title: "State", kind: "wraps", cell: health },
    { title: "Records owed", kind: "number", cell: ([, { owed, exact }]) => [owed > 0 && !exact && "about ", tally(owed)] },
    { title: "Oldest", kind: "number", cell: ([, { oldest_ms: oldest }]) => (oldest === null ? "–" : duration(oldest)) },
    { title: "Dead", kind: "number", cell: ([name, { dead }]) => (dead ? h("a", { href: link(["pipeline", "dead"], { source: `sink:${name}` }) }, count(dead)) : tally(0)) },
  ], Object.entries(sinks), { id: ([name]) => name, kind: "stacks" }), { id: "sinks" });
}

const feedsCard = ({ feeds }) => card("Readings", table([
  { title: "Feed", kind: "key", cell: ([name]) => name },
  ...ledgerColumns(READINGS, ([, ledger]) => ledger),
], Object.entries(feeds)));

const workersCard = ({ workers }) => card("Workers", table([
  { title: "Worker", kind: "key", cell: (w) => h("span", { title: `${w.worker}, release ${w.version}, config ${w.config}` }, state(w.worker, w.live ? "good" : "critical")) },
  { title: "Since", cell: (w) => (w.live ? ago(w.started) : ["gone ", ago(w.time)]) },
  { title: "Tasks ready", kind: "number", cell: (w) => (w.live ? `${sum(w.tasks, (t) => t.ready)}/${w.tasks.length}` : "–") },
  { title: "Memory", kind: "number", cell: (w) => (w.live ? bytes(w.memory_bytes) : "–") },
], workers));
