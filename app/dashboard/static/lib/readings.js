// What the pages about devices share.

import { h } from "./dom.js";
import { flatten } from "./format.js";
import { badge, state } from "./parts.js";
import { clock } from "./time.js";

export const NUMBERS = ["int", "float"];

export const flagBadges = (reading) => reading.flags.map((flag) =>
  (flag === "clock"
    ? badge("clock fault", "warning", reading.stamp && `The device said ${clock(reading.stamp)}`)
    : badge(flag)));

/** [dotted name, type] pairs: the feed's own first, then those that it was enriched with. */
export const fieldsOf = (feed) =>
  flatten(feed.fields).filter(([name, type]) => type !== "bytes" && ![feed.key, feed.time].includes(name))
    .sort(([a], [b]) => a.includes(".") - b.includes("."));

export const mapLegend = () =>
  h("span", { class: "legend note" }, state("no alert", "healthy"), state("info", "info"), state("warning", "warning"), state("critical", "critical"));
