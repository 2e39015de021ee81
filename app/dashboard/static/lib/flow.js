// The config as a diagram, with what is passing through each part.

import { h, svg } from "./dom.js";
import { count, cut, rate, short, sum } from "./format.js";
import { link } from "./route.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, LANE, TOP] = [184, 62, 72, 12, 6, 30];
const UPSTREAM = { Sources: [], Feeds: ["Sources", "Feeds"], Rules: ["Feeds", "Rules"], Sinks: ["Feeds", "Rules"] };
const SOURCE_PROBLEMS = { down: "down on an edge", overdue: "an edge is not reporting", not_run: "no edge runs it" };
const LONGEST_NAME = 22;
const LONGEST_NOTE = 33;

export function flow(pipeline, status) {
  const columns = arrange(parts(pipeline, status));
  const placed = columns.flat();
  const width = columns.length * (WIDTH + GAP_X) - GAP_X + 2;
  const height = Math.max(TOP, ...placed.map((node) => node.y + node.height)) + 2;
  const heads = columns.map((column) => column.find((node) => node.group));
  const titles = heads.map(({ group, x }, n) =>
    group !== heads[n - 1]?.group && svg("text", { class: "title", x, y: 14 }, title(group, status)));
  return h("div", { class: "scroll flow" },
    svg("svg", { viewBox: `0 0 ${Math.max(0, width)} ${height}`, width: Math.max(0, width), role: "group", "aria-label": "The flow of data" },
      titles, placed.flatMap(wires), placed.filter((node) => node.name).map(box)));
}

function title(group, { stages }) {
  const lag = stages[{ Feeds: "route", Rules: "rules" }[group]]?.lag;
  return lag === undefined ? group : `${group} · lag ${short(lag)}`;
}

function parts({ sources, feeds, rules, sinks }, status) {
  const { rates, counts } = status;
  const tally = (n, word) => n > 0 && `${short(n)} ${word}`;
  const isRead = ({ name }) => [...rules, ...sinks].some(({ from }) => from.includes(name));
  const nodes = [
    ...sources.map(({ name, type }) => {
      const { state, rate: messages = 0, dead } = status.sources[name] ?? {};
      // Only edges count messages, so a source that passes none is judged by its feeds.
      const readings = feeds.filter(({ from }) => from.includes(name)).map((feed) => rates[`readings/${feed.name}`] ?? 0);
      const perSecond = type === "kafka" ? sum(readings) : messages;
      return {
        group: "Sources", name, type, perSecond, figure: rate(perSecond), from: [],
        trouble: tally(dead, "dead"), problem: SOURCE_PROBLEMS[state],
        href: dead > 0 && link(["pipeline", "dead"], { source: name }),
      };
    }),
    ...feeds.filter((feed) => feed.from.length || isRead(feed)).map(({ name, type, from, enriched_from: joined }) => ({
      group: "Feeds", name, from, type: joined.length ? `${type} + ${joined.join(", ")}` : type,
      href: link(["devices", name]),
      perSecond: rates[`readings/${name}`], figure: rate(rates[`readings/${name}`]),
      trouble: tally(status.feeds[name]?.dead, "dead"),
    })),
    ...rules.map(({ name, type, from, raises }) => ({
      group: "Rules", name, type, from, raises,
      href: link(["rules", name]),
      perSecond: (rates[`alerts/${name}`] ?? 0) + (rates[`windows/${name}`] ?? 0),
      figure: raises ? count(counts[`alerts/${name}`] ?? 0, "alert event") : count(counts[`windows/${name}`] ?? 0, "row"),
      trouble: tally(counts[`late/${name}`], "late"),
    })),
    ...sinks.map(({ name, type, from, run_on: runOn }) => ({
      group: "Sinks", name, type, from,
      figure: runOn === "edge" ? "on the edges" : `${short(counts[`written/${name}`] ?? 0)} sent`,
      problem: status.sinks[name]?.problem,
      trouble: tally(status.sinks[name]?.owed, "owed") || tally(status.sinks[name]?.dead, "dead"),
    })),
  ];
  const named = (node, name, groups) => nodes.find((other) => other !== node && other.name === name && groups.includes(other.group));
  for (const node of nodes) {
    const fromAlerts = node.group === "Sinks" && node.from.includes("alerts");
    node.inputs = nodes.filter((other) => fromAlerts && other.raises)
      .concat(node.from.map((name) => named(node, name, UPSTREAM[node.group])).filter(Boolean));
    node.height = HEIGHT;
  }
  return nodes;
}

/** Each part goes right of all that feed it, and as level with them as its neighbours allow. */
function arrange(nodes) {
  const depth = (node) =>
    Math.max(0, ...node.inputs.filter((input) => input.group === node.group).map((input) => 1 + depth(input)));
  const columns = Object.keys(UPSTREAM).flatMap((group) =>
    Object.values(Object.groupBy(nodes.filter((node) => node.group === group), depth)));
  columns.forEach((column, n) => column.forEach((node) => { node.column = n; }));
  for (const node of nodes) node.inputs = node.inputs.map((input) => reach(input, node.column - 1, columns));
  const heightOf = (column) => sum(column, (node) => node.height + GAP_Y);
  const tallest = Math.max(0, ...columns.map(heightOf));
  for (const column of columns) {
    const level = (node) => sum(node.inputs, middle) / node.inputs.length || Infinity;
    let y = TOP + (tallest - heightOf(column)) / 2;
    for (const node of column.sort((a, b) => level(a) - level(b) || 0)) {
      Object.assign(node, { x: 1 + node.column * (WIDTH + GAP_X), y });
      y += node.height + GAP_Y;
    }
  }
  return columns;
}

/** A wire that skips a column gets a lane of its own there, so that it runs behind no box. */
function reach(node, column, columns) {
  if (node.column >= column) return node;
  if (!node.lane) {
    node.lane = { column: node.column + 1, height: LANE, inputs: [node], perSecond: node.perSecond };
    columns[node.lane.column].push(node.lane);
  }
  return reach(node.lane, column, columns);
}

const middle = (node) => node.y + node.height / 2;

function wires(node) {
  return node.inputs.map((input) => {
    const [x1, y1, x2, y2] = [input.x + WIDTH, middle(input), node.x, middle(node)];
    const curve = `M${x1} ${y1}C${x1 + GAP_X / 2} ${y1} ${x1 + GAP_X / 2} ${y2} ${x2} ${y2}`;
    return svg("path", { class: `wire ${input.perSecond > 0 ? "busy" : ""}`, d: node.name ? curve : `${curve}h${WIDTH}` });
  });
}

function box(node) {
  return svg(node.href ? "a" : "g", { href: node.href, class: `node ${node.problem ? "failing" : ""}`, transform: `translate(${node.x} ${node.y})` },
    svg("title", {}, `${node.name}: ${node.problem ?? node.type}`),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    svg("text", { class: "name", x: 12, y: 20 }, cut(node.name, LONGEST_NAME)),
    svg("text", { class: "kind", x: 12, y: 35 }, cut(node.problem ?? node.type, LONGEST_NOTE)),
    svg("text", { class: "figure", x: 12, y: 52 }, node.figure),
    svg("text", { class: "trouble", x: WIDTH - 10, y: 52 }, node.trouble));
}
