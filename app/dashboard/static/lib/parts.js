// The pieces that pages are made of.

import { h, svg } from "./dom.js";
import { flatten, percent, value } from "./format.js";
import { icon } from "./icons.js";
import { isLoading } from "./polling.js";
import { amend, current, go, link, linkBack } from "./route.js";
import { withLocalTimes } from "./time.js";

const TYPING_MS = 250;

export const tone = (severity) =>
  ({ critical: "critical", error: "critical", info: "info" })[severity] ?? "warning";

export const badge = (text, kind = "idle", title) => h("span", { class: `badge ${kind}`, title }, text);
export const state = (text, kind) => h("span", { class: `state ${kind}` }, text);
export const notice = (kind, ...text) => h("p", { class: `notice ${kind}` }, text);

export const heading = (title, { trail = [], note, tools } = {}) =>
  h("header", { class: "heading" },
    h("div", {},
      trail.length > 0 &&
        h("p", { class: "trail" }, trail.map(([text, names]) => h("a", { href: linkBack(names) }, text))),
      h("h1", {}, title),
      note && h("p", { class: "note" }, note)),
    h("div", { class: "tools" }, tools));

export const card = (title, body, { note, tools, id } = {}) =>
  h("section", { class: "card", id, "data-id": !id && title },
    h("header", {}, h("h2", {}, title), h("span", { class: "note" }, note), h("div", { class: "tools" }, tools)),
    body);

export const empty = (...text) => h("p", { class: "empty" }, text);
export const loading = (share) => h("p", { class: "empty loading" }, "Loading…", share !== undefined && ` ${percent(share)}`);

/** In place of an answer that is fetched in the background, and has not come. */
export const awaited = ({ problem }) =>
  (problem && !isLoading(problem) ? empty("Not available: ", prose(problem.message)) : loading(problem?.progress));

export const stat = (label, figure, { kind = "", note, href } = {}) =>
  h(href ? "a" : "div", { class: `stat ${kind}`, href },
    h("span", {}, label), h("b", {}, figure), h("small", {}, note));

export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.filter(Boolean).map(([name, shown]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, shown instanceof Node ? shown : withLocalTimes(value(shown))))));

/** `href` is given NAME=VALUE. */
export const labels = (all, href) =>
  flatten(all).map(([name, shown]) =>
    h(href ? "a" : "span", { class: "label", href: href?.(`${name}=${shown ?? ""}`), title: href && "Show the alerts with this label" },
      `${name}: ${value(shown)}`));

/** The worker sets expressions between backticks. */
export const prose = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : withLocalTimes(part)));

export const bar = (share, kind = "info") =>
  svg("svg", { class: `bar ${kind}`, "aria-hidden": "true" },
    svg("rect", { class: "track", width: "100%", height: "100%", rx: 3 }),
    svg("rect", { width: `${Math.min(100, share * 100) || 0}%`, height: "100%", rx: 3 }));

/** Each of `all` is [text, names]. */
export const tabs = (all, chosen) =>
  h("nav", { class: "tabs" }, all.map(([text, names]) =>
    h("a", { href: link(names), "aria-current": text === chosen && "page" }, text)));

/** One that is `idle` keeps its place in the tab order, and so its focus. */
export const button = (text, onclick, { idle, ...attributes } = {}) =>
  h("button", { type: "button", "aria-disabled": idle && "true", onclick: idle ? null : onclick, ...attributes }, text);

export const iconButton = (name, label, onclick, idle) =>
  button(icon(name), onclick, { idle, class: "square", "aria-label": label, title: label });

let typing = 0;
export const search = (placeholder) =>
  h("input", {
    type: "search", placeholder, "aria-label": placeholder, value: current().query.q ?? "",
    oninput: ({ target }) => {
      clearTimeout(typing);
      typing = setTimeout(() => target.isConnected && amend({ q: target.value }), TYPING_MS);
    },
  });

export const named = (names) => [...new Set(names)].filter(Boolean).map((name) => [name, name]);

/** From [value, text] pairs. */
export const options = (pairs, chosen) =>
  pairs.map(([option, text]) => h("option", { value: option, selected: option === chosen }, text));

/** A drop-down for one parameter of the address. It shows a value that it does not offer, too. */
export function choice(name, pairs, label) {
  const chosen = current().query[name] ?? "";
  const all = pairs.some(([option]) => option === chosen) ? pairs : [...pairs, [chosen, chosen]];
  return h("select", {
    "aria-label": label, "data-id": name, class: chosen && "set",
    onchange: ({ target }) => go({ [name]: target.value }),
  }, options(all, chosen));
}

export const chip = (text, changes) =>
  button([h("span", {}, text), icon("close")], () => go(changes), { class: "set chip", title: "Remove this filter" });
