// Numbers, sizes and times as people read them.

import { now } from "./api.js";
import { h } from "./dom.js";

const formatter = (options) => new Intl.NumberFormat(undefined, options).format;
const whole = formatter({});
const precise = formatter({ maximumFractionDigits: 2, useGrouping: false });
const aligned = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2, useGrouping: false });
const small = formatter({ maximumSignificantDigits: 3 });
const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const COORDINATE = /(^|[._])(lat|latitude|lon|long|lng|longitude)$/i;
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

export const count = (n, noun) => (noun ? `${whole(n)} ${noun}${n === 1 ? "" : "s"}` : whole(n));
export const rate = (perSecond = 0) => `${compact(perSecond)}/s`;
export const short = compact;
export const sum = (items, pick = (n) => n) => items.reduce((total, item) => total + pick(item), 0);

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, n)) / 3));
  return `${small(n / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(ms) {
  const seconds = Math.round(Math.abs(ms) / 1000);
  const at = UNITS.findIndex(([, size]) => seconds >= size);
  if (at < 0) return "0s";
  const [[unit, size], [nextUnit, nextSize] = []] = UNITS.slice(at);
  const [first, rest] = [Math.floor(seconds / size), Math.floor((seconds % size) / nextSize)];
  return `${first}${unit}${rest && first < 10 ? ` ${rest}${nextUnit}` : ""}`;
}

/** In the viewer's time zone, with the date unless it is today. */
export function clock(time) {
  const moment = new Date(time);
  const today = moment.toDateString() === new Date(now()).toDateString();
  const options = { dateStyle: today ? undefined : "medium", timeStyle: "medium", hourCycle: "h23" };
  return moment.toLocaleString(undefined, options);
}

export const at = (time) => h("time", { datetime: time, title: time }, clock(time));

export function ago(time) {
  const past = now() - Date.parse(time);
  const text = past < -5000 ? `in ${duration(past)}` : past < 1500 ? "now" : `${duration(past)} ago`;
  return h("time", { datetime: time, title: time }, text);
}

export function value(shown, name = "") {
  if (shown === null || shown === undefined) return "–";
  if (typeof shown === "number") {
    if (COORDINATE.test(name)) return String(Number(shown.toFixed(5)));
    return Math.abs(shown) < 1 ? small(shown) : precise(shown);
  }
  const text = typeof shown === "object" ? JSON.stringify(shown) : String(shown);
  return text.length > 200 ? `${text.slice(0, 200)}…` : text;
}

/** Shows one column's values, with their decimal points in line. */
export function columnOf(values) {
  const fractional = values.some((one) => typeof one === "number" && !Number.isInteger(one));
  return (one) => (fractional && typeof one === "number" && (one === 0 || Math.abs(one) >= 1) ? aligned(one) : value(one));
}

/** Nested values as [dotted name, value] pairs. */
export function flatten(data, prefix = "") {
  return Object.entries(data ?? {}).flatMap(([name, item]) =>
    item && typeof item === "object" && !Array.isArray(item)
      ? flatten(item, `${prefix}${name}.`)
      : [[prefix + name, item]]);
}
