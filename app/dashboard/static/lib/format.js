// Numbers, sizes and values as people read them.

import { h } from "./dom.js";

const formatter = (options) => new Intl.NumberFormat(undefined, options).format;
const whole = formatter({});
const small = formatter({ maximumSignificantDigits: 3 });
const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const COORDINATE = /(^|[._])(lat|latitude|lon|long|lng|longitude)$/i;
const LONGEST_TEXT = 300;
const MOST_EXACT_PLACES = 6;

export const count = (n, noun) => (noun ? `${whole(n)} ${noun}${n === 1 ? "" : "s"}` : whole(n));
export const rate = (perSecond = 0) => `${compact(perSecond)}/s`;
export const short = compact;
export const percent = (share) => `${Math.floor(share * 100)}%`;
export const sum = (items, pick = (n) => n) => items.reduce((total, item) => total + pick(item), 0);

export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, n)) / 3));
  return `${small(n / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** Never splits a character. */
export function cut(text, most) {
  const characters = [...text.slice(0, 2 * most + 2)];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

/** Whole and unrounded. */
export const exact = (shown) =>
  (typeof shown === "object"
    ? JSON.stringify(shown, (_, item) => (typeof item === "bigint" ? JSON.rawJSON(String(item)) : item))
    : String(shown));

/** A number has every digit. Only long text is cut. */
export const value = (shown) => (shown === null || shown === undefined ? "–" : cut(exact(shown), LONGEST_TEXT));

const placesOf = (number) => (/e/.test(number) ? Infinity : (String(number).split(".")[1] ?? "").length);

/** Shows one column's values with their decimal points in line. Pointing at a rounded one gives it whole. */
export function columnOf(values, name = "") {
  const numbers = values.filter((one) => typeof one === "number");
  const needed = Math.max(0, ...numbers.map(placesOf));
  const digits = Math.floor(Math.log10(Math.max(...numbers.map(Math.abs))));
  const enough = COORDINATE.test(name) ? 5 : Math.max(2, Math.min(8, 3 - digits));
  const places = needed <= MOST_EXACT_PLACES ? needed : enough;
  return (one) => {
    if (typeof one !== "number") return value(one);
    const fixed = one.toFixed(places);
    const text = one && !Number(fixed) ? one.toPrecision(3) : fixed;
    return Number(text) === one ? text : h("span", { class: "rounded", title: one }, text);
  };
}

/** Nested values as [dotted name, value] pairs. */
export function flatten(data, prefix = "") {
  return Object.entries(data ?? {}).flatMap(([name, item]) =>
    item && typeof item === "object" && !Array.isArray(item)
      ? flatten(item, `${prefix}${name}.`)
      : [[prefix + name, item]]);
}

export const dotted = (data) => Object.fromEntries(flatten(data));
