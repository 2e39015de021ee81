// The worker's clock, and times as people read them: always in the viewer's zone.

import { h } from "./dom.js";

export const [SECOND, MINUTE, HOUR, DAY] = [1000, 60000, 3600000, 86400000];
const UNITS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];
const STAMP = /(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z)/;

let skew = 0;
export const now = () => Date.now() + skew;

/** Takes the worker's time from a Date header, which has only whole seconds. */
export function setClock(date) {
  const apart = Date.parse(date) + 500 - Date.now();
  skew = Math.abs(apart) > 5000 ? apart : 0;
}

export const iso = (ms) => new Date(ms).toISOString();

export function duration(ms) {
  const seconds = Math.round(Math.abs(ms) / 1000);
  const found = UNITS.findIndex(([, size]) => seconds >= size);
  if (found < 0) return "0s";
  const [[unit, size], [nextUnit, nextSize] = []] = UNITS.slice(found);
  const [first, rest] = [Math.floor(seconds / size), Math.floor((seconds % size) / nextSize)];
  return `${first}${unit}${rest && first < 10 ? ` ${rest}${nextUnit}` : ""}`;
}

const formats = new Map();

/** With the date unless it is today, and the year unless it is this one. */
export function clock(time, { seconds = true, milliseconds = false, date = false } = {}) {
  const [moment, today] = [new Date(time), new Date(now())];
  const options = {
    ...((date || moment.toDateString() !== today.toDateString()) && { day: "numeric", month: "short" }),
    ...(moment.getFullYear() !== today.getFullYear() && { year: "numeric" }),
    hour: "2-digit", minute: "2-digit", hourCycle: "h23",
    ...(seconds && { second: "2-digit" }),
    ...(milliseconds && { fractionalSecondDigits: 3 }),
  };
  const name = Object.keys(options).join();
  if (!formats.has(name)) formats.set(name, new Intl.DateTimeFormat(undefined, options));
  return formats.get(name).format(moment);
}

export const at = (time, options) => h("time", { datetime: time, title: time }, clock(time, options));

export function ago(time) {
  const past = now() - Date.parse(time);
  const text = past < -5000 ? `in ${duration(past)}` : past < 1500 ? "now" : `${duration(past)} ago`;
  return h("time", { datetime: time, title: `${clock(time, { date: true })} (${time})` }, text);
}

/** The worker writes UTC into its sentences. */
export const withLocalTimes = (text) =>
  text.split(STAMP).map((part, n) => (n % 2 && Number.isFinite(Date.parse(part)) ? at(part) : part));

/** As a `datetime-local` input holds it. */
export const inputTime = (ms) => iso(ms - new Date(ms).getTimezoneOffset() * MINUTE).slice(0, 19);

export const zoneName = () => Intl.DateTimeFormat().resolvedOptions().timeZone;
