// Acknowledging or muting one alert or many: the buttons and their dialogs.

import { act, PERIODS, until } from "./action-dialog.js";
import { send } from "./api.js";
import { count, cut } from "./format.js";
import { icon } from "./icons.js";
import { muteAlert, MUTED, muteEnd } from "./mutes.js";
import { button } from "./parts.js";

const MOST_AT_ONCE = 5000;

/** Gives how many actions were made. */
async function sendFor(ids, names, body) {
  const all = await ids;
  let made = 0;
  for (let start = 0; start < all.length; start += MOST_AT_ONCE) {
    made += (await send("POST", names, { ...body, ids: all.slice(start, start + MOST_AT_ONCE) })).total;
  }
  return made;
}

/** `ids` may be a promise, and `subject` says in words which alerts they are. */
export function acknowledge(app, ids, subject, done) {
  act(app, {
    title: "Acknowledge",
    explanation: `Tells others that you have ${subject} in hand, and stops the reminders.`,
    after: until([["", "As long as it is open"], ...PERIODS], ""),
    async submit(body) {
      const total = await sendFor(ids, ["acks"], body);
      done?.();
      return `Acknowledged ${count(total, "alert")}.`;
    },
  });
}

export function muteEach(app, ids, subject, done) {
  act(app, {
    title: "Mute",
    explanation: `Mutes ${subject}, each by its own rule and key. ${MUTED}`,
    after: muteEnd(),
    async submit(body) {
      const total = await sendFor(ids, ["mutes", "batch"], body);
      done();
      return `Made ${count(total, "mute")}.`;
    },
  });
}

export const takeBackButton = (app, { id, ack }) =>
  button("Take back acknowledgement", () => act(app, {
    title: "Take back", explanation: `Takes back ${ack.by}'s acknowledgement. Reminders will go on.`,
    submit: (who) => send("DELETE", ["alerts", id, "ack"], undefined, who).then(() => "Taken back."),
  }), { "data-id": "unack" });

export function handlingButtons(app, alert, roomy = false) {
  const subject = `${alert.rule} on ${cut(alert.key, 80)}`;
  return [
    !alert.ack && alert.state !== "resolved" &&
      button([icon("check"), "Acknowledge"], () => acknowledge(app, [alert.id], subject), { "data-id": "ack" }),
    !(alert.mute && alert.state === "firing") &&
      button([icon("mute"), roomy && "Mute"], () => muteAlert(app, alert), { "data-id": "mute", "aria-label": "Mute", title: "Mute" }),
  ];
}
