// Making a mute, for an alert or ahead of time, and ending one or many.

import { act, PERIODS, timeIn, until, when } from "./action-dialog.js";
import { labelNames } from "./alert-filters.js";
import { send } from "./api.js";
import { field, toast } from "./dialog.js";
import { h, render } from "./dom.js";
import { count, cut } from "./format.js";
import { button, named, options } from "./parts.js";

const MOST_NAMED = 6;
export const MUTED = "Muted alerts still fire and are still shown, but notify nobody.";

export const muteEnd = () => until([...PERIODS, ["", "Until unmuted"]], "2h");

const isBlank = ({ rule, key, labels = {} }) => !rule && !key && !Object.keys(labels).length;

/** A mute's dialog, which says as it is filled in how many open alerts that would cover. */
function mute(app, title, before, scopeIn) {
  const reach = h("p", { class: "reach note", "aria-live": "polite" });
  let asked = "";
  async function onchange(form) {
    const scope = scopeIn(form);
    if (asked === JSON.stringify(scope)) return;
    const mine = (asked = JSON.stringify(scope));
    const text = isBlank(scope) ? "" : await send("POST", ["mutes", "preview"], { ...scope, by: "", until: "1h" })
      .then(({ covers: n }) => `This covers ${n ? count(n, "open alert") : "no open alert"} now.`, (error) => error.message);
    if (mine === asked) render(reach, text);
  }
  act(app, {
    title, verb: "Mute", explanation: MUTED, before: [before, reach], onchange,
    after: h("div", { class: "pair" }, when("Starts", "from", [["", "Now"]], "", "At a time"), muteEnd()),
    async submit(body, form) {
      const scope = scopeIn(form);
      if (isBlank(scope)) throw new Error("name a rule, a key or a label. To mute everything, give * as the key.");
      const made = await send("POST", ["mutes"], { ...body, ...scope, from: timeIn(form, "from") });
      return `${made.from ? "Planned a mute of" : "Muted"} ${covers(made)}.`;
    },
  });
}

export function muteAlert(app, { rule, key, labels }) {
  const plain = Object.entries(labels ?? {}).filter(([, it]) => it !== "" && ["string", "number", "bigint"].includes(typeof it));
  const scopes = [{ rule, key }, { key }, { rule }, ...plain.map(([name, it]) => ({ labels: { [name]: String(it) } }))];
  const what = field("What", h("select", { name: "scope" }, options(scopes.map((scope, n) => [n, covers(scope)]))));
  mute(app, "Mute", what, (form) => ({ ...scopes[form.scope], exact: true }));
}

/** For what may have no alert yet. A `key` that is given is one device's, whatever it holds. */
export function planMute(app, { rule = "", key = "", label = "" } = {}) {
  const { rules, built_in_rules: builtIn } = app.pipeline;
  const [, name = "", text = ""] = label.match(/^(.*?)=(.*)$/s) ?? [];
  const names = named([...labelNames(app), name]);
  const body = [
    h("div", { class: "pair" },
      field("Rule", h("select", { name: "rule" }, options([["", "Every rule"], ...named([...rules.map((one) => one.name), ...builtIn])], rule))),
      field("Key", h("input", { name: "key", value: key, autofocus: !(key || rule || label), placeholder: "Any, or like S03-*" }))),
    h("div", { class: "pair" },
      field("Label", h("select", { name: "label" }, options(names, name))),
      field("With the value", h("input", { name: "text", value: text, placeholder: "Any" }))),
  ];
  mute(app, "Plan a mute", body, (form) => {
    const isGiven = key !== "" && form.key === key.replace(/[\r\n]/g, "");
    const labels = form.text.trim() ? { [form.label]: form.text.trim() } : {};
    return { rule: form.rule || null, key: isGiven ? key : form.key.trim() || null, exact: isGiven, labels };
  });
}

export const covers = ({ rule, key, labels = {} }) =>
  [`${rule ?? "Every rule"} on ${cut(key ?? "every key", 80)}`, ...Object.entries(labels).map((label) => label.join("="))].join(", ");

export const coverAll = ([first, ...others]) => `${covers(first)}${others.length ? `, and ${count(others.length)} more` : ""}`;

/** First shows what it will lift, since a mute may cover far more than the alert at hand. `mutes` were made at once. */
async function unmute(app, mutes) {
  const [ids, [{ by, why }]] = [mutes.map(({ id }) => id), mutes];
  const found = await send("POST", ["unmutes", "preview"], { ids }).catch((error) => toast(`Not unmuted: ${error.message}`, "critical"));
  if (!found) return;
  const { lifts, items } = found;
  const others = found.covers - lifts;
  const lifted = h("div", { class: `notice ${lifts > 1 ? "warning" : "info"}` },
    h("b", {}, lifts ? `${count(lifts, "open alert")} will notify again.` : "No open alert will notify again."),
    others > 0 && ` Other mutes still cover ${count(others)}.`,
    lifts > 0 && h("ul", {},
      items.slice(0, MOST_NAMED).map((alert) => h("li", {}, covers({ rule: alert.rule, key: alert.key }))),
      lifts > MOST_NAMED && h("li", {}, `and ${count(lifts - MOST_NAMED)} more`)));
  act(app, {
    title: "Unmute", before: lifted,
    explanation: `Ends ${by}'s mute of ${coverAll(mutes)}${why && ` (${why})`}.`,
    submit: (who) => send("POST", ["unmutes"], { ...who, ids }).then(() => `Unmuted ${coverAll(mutes)}.`),
  });
}

export const unmuteButton = (app, mutes) => button("Unmute", () => unmute(app, mutes), { "data-id": "unmute" });
