// The mutes that stand or are planned, as the rows of a table.

import { h } from "./dom.js";
import { count } from "./format.js";
import { coverAll, unmuteButton } from "./mutes.js";
import { badge, card } from "./parts.js";
import { table } from "./table.js";
import { ago, at, now } from "./time.js";

const starts = ({ from, time }) => (from && Date.parse(from) > Date.parse(time) ? at(from) : ago(time));

/** Those that were made at once, as for a storm, are one row and are ended at once. */
export function mutesCard(app, pager, { items }) {
  if (!items.length) return null;
  const batches = Map.groupBy(items, ({ time, by, why, from, until }) => JSON.stringify([time, by, why, from, until]));
  const page = pager.of([...batches.values()]);
  return card("Mutes", [table([
    { title: "Covers", kind: "wraps", cell: (batch) => [coverAll(batch), Date.parse(batch[0].from) > now() && badge("planned", "info")] },
    { title: "By", kind: "text", cell: ([mute]) => mute.by },
    { title: "Why", kind: "wraps", cell: ([mute]) => mute.why },
    { title: "From", cell: ([mute]) => starts(mute) },
    { title: "Until", cell: ([mute]) => (mute.until ? at(mute.until) : "no end") },
    { title: "", kind: "actions", cell: (batch) => h("div", {}, unmuteButton(app, batch)) },
  ], page.items, { id: ([mute]) => mute.id, kind: "stacks" }), pager.view(page)], { note: count(items.length), id: "mutes" });
}
