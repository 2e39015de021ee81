// The dialog that every action shares: who, why and until when.

import { ask, field, toast } from "./dialog.js";
import { h } from "./dom.js";
import { options } from "./parts.js";
import { HOUR, inputTime, iso, now } from "./time.js";

const STORED_NAME = "headwater.name";
export const PERIODS = [["30m", "30 minutes"], ["2h", "2 hours"], ["8h", "8 hours"], ["1d", "1 day"], ["7d", "7 days"]];

/** A drop-down whose last option is a time, which is then asked for. */
export function when(label, name, pairs, chosen, last) {
  const input = h("input", { type: "datetime-local", name: `${name}Time`, "aria-label": `${label}: ${last}`, hidden: true });
  const onchange = ({ target }) => {
    const isAsked = target.value === "time";
    Object.assign(input, { hidden: !isAsked, required: isAsked, value: input.value || inputTime(now() + HOUR).slice(0, 16) });
  };
  return h("div", { class: "when" }, field(label, h("select", { name, onchange }, options([...pairs, ["time", `${last}…`]], chosen))), input);
}

export const timeIn = (form, name) => (form[name] === "time" ? iso(Date.parse(form[`${name}Time`])) : form[name] || null);
export const until = (pairs, chosen) => when("For", "until", pairs, chosen, "Until a time");

/** Asks who and why. `submit` gets those with the times, and then the whole form. */
export function act(app, { explanation, before, after, submit, ...dialog }) {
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
