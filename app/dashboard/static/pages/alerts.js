// Open and past alerts, and the mutes.

import { activityCard, loadActivity } from "../lib/activity.js";
import { alertFilters, filterBar, groupings, groupTable, withLabel } from "../lib/alert-filters.js";
import { alertList } from "../lib/alert-list.js";
import { get } from "../lib/api.js";
import { Charts } from "../lib/chart.js";
import { csvButton } from "../lib/csv.js";
import { h } from "../lib/dom.js";
import { count, rate, sum } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { mutesCard } from "../lib/mute-list.js";
import { planMute } from "../lib/mutes.js";
import { button, card, choice, empty, heading, loading, stat, tone } from "../lib/parts.js";
import { periodPicker } from "../lib/period-picker.js";
import { period } from "../lib/period.js";
import { current, link } from "../lib/route.js";
import { Selection } from "../lib/selection.js";
import { Pager } from "../lib/table.js";

export function alertsPage(app) {
  const pagers = { firing: new Pager(20), past: new Pager(20, "Past"), mutes: new Pager(10, "Mutes") };
  const [charts, selection] = [new Charts(), new Selection(app)];

  async function load() {
    const [{ handled, ...filters }, shown, { group }] = [alertFilters(), period(), current().query];
    const asked = { ...filters, ...(handled && { handled: handled === "true" }), ...(shown && { ...shown.query, during: true }) };
    const [firing, past, unhandled, mutes, activity] = await Promise.all([
      get(["alerts"], { ...asked, ...pagers.firing.query, group, state: "firing", sort: "severity" }),
      get(["alerts"], { ...asked, ...pagers.past.query, group, state: "past" }),
      get(["alerts"], { state: "firing", handled: false, limit: 1 }),
      get(["mutes"]),
      loadActivity(period({ span: "1h" }), filters),
    ]);
    return { firing, past, unhandled, mutes, activity, group, asked, subject: JSON.stringify([filters, handled, shown?.id]) };
  }

  function list(loaded, title, state, nothing) {
    const { group, asked, [state]: page } = loaded;
    const isOpen = state === "firing";
    let body = [alertList(app, page.items, { selection: isOpen ? selection : null, labelLink: withLabel }), pagers[state].view(page)];
    if (group) body = groupTable(group, page.groups, page.group_states);
    if (!page.total) body = empty(Object.keys(asked).length ? "None match these filters." : nothing);
    const tools = page.total > 0 && (isOpen ? selection.tools() : csvButton("alerts", ["alerts"], { ...asked, state }));
    return card(title, body, { note: count(page.total), id: state, tools });
  }

  function body(loaded) {
    selection.follow(loaded.firing, { ...loaded.asked, state: "firing" }, loaded.subject);
    return [
      h("div", { class: "overview" }, stats(app, loaded), activityCard(charts, loaded.activity, "low")),
      filterBar(app,
        choice("handled", [["", "Handled or not"], ["false", "Not handled"], ["true", "Acknowledged or muted"]], "Handling"),
        choice("group", [["", "No grouping"], ...groupings(app).map(([name, text]) => [name, `Group by ${text}`])], "Grouping")),
      list(loaded, "Open", "firing", "All clear. Nothing is firing."),
      list(loaded, "Past", "past", "Resolved alerts and pattern matches will be listed here."),
      mutesCard(app, pagers.mutes, loaded.mutes),
    ];
  }

  function plan() {
    const { rule, key, label } = current().query;
    planMute(app, { rule, key, label: label[0] });
  }

  const view = (loaded) => [
    heading("Alerts", { tools: [button([icon("mute"), "Plan a mute"], plan, { idle: !loaded }), periodPicker({}, "Any time")] }),
    loaded ? body(loaded) : loading(),
  ];
  return { load, view, close: () => charts.close() };
}

function stats({ status }, { firing: { open }, unhandled }) {
  const ofTone = (wanted) => sum(Object.entries(open), ([severity, n]) => (wanted(tone(severity)) ? n : 0));
  const [critical, others] = [ofTone((t) => t === "critical"), ofTone((t) => t !== "critical")];
  const readings = Object.entries(status?.rates ?? {}).filter(([name]) => name.startsWith("readings/"));
  return h("div", { class: "stats" },
    stat("Critical", count(critical), { kind: critical ? "critical" : "", note: "open" }),
    stat("Other", count(others), { kind: others ? "warning" : "", note: "open" }),
    stat("Not handled", count(unhandled.total), { href: link(["alerts"], { handled: false }), note: "open" }),
    stat("Readings", status ? rate(sum(readings, ([, n]) => n)) : "–", { href: link(["pipeline"]), note: count(readings.length, "feed") }));
}
