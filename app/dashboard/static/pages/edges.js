// The edges: a few in full, or a fleet summed up and listed, and one edge's own page.

import { get, refusal } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, rate, sum } from "../lib/format.js";
import { ledgerColumns, MESSAGES, tally } from "../lib/ledger.js";
import { badge, bar, card, choice, empty, heading, labels, loading, notice, search, state } from "../lib/parts.js";
import { changed, current, link } from "../lib/route.js";
import { Pager, sorted, table } from "../lib/table.js";
import { ago, duration } from "../lib/time.js";

const MOST_IN_FULL = 3;
const MOST_GROUPS = 8;
const WRONG_CLOCK_MS = 30000;
const TONES = { silent: "critical", overdue: "warning", "source down": "critical", "config refused": "warning", live: "good" };

const pager = new Pager(15);
const href = ({ edge }) => link(["pipeline", "edges", edge]);
const total = (edge, of) => sum(Object.values(edge.sources), of);
const relays = (edge) => (edge.via?.length ? edge.via.join(" → ") : "direct");
const configOf = ({ config }) => config?.slice(0, 8) ?? "unknown";

function condition(edge) {
  if (edge.state !== "live") return edge.state;
  if (Object.values(edge.sources).some((source) => source.problem)) return "source down";
  return edge.config_refused ? "config refused" : "live";
}

const gravity = (edge) => Object.keys(TONES).indexOf(condition(edge));

const COLUMNS = [
  { title: "Edge", kind: "key", sort: "edge", of: ({ edge }) => edge, cell: (edge) => h("a", { href: href(edge), title: edge.edge }, edge.edge) },
  { title: "State", sort: "state", of: gravity, cell: (edge) => state(condition(edge), TONES[condition(edge)]) },
  { title: "Heard", sort: "heard", of: (edge) => edge.last_seen, cell: (edge) => ago(edge.last_seen) },
  { title: "Relay", kind: "text", sort: "relay", of: relays, cell: relays },
  { title: "Config", sort: "config", of: configOf, cell: (edge) => h("code", {}, configOf(edge)) },
  { title: "Version", sort: "version", of: (edge) => edge.version, cell: (edge) => edge.version },
  ...[["Rate", (source) => source.rate, rate], ["Spooled", (source) => source.ledger.spooled, tally], ["Dead", (source) => source.ledger.dead, tally]]
    .map(([title, ofSource, show]) =>
      ({ title, kind: "number", sort: title.toLowerCase(), of: (edge) => total(edge, ofSource), cell: (edge) => show(total(edge, ofSource)) })),
  { title: "Tags", cell: (edge) => labels(edge.tags) },
];

const FACETS = { state: condition, relay: relays, config: configOf, version: (edge) => edge.version };

export function edgesView({ edges }) {
  if (!edges.length) return card("Edges", empty("No edge has reported yet."), { id: "edges" });
  if (edges.length <= MOST_IN_FULL) return h("div", { id: "edges" }, edges.map(edgeCard));
  const { query } = current();
  const words = (query.q ?? "").toLowerCase().split(/\s+/);
  const text = (edge) => [edge.edge, ...Object.entries(edge.tags).map((tag) => tag.join("="))].join(" ").toLowerCase();
  const found = edges.filter((edge) =>
    Object.entries(FACETS).every(([name, of]) => !query[name] || query[name] === of(edge)) && words.every((word) => text(edge).includes(word)));
  const page = pager.of(sorted(COLUMNS, found.toSorted((a, b) => gravity(a) - gravity(b))));
  return card("Edges", [
    h("div", { class: "facets" }, Object.keys(FACETS).map((name) => facet(name, edges))),
    found.length ? [table(COLUMNS, page.items, { id: ({ edge }) => edge, href, kind: "pinned" }), pager.view(page)] : empty("None match these filters."),
  ], { id: "edges", note: found.length < edges.length ? `${count(found.length)} of ${count(edges.length)}` : count(edges.length), tools: search("Search edges") });
}

/** How many edges have each value. Choosing one lists only those. */
function facet(name, edges) {
  const groups = [...Map.groupBy(edges, FACETS[name])].sort(([, a], [, b]) => b.length - a.length);
  const chosen = current().query[name];
  const item = ([text, members]) =>
    h("a", { href: changed({ [name]: text === chosen ? "" : text }), "aria-current": text === chosen && "true", "data-id": text },
      name === "state" ? state(text, TONES[text]) : h("span", {}, text), h("b", {}, count(members.length)));
  const all = [["", `All ${count(groups.length)}`], ...groups.map(([text, members]) => [text, `${text} (${count(members.length)})`])];
  return h("div", {}, h("h3", {}, name), groups.length > MOST_GROUPS ? choice(name, all, name) : groups.map(item));
}

function edgeCard(edge) {
  const { health } = edge;
  const full = health.spool_bytes / health.spool_limit_bytes;
  const sourceState = ([, source]) => {
    if (source.removed) return state("removed from the config", "idle");
    return edge.state === "live" ? state(source.problem ?? "listening", source.problem ? "critical" : "good") : state("unknown", "idle");
  };
  const vitals = h("div", { class: "vitals" },
    h("span", {}, "Relay", h("b", {}, relays(edge))),
    h("span", {}, "Config", h("code", {}, configOf(edge))),
    h("span", {}, "Version", h("b", {}, edge.version)),
    health.spool_limit_bytes > 0 && [
      h("span", {}, "Spool", bar(full, full > 0.8 ? "critical" : "info"), `${bytes(health.spool_bytes)} of ${bytes(health.spool_limit_bytes)}`),
      h("span", {}, `${bytes(health.disk_free_bytes)} disk free`),
      h("span", {}, `${bytes(health.memory_bytes)} memory`),
    ],
    labels(edge.tags),
    Math.abs(edge.clock_error_ms) > WRONG_CLOCK_MS && badge(`clock is ${duration(edge.clock_error_ms)} out`, "warning"),
    edge.damaged > 0 && badge("spool was damaged", "critical"));
  return card(`Edge ${edge.edge}`, [
    vitals,
    edge.config_refused && notice("warning", h("b", {}, "It refused an edit: "), edge.config_refused),
    table([
      { title: "Source", kind: "key", cell: ([name]) => name },
      { title: "State", kind: "wraps", cell: sourceState },
      { title: "Rate", kind: "number", cell: ([, source]) => rate(source.rate) },
      ...ledgerColumns(MESSAGES, ([, source]) => source.ledger),
    ], Object.entries(edge.sources), { kind: "pinned" }),
  ], { note: badge(h("span", {}, edge.state === "live" ? "heard " : `${edge.state}, last heard `, ago(edge.last_seen)), TONES[edge.state]) });
}

export function edgePage(app, [, id]) {
  async function load() {
    const edge = (await get(["status"])).edges.find((one) => one.edge === id);
    if (!edge) throw refusal(404, `no edge called ${id} has reported.`);
    return edge;
  }
  const view = (edge) => [
    heading(id, {
      trail: [["Pipeline", ["pipeline"]]],
      tools: h("a", { class: "button", href: link(["alerts"], { label: `edge=${id}` }) }, "Its built-in alerts"),
    }),
    edge ? edgeCard(edge) : loading(),
  ];
  return { load, view };
}
