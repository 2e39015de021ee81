// Tables, and the way through a long one's pages.

import { h } from "./dom.js";
import { count } from "./format.js";
import { button } from "./parts.js";
import { current, go } from "./route.js";

/** A column is { title, cell(item), kind?, sort? }. */
export function table(columns, items, { id, href, kind = "", sortedBy = "", marked } = {}) {
  const { sort = sortedBy, order = "asc" } = current().query;
  const head = (column) => {
    const active = column.sort === sort;
    const flipped = order === "asc" ? "desc" : "asc";
    const first = column.kind === "number" ? "desc" : "asc";
    const onclick = () => go({ sort: column.sort, order: active ? flipped : first });
    return h("th", { class: column.kind, scope: "col", "aria-sort": active && `${order}ending` },
      column.sort ? button(column.title, onclick) : column.title);
  };
  const follow = (item) => ({ target }) => {
    if (!target.closest("a, button, .pick") && getSelection().isCollapsed) location.assign(href(item));
  };
  const row = (item) =>
    h("tr", {
      "data-id": id?.(item), class: [href && "linked", marked?.(item) && "marked"].filter(Boolean).join(" ") || null,
      onclick: href ? follow(item) : null,
    }, columns.map((column) => h("td", { class: column.kind, "data-title": kind === "stacks" && column.title }, column.cell(item))));
  return h("div", { class: "scroll" },
    h("table", { class: kind }, h("thead", {}, h("tr", {}, columns.map(head))), h("tbody", {}, items.map(row))));
}

/** One list's place. The address has the cursors that led there, as `pageNAME`. */
export class Pager {
  constructor(size, name = "") {
    this.size = size;
    this.parameter = `page${name}`;
  }

  get #cursors() {
    return current().query[this.parameter]?.split("~") ?? [];
  }

  get isFirst() {
    return !this.#cursors.length;
  }

  get query() {
    return { limit: this.size, cursor: this.#cursors.at(-1) };
  }

  /** The page of a list that is at hand whole. */
  of(items) {
    const start = Number(this.#cursors.at(-1)) || 0;
    const end = start + this.size;
    return { items: items.slice(start, end), total: items.length, next: end < items.length ? String(end) : null };
  }

  view(page) {
    const cursors = this.#cursors;
    if (!page.next && !cursors.length) return null;
    const to = (trail) => () => go({ [this.parameter]: [...new Set(trail)].join("~") });
    const pages = Math.max(cursors.length + 1, Math.ceil(page.total / this.size));
    return h("footer", { class: "pager" },
      h("span", { class: "note" }, `Page ${count(cursors.length + 1)}`, page.total !== null && ` of ${count(pages)}`),
      cursors.length > 1 && button("First", to([]), { "data-id": "first" }),
      button("Previous", to(cursors.slice(0, -1)), { idle: !cursors.length }),
      button("Next", to([...cursors, page.next]), { idle: !page.next }));
  }
}

/** For a list that is at hand whole: in the address's order, by what that column's `of(item)` gives. */
export function sorted(columns, items) {
  const { sort, order } = current().query;
  const { of } = columns.find((column) => column.sort && column.sort === sort) ?? {};
  const sign = order === "desc" ? -1 : 1;
  return of ? items.toSorted((a, b) => sign * ((of(a) > of(b)) - (of(a) < of(b)))) : items;
}
