// The plugins' tables: each one's committed rows, and one key's in full.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count, exact, value } from "../lib/format.js";
import { card, empty, heading, loading, search, tabs } from "../lib/parts.js";
import { current, link } from "../lib/route.js";
import { Pager, table } from "../lib/table.js";
import { at, duration } from "../lib/time.js";

function windowsText({ size_ms: size, step_ms: step, expires_ms: expires }) {
  const kind = size === step ? `tumbling windows of ${duration(size)}` : `windows of ${duration(size)}, every ${duration(step)}`;
  return `${kind}, ${expires ? `which close ${duration(expires)} after their end` : "which never close"}`;
}

const columns = (shown, cell) => [
  ...(shown.windows ? [{ title: "Start", cell: (row) => at(row.start) }, { title: "End", cell: (row) => at(row.end) }] : []),
  { title: "Value", cell },
  { title: "Partition", kind: "number", cell: (row) => row.partition },
];

export function tablesPage(app, [name, key]) {
  const pager = new Pager(25);

  async function load() {
    const { items: all } = await get(["tables"]);
    const chosen = name ?? all[0]?.name;
    if (!chosen) return { all };
    const { q, order } = current().query;
    const page = await get(["tables", chosen, ...(key ? [{ key }] : [])], { q: q?.trim(), order, ...pager.query });
    return { all, page, shown: all.find((one) => one.name === chosen) };
  }

  function rowsCard({ shown, page }) {
    const href = (row) => link(["tables", shown.name, row.key]);
    const keyColumn = { title: "Key", kind: "key", sort: "key", cell: (row) => h("a", { href: href(row), title: row.key }, row.key) };
    const rows = key
      ? table(columns(shown, (row) => h("code", {}, exact(row.value))), page.items)
      : table([keyColumn, ...columns(shown, (row) => (row.bytes ? bytes(row.bytes) : value(row.value)))], page.items, { href, sortedBy: "key" });
    const body = page.total ? [rows, pager.view(page)] : empty(current().query.q ? "No key matches." : "No rows.");
    return card("Rows", body, { note: count(page.total, "row"), tools: !key && search("Search keys"), id: "rows" });
  }

  function view(loaded) {
    const shown = loaded?.shown;
    const note = shown && [shown.help, shown.windows && windowsText(shown.windows)].filter(Boolean).join(" · ");
    return [
      key ? heading(key, { trail: [["Tables", ["tables"]], [name, ["tables", name]]], note }) : heading("Tables", { note }),
      !key && loaded && tabs(loaded.all.map((one) => [one.name, ["tables", one.name]]), shown?.name),
      !loaded ? loading() : shown ? rowsCard(loaded) : card("No tables", empty("Define an app.Table in a plugin, and its rows will be shown here.")),
    ];
  }
  return { load, view };
}
