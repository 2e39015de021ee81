// Acknowledging and muting: the buttons and their dialogs.

import { labelNames } from "./alert-filters.js";
import { send } from "./api.js";
import { ask, field, toast } from "./dialog.js";
import { h, render } from "./dom.js";
import { count, cut } from "./format.js";
import { icon } from "./icons.js";
import { button, named, options } from "./parts.js";
import { HOUR, inputTime, iso, now } from "./time.js";

const STORED_NAME = "headwater.name";
const PERIODS = [["30m", "30 minutes"], ["2h", "2 hours"], ["8h", "8 hours"], ["1d", "1 day"], ["7d", "7 days"]];
const MUTED = "Muted alerts still fire and are still shown, but notify nobody.";
const MOST_NAMED = 6;

/** A drop-down whose last option is a time, which is then asked for. */
function when(label, name, pairs, chosen, last) {
  const input = h("input", { type: "datetime-local", name: `${name}Time`, "aria-label": `${label}: ${last}`, hidden: true });
  const onchange = ({ target }) => {
    const isAsked = target.value === "time";
    Object.assign(input, { hidden: !isAsked, required: isAsked, value: input.value || inputTime(now() + HOUR).slice(0, 16) });
  };
  return h("div", { class: "when" }, field(label, h("select", { name, onchange }, options([...pairs, ["time", `${last}…`]], chosen))), input);
}

const timeIn = (form, name) => (form[name] === "time" ? iso(Date.parse(form[`${name}Time`])) : form[name] || null);
const until = (pairs, chosen) => when("For", "until", pairs, chosen, "Until a time");
const muteEnd = () => until([...PERIODS, ["", "Until unmuted"]], "2h");

/** Asks who and why. `submit` gets those with the times, and then the whole form. */
function act(app, { explanation, before, after, submit, ...dialog }) {
  const name = localStorage.getItem(STORED_NAME);
  ask({
    ...dialog,
    body: [
      h("p", { class: "note" }, explanation), before,
      field("Your name", h("input", { name: "by", required: true, maxlength: 200, value: name, autofocus: !name })),
      field("Why", h("input", { name: "why", maxlength: 2000, autofocus: Boolean(name) })),
      after,
    ],
    async submit(form) {
      localStorage.setItem(STORED_NAME, form.by);
      toast(await submit({ by: form.by, why: form.why, ...("until" in form && { until: timeIn(form, "until") }) }, form));
      app.refresh();
    },
  });
}

/** `which` is { ids } or { filter }, and `subject` says that in words. */
export function acknowledge(app, which, subject, done) {
  act(app, {
    title: "Acknowledge",
    explanation: `Tells others that you have ${subject} in hand, and stops the reminders.`,
    after: until([["", "As long as it is open"], ...PERIODS], ""),
    async submit(body) {
      const { total } = await send("POST", ["acks"], { ...which, ...body });
      done?.();
      return `Acknowledged ${count(total, "alert")}.`;
    },
  });
}

export function muteEach(app, which, subject, done) {
  act(app, {
    title: "Mute",
    explanation: `Mutes ${subject}, each by its own rule and key. ${MUTED}`,
    after: muteEnd(),
    async submit(body) {
      const { total } = await send("POST", ["mutes", "batch"], { ...which, ...body });
      done();
      return `Made ${count(total, "mute")}.`;
    },
  });
}

/** A mute's dialog, which says as it is filled in how many open alerts that would cover. */
function mute(app, title, before, scopeIn) {
  const reach = h("p", { class: "reach note", "aria-live": "polite" });
  let asked = "";
  async function onchange(form) {
    const scope = scopeIn(form);
    if (asked === JSON.stringify(scope)) return;
    const mine = (asked = JSON.stringify(scope));
    const text = await send("POST", ["mutes", "preview"], { ...scope, by: "", until: "1h" })
      .then(({ covers: n }) => `${covers(scope)}: ${n ? count(n, "alert") : "no alert"} of those ${n > 1 ? "are" : "is"} open now.`, (error) => error.message);
    if (mine === asked) render(reach, text);
  }
  act(app, {
    title, verb: "Mute", explanation: MUTED, before: [before, reach], onchange,
    after: h("div", { class: "pair" }, when("Starts", "from", [["", "Now"]], "", "At a time"), muteEnd()),
    async submit(body, form) {
      const made = await send("POST", ["mutes"], { ...body, ...scopeIn(form), from: timeIn(form, "from") });
      return `${made.from ? "Planned a mute of" : "Muted"} ${covers(made)}.`;
    },
  });
}

function muteAlert(app, { rule, key, labels }) {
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
      field("Key", h("input", { name: "key", value: key, placeholder: "Every key; or S03-*" }))),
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

/** First shows what it will lift, since a mute may cover far more than the alert at hand. */
async function unmute(app, id) {
  const found = await send("POST", ["mutes", id, "preview"]).catch((error) => toast(`Not unmuted: ${error.message}`, "critical"));
  if (!found) return;
  const { mute: muted, lifts, items } = found;
  const others = found.covers - lifts;
  const lifted = h("div", { class: `notice ${lifts > 1 ? "warning" : "info"}` },
    h("b", {}, lifts ? `${count(lifts, "open alert")} will notify again.` : "No open alert will notify again."),
    others > 0 && ` Other mutes still cover ${count(others)}.`,
    lifts > 0 && h("ul", {},
      items.slice(0, MOST_NAMED).map((alert) => h("li", {}, covers({ rule: alert.rule, key: alert.key }))),
      lifts > MOST_NAMED && h("li", {}, `and ${count(lifts - MOST_NAMED)} more`)));
  act(app, {
    title: "Unmute", before: lifted,
    explanation: `Ends ${muted.by}'s mute of ${covers(muted)}${muted.why && ` (${muted.why})`}.`,
    submit: (who) => send("DELETE", ["mutes", id], undefined, who).then(() => `Unmuted ${covers(muted)}.`),
  });
}

export const unmuteButton = (app, { id }) => button("Unmute", () => unmute(app, id), { "data-id": "unmute" });

export const takeBackButton = (app, { id, ack }) =>
  button("Take back acknowledgement", () => act(app, {
    title: "Take back", explanation: `Takes back ${ack.by}'s acknowledgement. Reminders will go on.`,
    submit: (who) => send("DELETE", ["alerts", id, "ack"], undefined, who).then(() => "Taken back."),
  }), { "data-id": "unack" });

export function handlingButtons(app, alert, roomy = false) {
  const subject = `${alert.rule} on ${cut(alert.key, 80)}`;
  return [
    !alert.ack && alert.state !== "resolved" &&
      button([icon("check"), "Acknowledge"], () => acknowledge(app, { ids: [alert.id] }, subject), { "data-id": "ack" }),
    !(alert.mute && alert.state === "firing") &&
      button([icon("mute"), roomy && "Mute"], () => muteAlert(app, alert), { "data-id": "mute", "aria-label": "Mute", title: "Mute" }),
  ];
}
