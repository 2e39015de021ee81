// The morning after: what fired in a period, and what of it nobody handled.

import { activityCard, loadActivity } from "../lib/activity.js";
import { alertFilters, filterBar, groupings, groupTable, withLabel } from "../lib/alert-filters.js";
import { alertList } from "../lib/alert-list.js";
import { get } from "../lib/api.js";
import { Charts } from "../lib/chart.js";
import { csvButton } from "../lib/csv.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { card, choice, empty, heading, loading, stat } from "../lib/parts.js";
import { periodPicker } from "../lib/period-picker.js";
import { describe, period } from "../lib/period.js";
import { current } from "../lib/route.js";
import { Pager } from "../lib/table.js";

const USUAL = { span: "overnight" };

export function reviewPage(app) {
  const pagers = { unhandled: new Pager(20), handled: new Pager(20, "Handled"), groups: new Pager(6, "Groups") };
  const charts = new Charts();

  async function load() {
    const [filters, shown, group] = [alertFilters(), period(USUAL), current().query.group || "rule"];
    const asked = { ...filters, ...shown.query, fired: true };
    const [all, open, unhandled, handled, activity] = await Promise.all([
      get(["alerts"], { ...asked, group, limit: 1 }),
      get(["alerts"], { ...asked, state: "firing", limit: 1 }),
      get(["alerts"], { ...asked, ...pagers.unhandled.query, ever_handled: false, sort: "severity" }),
      get(["alerts"], { ...asked, ...pagers.handled.query, ever_handled: true }),
      loadActivity(shown, filters),
    ]);
    return { all, open, unhandled, handled, activity, asked, group, shown };
  }

  function list(loaded, title, name, nothing) {
    const page = loaded[name];
    const body = [alertList(app, page.items, { labelLink: withLabel, fired: true }), pagers[name].view(page)];
    const tools = page.total > 0 && csvButton(`alerts-${name}`, ["alerts"], { ...loaded.asked, ever_handled: name === "handled" });
    return card(title, page.total ? body : empty(nothing), { note: count(page.total), id: name, tools });
  }

  function groupsCard({ all, group }) {
    const page = pagers.groups.of(all.groups);
    const tools = choice("group", groupings(app).map(([name, text]) => [name === "rule" ? "" : name, `By ${text}`]), "Grouping");
    return card("What fired", [groupTable(group, page.items, all.group_states), pagers.groups.view(page)], { tools, id: "groups" });
  }

  function body(loaded) {
    const { all, open, unhandled, handled } = loaded;
    return [
      h("div", { class: "stats" },
        stat("Fired", count(all.total), { note: "in this period" }),
        stat("Nobody handled", count(unhandled.total), { kind: unhandled.total ? "critical" : "", note: "at any time" }),
        stat("Acknowledged", count(handled.total), { note: "or muted" }),
        stat("Still open", count(open.total), { kind: open.total ? "warning" : "", note: "of those" })),
      filterBar(app),
      all.total ? [
        h("div", { class: "grid" }, activityCard(charts, loaded.activity), groupsCard(loaded)),
        list(loaded, "Nobody handled", "unhandled", "Somebody handled every one."),
        list(loaded, "Handled", "handled", "None was acknowledged or muted."),
      ] : card("Alerts", empty("Nothing fired in this period.")),
    ];
  }

  const view = (loaded) => [
    heading("Review", { note: loaded && `What fired from ${describe(loaded.shown)}`, tools: periodPicker(USUAL) }),
    loaded ? body(loaded) : loading(),
  ];
  return { load, view, close: () => charts.close() };
}
