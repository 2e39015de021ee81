// The flow from sources to sinks, each edge's health and ledger, and the workers.

import { h } from "../lib/dom.js";
import { ago, bytes, count, duration, rate, sum } from "../lib/format.js";
import { badge, bar, card, empty, heading, loading, stat, table } from "../lib/parts.js";
import { link } from "../lib/route.js";
import { flow } from "./flow.js";

const MESSAGES = ["received", "filtered", "spooled", "evicted", "delivered", "waiting", "expired", "taken", "dead"];
const READINGS = ["decoded", "kept", "dropped", "dead"];
const LOSSES = { evicted: "critical", expired: "critical", dead: "warning" };
const EDGES_AT_FIRST = 20;
const WRONG_CLOCK_MS = 30000;

export function pipelinePage(app) {
  let everyEdge = false;

  function edgeCards({ edges }) {
    if (!edges.length) return card("Edges", empty("No edge has reported yet."));
    const troubled = (edge) => edge.silent || Object.values(edge.sources).some((source) => source.problem);
    const shown = edges.toSorted((a, b) => troubled(b) - troubled(a)).slice(0, everyEdge ? Infinity : EDGES_AT_FIRST);
    const onclick = () => { everyEdge = true; app.draw(); };
    return h("div", { id: "edges" }, shown.map(edgeCard),
      shown.length < edges.length && h("p", {}, h("button", { onclick }, `Show all ${count(edges.length, "edge")}`)));
  }

  const view = () => [
    heading("Pipeline"),
    app.status ? [
      problemList(app.status),
      stats(app.status),
      card("Flow", flow(app.pipeline, app.status), { note: "the counts of rules and sinks are since each worker started" }),
      edgeCards(app.status),
      h("div", { class: "grid top" }, feedsCard(app.status), workersCard(app.status)),
    ] : loading(),
  ];
  return { load: async () => {}, view };
}

// The built-in alerts come last in `problems`, after the want of a worker, which has no page.
function problemList({ problems, alerts, rebuilding }) {
  const untold = problems.slice(0, problems.length - alerts.length);
  return h("div", { id: "problems" },
    untold.map((text) => h("p", { class: "notice critical" }, text)),
    alerts.map((alert) => h("p", { class: `notice ${alert.severity}` },
      h("a", { href: link(["alerts", alert.id]) }, h("b", {}, alert.rule)), " ", alert.message)),
    Object.entries(rebuilding).map(([rule, share]) =>
      h("p", { class: "notice" }, h("b", {}, rule), ` is rebuilding from stored readings: ${Math.round(share * 100)}%`)));
}

function stats(status) {
  const sources = status.edges.flatMap((edge) => Object.values(edge.sources));
  const total = (name) => sum(sources, (source) => source.ledger[name]);
  const late = sum(Object.entries(status.counts), ([name, n]) => (name.startsWith("late/") ? n : 0));
  const refused = sum(Object.entries(status.counts), ([name, n]) => (/^dead\/\w+:/.test(name) ? n : 0));
  const dead = total("dead") + sum(Object.values(status.feeds), (feed) => feed.dead) + refused;
  const lost = total("evicted") + total("expired");
  return h("div", { class: "stats" },
    stat("Messages", rate(sum(sources, (source) => source.rate)), { note: `${count(total("received"))} received` }),
    stat("Backlog", count(total("spooled") + total("waiting")), { note: status.backlog_counted ? "spooled or waiting" : "and still counting" }),
    stat("Late", count(late), { note: "readings" }),
    stat("Dead", count(dead), { note: "messages, readings and outputs", kind: dead ? "warning" : "" }),
    stat("Lost", count(lost), { note: "evicted or expired", kind: lost ? "critical" : "" }));
}

const ledgerColumns = (names, ledgerOf) => names.map((name) => ({
  title: name, kind: "number",
  cell: (item) => h("span", { class: ledgerOf(item)[name] ? LOSSES[name] : "nil" }, count(ledgerOf(item)[name])),
}));

function edgeCard(edge) {
  const { health } = edge;
  const full = health.spool_bytes / health.spool_limit_bytes;
  const state = ([, source]) => (edge.silent
    ? h("span", { class: "state idle" }, "unknown")
    : h("span", { class: `state ${source.problem ? "critical" : "good"}` }, source.problem ?? "listening"));
  const vitals = h("div", { class: "vitals" },
    health.spool_limit_bytes > 0 && [
      h("span", {}, "Spool", bar(full, full > 0.8 ? "critical" : "info"), `${bytes(health.spool_bytes)} of ${bytes(health.spool_limit_bytes)}`),
      h("span", {}, `${bytes(health.disk_free_bytes)} disk free`),
      h("span", {}, `${bytes(health.memory_bytes)} memory`),
    ],
    Object.entries(edge.tags).map(([name, tag]) => h("span", { class: "label" }, `${name}: ${tag}`)),
    Math.abs(edge.clock_error_ms) > WRONG_CLOCK_MS && badge(`clock is ${duration(edge.clock_error_ms)} out`, "warning"),
    edge.damaged > 0 && badge("spool was damaged", "critical"));
  return card(`Edge ${edge.edge}`, table([
    { title: "Source", kind: "key", cell: ([name]) => name },
    { title: "State", kind: "text", cell: state },
    { title: "Rate", kind: "number", cell: ([, source]) => rate(source.rate) },
    ...ledgerColumns(MESSAGES, ([, source]) => source.ledger),
  ], Object.entries(edge.sources)), {
    note: edge.last_seen && badge([edge.silent ? "silent, last heard" : "heard", ago(edge.last_seen)], edge.silent ? "critical" : "good"),
    tools: vitals,
  });
}

const feedsCard = ({ feeds }) => card("Readings", table([
  { title: "Feed", kind: "key", cell: ([name]) => name },
  ...ledgerColumns(READINGS, ([, ledger]) => ledger),
], Object.entries(feeds)));

const workersCard = ({ workers }) => card("Workers", table([
  { title: "Worker", kind: "key", cell: (w) => h("span", { class: `state ${w.live ? "good" : "critical"}`, title: `Release ${w.version}` }, w.worker) },
  { title: "Since", cell: (w) => (w.live ? ago(w.started) : ["gone ", ago(w.time)]) },
  { title: "Tasks ready", kind: "number", cell: (w) => (w.live ? `${sum(w.tasks, (t) => t.ready)}/${w.tasks.length}` : "–") },
  { title: "Lag", kind: "number", cell: (w) => (w.live ? count(sum(w.tasks, (t) => t.lag)) : "–") },
  { title: "Memory", kind: "number", cell: (w) => (w.live ? bytes(w.memory_bytes) : "–") },
], workers));
