// Acknowledging and muting: the buttons, their dialog, and how the result is shown.

import { now, send } from "./api.js";
import { h, icon } from "./dom.js";
import { clock } from "./format.js";
import { badge, tone } from "./parts.js";

const STORED_NAME = "headwater.name";
const PERIODS = [["30 minutes", 0.5], ["2 hours", 2], ["8 hours", 8], ["1 day", 24], ["7 days", 168]];

const field = (label, input) => h("label", {}, h("span", {}, label), input);
const options = (pairs, chosen) => pairs.map(([text, value]) => h("option", { value, selected: value === chosen }, text));

function ask(app, { title, explanation, fields, periods, chosen, submit }) {
  const problem = h("p", { class: "problem", role: "alert" });
  const onsubmit = async (event) => {
    event.preventDefault();
    const { by, why, hours, scope } = Object.fromEntries(new FormData(event.target));
    const until = hours ? new Date(now() + hours * 3600000).toISOString() : null;
    localStorage.setItem(STORED_NAME, by);
    try {
      await submit({ by, why, until }, scope);
      dialog.close();
      app.refresh();
    } catch (error) {
      problem.textContent = `Not saved: ${error.message}`;
    }
  };
  const name = localStorage.getItem(STORED_NAME);
  const dialog = h("dialog", { "aria-label": title },
    h("form", { onsubmit },
      h("h2", {}, title),
      h("p", { class: "note" }, explanation),
      fields,
      field("Your name", h("input", { name: "by", required: true, maxlength: 200, value: name })),
      field("Why", h("input", { name: "why", maxlength: 2000, autofocus: Boolean(name) })),
      field("For", h("select", { name: "hours" }, options(periods, chosen))),
      problem,
      h("footer", {},
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h("button", { class: "primary" }, title))));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.appendChild(dialog).showModal();
}

function acknowledge(app, alert) {
  ask(app, {
    title: "Acknowledge",
    explanation: `Tells others that you have ${alert.rule} on ${alert.key} in hand, and stops its reminders.`,
    periods: [["As long as it is open", ""], ...PERIODS],
    submit: (body) => send("POST", ["alerts", alert.id, "ack"], body),
  });
}

function mute(app, { rule, key, labels }) {
  const plain = Object.entries(labels ?? {}).filter(([, it]) => it !== "" && ["string", "number"].includes(typeof it));
  const scopes = [{ rule, key }, { key }, { rule }, ...plain.map(([name, it]) => ({ labels: { [name]: String(it) } }))];
  ask(app, {
    title: "Mute",
    explanation: "Muted alerts still fire and are still shown, but notify nobody.",
    fields: field("What", h("select", { name: "scope" }, options(scopes.map((s, n) => [covers(s), n])))),
    periods: [...PERIODS, ["Until unmuted", ""]],
    chosen: 2,
    submit: (body, scope) => send("POST", ["mutes"], { ...body, ...scopes[scope], exact: true }),
  });
}

export const covers = ({ rule, key, labels = {} }) =>
  [`${rule ?? "Every rule"} on ${key ?? "every key"}`, ...Object.entries(labels).map((label) => label.join("="))].join(", ");

export const describe = ({ by, why, until }) =>
  `${by}${why && `: ${why}`}${until ? ` (until ${clock(until)})` : ""}`;

export function withdrawButton(app, label, names) {
  const onclick = () => send("DELETE", names, undefined, { by: localStorage.getItem(STORED_NAME) ?? "" })
    .then(app.refresh, (error) => alert(`Not saved: ${error.message}`));
  return h("button", { onclick }, label);
}

export function handlingButtons(app, alert, roomy = false) {
  return [
    !alert.ack && alert.state !== "resolved" &&
      h("button", { "data-id": "ack", onclick: () => acknowledge(app, alert) }, icon("check"), "Acknowledge"),
    !alert.mute &&
      h("button", { "data-id": "mute", "aria-label": "Mute", title: "Mute", onclick: () => mute(app, alert) }, icon("mute"), roomy && "Mute"),
  ];
}

// A mute that was set after an alert ended kept nobody from hearing of it.
const wasMuted = ({ state, time, delay_ms: delay = 0, mute: muted }) =>
  muted && (state === "firing" || Date.parse(muted.time) <= Date.parse(time) + delay);

export const handlingBadges = (alert) => [
  alert.ack && badge([icon("check"), `Acknowledged by ${alert.ack.by}`], "good", describe(alert.ack)),
  wasMuted(alert) && badge([icon("mute"), "Muted"], "idle", describe(alert.mute)),
  alert.inhibited_by && badge(`Held by ${alert.inhibited_by.rule}`, "idle", `${alert.inhibited_by.rule} on ${alert.inhibited_by.key}`),
  alert.rose_from && badge(`Rose from ${alert.rose_from}`, tone(alert.severity)),
];
