// Why an alert fired: its conditions with their values, its readings, and its rule as it then was.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { at, clock, count, flatten, value } from "../lib/format.js";
import { badge, card, empty, facts, loading, table } from "../lib/parts.js";

const RETRY_MS = 10000;
const MOST_READINGS = 12;
const TIME = /(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z)/;

export class Explanation {
  #asked = "";
  #found = null;
  #problem = "";

  constructor(app) {
    this.app = app;
  }

  /** Called at each refresh of the alert's page, which does not wait for the answer. */
  async load(alert) {
    this.rule = this.app.pipeline.rules.find(({ name }) => name === alert.rule);
    if (this.#asked === alert.state) return;
    this.#asked = alert.state;
    get(["alerts", alert.id, "explanation"])
      .then((found) => { this.#found = found; }, (error) => {
        this.#problem = error.message;
        setTimeout(() => { this.#asked = ""; }, RETRY_MS);
      })
      .then(() => this.app.draw());
  }

  get band() {
    return this.#found?.band;
  }

  view() {
    const found = this.#found;
    const definition = found?.rule.definition ?? this.rule?.definition;
    const waiting = this.#problem ? empty(`No explanation yet: ${this.#problem}`) : loading();
    return h("div", { id: "explanation" },
      card("Why", found ? why(found) : waiting),
      found?.readings.length > 0 && readings(found),
      h("div", { class: "grid top" }, found?.enrichment.map(({ name, kind, source, value: joined }) =>
        card(name, joined ? facts(flatten(joined)) : empty("None was found"),
          { note: `${kind} ${source ?? "service"}, as it was then` }))),
      definition && card("Rule", h("pre", {}, definition), { note: found && version(found.rule) }));
  }
}

const version = ({ deployed, edited_since: edited }) =>
  deployed && `as deployed ${clock(deployed)}${edited ? "; edited since" : ""}`;

const withLocalTimes = (text) => text.split(TIME).map((part, n) => (n % 2 ? at(part) : part));

// The summary sets expressions between backticks.
const prose = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : withLocalTimes(part)));

function why({ summary, notes, conditions }) {
  const rows = conditions.flatMap((check) => [{ ...check, depth: 0 }, ...check.parts]);
  const shown = (held) =>
    (typeof held === "boolean" ? badge(String(held), held ? "info" : "idle") : value(held));
  return [
    h("p", { class: "prose" }, prose(summary)),
    notes.map((note) => h("p", { class: "prose note" }, "Note: ", prose(note))),
    rows.length > 0 && table([
      { title: "Setting", cell: (row) => row.setting },
      { title: "At", cell: (row) => row.time && at(row.time) },
      { title: "Expression", kind: "expression", cell: (row) => h("code", {}, "\u00a0\u00a0".repeat(row.depth), row.text) },
      { title: "Value", cell: (row) => shown(row.value) },
    ], rows),
  ];
}

function readings({ key, readings: all, readings_left_out: leftOut, conditions }) {
  const rows = all.filter((reading, n) => reading.role || n >= all.length - MOST_READINGS);
  const read = new Set(conditions.flatMap(({ text }) => text.split(/[^\w.]+/)));
  const fields = rows.map((row) => Object.fromEntries(flatten(row.data)));
  const known = [...new Set(fields.flatMap(Object.keys))];
  const names = known.some((name) => read.has(name)) ? known.filter((name) => read.has(name)) : known.slice(0, 4);
  const total = all.length + leftOut;
  return card("Readings", table([
    { title: "Time", cell: (row) => at(row.time) },
    { title: "Role", cell: (row) => row.role && badge(row.role) },
    ...names.map((name) => ({ title: name, cell: (row) => value(fields[rows.indexOf(row)][name], name) })),
    ...(rows.some((row) => row.key !== key) ? [{ title: "Device", cell: (row) => row.key }] : []),
    { title: "Edge", cell: (row) => row.edge && `${row.edge}/${row.source}` },
    { title: "Offset", cell: (row) => (row.offset === null ? null : `${row.partition}:${row.offset}`) },
  ], rows), { note: total > rows.length ? `${count(rows.length)} of ${count(total)}` : "" });
}
