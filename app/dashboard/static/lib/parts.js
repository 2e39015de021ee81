// The pieces that pages are made of.

import { h, svg } from "./dom.js";
import { count, value } from "./format.js";
import { current, link, setQuery } from "./route.js";

const TYPING_MS = 250;

export const tone = (severity) =>
  ({ critical: "critical", error: "critical", info: "info" })[severity] ?? "warning";

export const badge = (text, kind = "idle", title) => h("span", { class: `badge ${kind}`, title }, text);

export const heading = (title, { trail = [], note, tools } = {}) =>
  h("header", { class: "heading" },
    h("div", {},
      trail.length > 0 &&
        h("p", { class: "trail" }, trail.map(([text, names]) => h("a", { href: link(names) }, text))),
      h("h1", {}, title),
      note && h("p", { class: "note" }, note)),
    h("div", { class: "tools" }, tools));

export const card = (title, body, { note, tools, id } = {}) =>
  h("section", { class: "card", id },
    h("header", {}, h("h2", {}, title), h("span", { class: "note" }, note), h("div", { class: "tools" }, tools)),
    body);

export const empty = (text) => h("p", { class: "empty" }, text);
export const loading = () => h("p", { class: "empty loading" }, "Loading…");

export const stat = (label, figure, { kind = "", note, href } = {}) =>
  h(href ? "a" : "div", { class: `stat ${kind}`, href },
    h("span", {}, label), h("b", {}, figure), h("small", {}, note));

export const facts = (pairs) =>
  h("dl", { class: "facts" }, pairs.filter(Boolean).map(([name, shown]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, shown instanceof Node ? shown : value(shown, name)))));

export const bar = (share, kind = "info") =>
  svg("svg", { class: `bar ${kind}`, "aria-hidden": "true" },
    svg("rect", { class: "track", width: "100%", height: "100%", rx: 3 }),
    svg("rect", { width: `${Math.min(100, share * 100) || 0}%`, height: "100%", rx: 3 }));

export const tabs = (section, names, chosen) =>
  h("nav", { class: "tabs" }, names.map((name) =>
    h("a", { href: link([section, name]), "aria-current": name === chosen && "page" }, name)));

let typing = 0;
export const search = (placeholder) =>
  h("input", {
    type: "search", placeholder, "aria-label": placeholder, value: current().query.q ?? "",
    oninput: ({ target }) => {
      clearTimeout(typing);
      typing = setTimeout(() => target.isConnected && setQuery({ q: target.value }), TYPING_MS);
    },
  });

/** A drop-down for one parameter of the address. Options are [value, text] pairs. */
export function choice(name, options, label) {
  const chosen = current().query[name] ?? "";
  return h("select", {
    "aria-label": label, class: chosen && "set",
    onchange: ({ target }) => setQuery({ [name]: target.value }),
  }, options.map(([option, text]) => h("option", { value: option, selected: option === chosen }, text)));
}

const SPANS = { "": ["15 minutes", 15], "1h": ["hour", 60], "6h": ["6 hours", 360], "24h": ["24 hours", 1440] };
export const spanChoice = () =>
  choice("span", Object.entries(SPANS).map(([name, [text]]) => [name, `Last ${text}`]), "Period");
export const spanMs = () => (SPANS[current().query.span] ?? SPANS[""])[1] * 60000;

/** A column is { title, cell(item), kind?, sort? }. */
export function table(columns, items, { id, href, kind = "", sorted = "" } = {}) {
  const { sort = sorted, order = "asc" } = current().query;
  const head = (column) => {
    const active = column.sort === sort;
    const flipped = order === "asc" ? "desc" : "asc";
    const first = column.kind === "number" ? "desc" : "asc";
    const onclick = () => setQuery({ sort: column.sort, order: active ? flipped : first });
    return h("th", { class: column.kind, "aria-sort": active && `${order}ending` },
      column.sort ? h("button", { onclick }, column.title) : column.title);
  };
  const follow = (item) => ({ target }) => {
    if (!target.closest("a, button") && getSelection().isCollapsed) location.assign(href(item));
  };
  const row = (item) =>
    h("tr", { "data-id": id?.(item), class: href && "linked", onclick: href ? follow(item) : null },
      columns.map((column) => h("td", { class: column.kind }, column.cell(item))));
  return h("div", { class: "scroll" },
    h("table", { class: kind }, h("thead", {}, h("tr", {}, columns.map(head))), h("tbody", {}, items.map(row))));
}

/** Remembers the way back through a list's pages, and starts over when the filters change. */
export class Pager {
  #cursors = [];
  #filters = "";

  constructor(app, size) {
    this.app = app;
    this.size = size;
  }

  query(filters) {
    if (this.#filters !== JSON.stringify(filters)) this.#cursors = [];
    this.#filters = JSON.stringify(filters);
    return { ...filters, limit: this.size, cursor: this.#cursors.at(-1) };
  }

  view(page) {
    if (!page.next && !this.#cursors.length) return null;
    const go = (move) => () => { move(); this.app.refresh(); };
    const forward = () => this.#cursors.at(-1) === page.next || this.#cursors.push(page.next);
    const pages = Math.max(this.#cursors.length + 1, Math.ceil(page.total / this.size));
    return h("footer", { class: "pager" },
      h("span", { class: "note" }, `Page ${count(this.#cursors.length + 1)} of ${count(pages)}`),
      h("button", { disabled: !this.#cursors.length, onclick: go(() => this.#cursors.pop()) }, "Previous"),
      h("button", { disabled: !page.next, onclick: go(forward) }, "Next"));
  }
}
