// Choosing a period: a usual one, any two times, a step back or forth, or twice as much.

import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { iconButton, options } from "./parts.js";
import { describe, period, show, spanOf, SPANS } from "./period.js";
import { go } from "./route.js";
import { DAY, inputTime, now, zoneName } from "./time.js";

/** `usual` is the page's period while the address has none, and `unset` is what to call that. */
export function periodPicker(usual, unset) {
  const shown = periodIfRight(usual);
  const { from, to } = shown ?? { from: now() - DAY, to: now() };
  const length = to - from;
  const chosen = !shown || (unset && !shown.isChosen) ? "" : shown.span || "dates";
  const choices = [
    ...(unset || !shown ? [["", unset ?? "Choose a period"]] : []),
    ...(chosen === "dates" ? [["dates", describe(shown)]] : []),
    ...(chosen && shown.span && !Object.hasOwn(SPANS, chosen) ? [[chosen, spanOf(chosen).text]] : []),
    ...Object.entries(SPANS).map(([name, { text }]) => [name, text]),
  ];
  const upToNow = (end, size) => show(Math.min(end, Math.max(to, now())) - size, Math.min(end, Math.max(to, now())));
  return h("div", { class: "period", role: "group", "aria-label": "Time shown" },
    iconButton("earlier", "Earlier", () => show(from - length, from)),
    h("select", {
      "aria-label": "Period", title: shown && describe(shown),
      onchange: ({ target }) => target.value !== "dates" && go({ span: target.value, from: "", to: "" }),
    }, options(choices, chosen)),
    iconButton("later", "Later", () => upToNow(to + length, length), to >= now() - 1000),
    iconButton("wider", "Zoom out in time", () => upToNow(to + length / 2, 2 * length)),
    iconButton("calendar", "Choose dates", () => chooseDates(from, to)));
}

function periodIfRight(usual) {
  try {
    return period(usual);
  } catch {
    return null; // The page says what is wrong, and this is the way out.
  }
}

function chooseDates(from, to) {
  const input = (name, ms) => h("input", { type: "datetime-local", name, step: 1, required: true, value: inputTime(ms) });
  ask({
    title: "Choose dates",
    verb: "Show",
    failure: "Not shown",
    body: [
      h("p", { class: "note" }, `These are the records' own times, in ${zoneName()}.`),
      field("From", input("from", from)),
      field("To", input("to", to)),
    ],
    submit(form) {
      const [start, end] = [Date.parse(form.from), Date.parse(form.to)];
      if (!(start < end)) throw new Error("the end must be after the start.");
      show(start, end);
    },
  });
}
