// One rule: its text, how often it fires, and for any key why it is or is not firing.

import { activityCard, loadActivity } from "../lib/activity.js";
import { alertList } from "../lib/alert-list.js";
import { get } from "../lib/api.js";
import { Charts } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { definitionCard, evidence, why } from "../lib/explanation.js";
import { count } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { mutesCard } from "../lib/mute-list.js";
import { planMute } from "../lib/mutes.js";
import { awaited, badge, button, card, empty, heading, loading, stat, tone } from "../lib/parts.js";
import { periodPicker } from "../lib/period-picker.js";
import { freshFor, period } from "../lib/period.js";
import { Background } from "../lib/polling.js";
import { current, go, link } from "../lib/route.js";
import { loadRuleChart, ruleCharts } from "../lib/rule-charts.js";
import { Pager } from "../lib/table.js";
import { ago, at, inputTime, iso, now } from "../lib/time.js";
import { ruleBadges } from "./rules.js";

const USUAL = { span: "24h" };
const MOST_SUGGESTED = 50;

export function rulePage(app, [name]) {
  const [charts, pager, mutesPager] = [new Charts(), new Pager(10), new Pager(5, "Mutes")];
  const [explanation, chart, keys] = [new Background(app), new Background(app), new Background(app)];
  let asked = 0; // An explanation replays stored readings, so it is made again only when asked for.
  let typed = null;

  function suggest(rule) {
    const list = rule.devices_in ? ["devices", rule.devices_in] : rule.window && ["windows", name];
    const query = { q: typed?.key.trim(), limit: MOST_SUGGESTED, latest: rule.devices_in ? null : true };
    if (list) keys.want(query, Infinity, () => get(list, query));
  }

  async function load() {
    const [{ key, at: time }, shown] = [current().query, period(USUAL)];
    const rule = await get(["rules", name]);
    suggest(rule);
    if (key) {
      explanation.want([key, time, asked], Infinity, async () => ({ ...await get(["rules", name, { key }], { at: time }), made: iso(now()) }));
      chart.want([key, shown.id], freshFor(shown), () => loadRuleChart(name, key, shown));
    }
    const [activity, alerts, mutes] = await Promise.all([
      loadActivity(shown, { rule: name }),
      get(["alerts"], { rule: name, key, during: true, ...shown.query, ...pager.query }),
      get(["mutes"], { rule: name }),
    ]);
    return { rule, activity, alerts, mutes, key };
  }

  function question(rule) {
    const { key = "", at: time } = current().query;
    const valuesOf = (form) => Object.fromEntries(new FormData(form));
    const onsubmit = (event) => {
      event.preventDefault();
      const form = valuesOf(event.target);
      [asked, typed] = [asked + 1, null];
      go({ key: form.key === key ? key : form.key.trim(), at: form.at && iso(Date.parse(form.at)) });
      app.refresh();
    };
    const oninput = ({ currentTarget }) => { typed = valuesOf(currentTarget); suggest(rule); };
    return h("form", { class: "question", onsubmit, oninput },
      h("input", { name: "key", value: typed?.key ?? key, list: "keys", required: true, autocomplete: "off", "aria-label": "Key", placeholder: "A key" }),
      h("datalist", { id: "keys" }, keys.value?.items.map((item) => h("option", { value: item.key }))),
      h("label", {}, h("span", { class: "note" }, "now, or at"),
        h("input", { name: "at", type: "datetime-local", step: 1, value: typed?.at ?? (Date.parse(time) ? inputTime(Date.parse(time)) : "") })),
      h("button", { class: "primary" }, "Explain"));
  }

  function answer({ rule, key }) {
    const found = key && !explanation.isAwaited && explanation.value;
    const verdict = found && [
      found.fired && found.alert ? h("a", { href: link(["alerts", found.alert.id]) }, badge("see its alert", tone(found.alert.severity))) : badge("not firing"),
      h("span", {}, "as of ", at(current().query.at ? found.at ?? found.made : found.made)),
    ];
    return h("div", { id: "explanation" },
      card("Why is it, or is it not, firing?", [question(rule), key && (found ? why(found) : awaited(explanation))], { note: verdict }),
      key && ruleCharts(charts, chart, { limitTone: tone(rule.severity), isPattern: rule.type === "pattern" }),
      found && evidence(found));
  }

  function body(loaded) {
    const { rule, activity, alerts, mutes, key } = loaded;
    const listed = alerts.total ? [alertList(app, alerts.items), pager.view(alerts)] : empty("None in this period.");
    return [
      rule.raises && h("div", { class: "overview" }, stats(rule), activityCard(charts, activity, "low")),
      h("div", { class: "split wide" },
        h("div", {}, answer(loaded), rule.raises && card("Alerts", listed, { note: [count(alerts.total), key && ` for ${key}`] })),
        h("div", {}, definitionCard(rule), rule.raises && mutesCard(app, mutesPager, mutes))),
    ];
  }

  function view(loaded) {
    const rule = loaded?.rule;
    return [
      heading(name, {
        trail: [["Rules", ["rules"]]],
        note: rule && [
          rule.raises && badge(rule.severity, tone(rule.severity)), h("span", {}, `Reads ${rule.from.join(", ")}.`),
          rule.last_fired && h("span", {}, "Last fired ", ago(rule.last_fired), "."), ruleBadges(rule),
        ],
        tools: [
          rule?.window && h("a", { class: "button", href: link(["windows", name]) }, "Rows"),
          rule?.raises && button([icon("mute"), "Plan a mute"], () => planMute(app, { rule: name })),
          periodPicker(USUAL),
        ],
      }),
      loaded ? body(loaded) : loading(),
    ];
  }
  return { load, view, close: () => charts.close() };
}

const stats = ({ name, open, fired, severity }) =>
  h("div", { class: "stats" },
    stat("Open", count(open), { kind: open ? tone(severity) : "", href: link(["alerts"], { rule: name }), note: "now" }),
    [["hour", "1h"], ["day", "24h"], ["week", "7d"]].map(([text, span]) =>
      stat(`Last ${text}`, count(fired[text]), { href: link(["review"], { rule: name, span }), note: "fired" })));
