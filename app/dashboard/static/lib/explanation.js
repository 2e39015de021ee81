// Why a rule fired, or did not: its conditions with their values, its readings, and the rule as it then was.

import { h } from "./dom.js";
import { count, dotted, flatten, value } from "./format.js";
import { badge, card, empty, facts, prose } from "./parts.js";
import { table } from "./table.js";
import { at, clock } from "./time.js";

const MOST_READINGS = 12;

export function why({ summary, notes, conditions }) {
  const rows = conditions.flatMap((check) => [{ ...check, depth: 0 }, ...check.parts]);
  const shown = (row) =>
    (typeof row.value === "boolean" ? badge(String(row.value), row.value ? "info" : "idle") : row.shown || value(row.value));
  return [
    h("p", { class: "prose" }, prose(summary)),
    notes.map((note) => h("p", { class: "prose note" }, "Note: ", prose(note))),
    rows.length > 0 && table([
      { title: "Setting", cell: (row) => row.setting },
      { title: "At", cell: (row) => row.time && at(row.time) },
      { title: "Expression", kind: "wraps", cell: (row) => h("code", {}, "\u00a0\u00a0".repeat(row.depth), row.text) },
      { title: "Value", kind: "wraps", cell: shown },
    ], rows, { kind: "dense" }),
  ];
}

/** The readings and rows that it judged, and what they were enriched with. */
export const evidence = (found) => [
  found.rows.length > 0 && rowsCard(found.rows),
  found.readings.length > 0 && readingsCard(found),
  found.enrichment.length > 0 && h("div", { class: "grid top" }, found.enrichment.map(({ name, kind, source, value: joined }) =>
    card(name, joined ? facts(flatten(joined)) : empty("None was found"), { note: `${kind} ${source ?? "service"}, as it was then` }))),
];

export function definitionCard({ definition, deployed, edited_since: edited }) {
  const note = [deployed && `as deployed ${clock(deployed)}`, edited && badge("edited since", "warning")];
  return definition && card("Rule", h("pre", { tabindex: 0 }, definition), { note });
}

function rowsCard(rows) {
  const names = [...new Set(rows.flatMap((row) => Object.keys(row.values)))];
  return card("Windows", table([
    { title: "Start", cell: (row) => at(row.start) },
    { title: "End", cell: (row) => at(row.end) },
    ...names.map((name) => ({ title: name, kind: "number", cell: (row) => value(row.values[name]) })),
  ], rows, { kind: "dense" }));
}

function readingsCard({ key, readings: all, readings_left_out: leftOut, fields }) {
  const rows = all.filter((reading, n) => reading.role || n >= all.length - MOST_READINGS)
    .map((reading) => ({ ...reading, data: dotted(reading.data) }));
  const known = [...new Set(rows.flatMap((row) => Object.keys(row.data)))];
  const read = known.filter((name) => fields.includes(name));
  const total = all.length + leftOut;
  return card("Readings", table([
    { title: "Time", cell: (row) => at(row.time) },
    { title: "Role", cell: (row) => row.role && badge(row.role) },
    ...(read.length ? read : known).map((name) => ({ title: name, kind: "text", cell: (row) => value(row.data[name]) })),
    ...(rows.some((row) => row.key !== key) ? [{ title: "Device", kind: "text", cell: (row) => row.key }] : []),
    { title: "Edge", kind: "text", cell: (row) => row.edge && `${row.edge}/${row.source}` },
    { title: "Offset", cell: (row) => (row.offset === null ? null : `${row.partition}:${row.offset}`) },
  ], rows, { kind: "dense" }), { note: total > rows.length ? `${count(rows.length)} of ${count(total)}, so a jump in time here is not a gap` : "" });
}
