// The quantities that a rule compares for one key, each with its limits.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count, cut } from "./format.js";
import { awaited, card, empty, prose, tone as toneOf } from "./parts.js";
import { gapsOf, hasValues, POINTS, pointsOf } from "./series.js";
import { now } from "./time.js";

const LONGEST_LIMIT = 28;

/** With no period, the worker chooses one around the alert in `query`. */
export async function loadRuleChart(rule, key, shown, query) {
  const answer = await get(["charts", rule, { key }], { ...query, ...shown?.query, points: POINTS });
  const newest = Math.max(now(), Date.parse(answer.items[0]?.time) || 0);
  return { ...answer, from: shown?.from ?? Date.parse(answer.from), to: shown?.to ?? Math.min(newest, Date.parse(answer.to)) };
}

/** A limit that varies is named with what it was at `decided`. `more(series, from, to)` may add to a panel's series. */
export function ruleCharts(charts, fetched, { limitTone, isPattern, decided, marks, bands, more, tools } = {}) {
  if (!fetched.value) return card("Chart", awaited(fetched));
  const { items, panels, notes, from, to, thinned, total } = fetched.value;
  const line = (label) => ({ label, points: pointsOf(items, (item) => item.time, (item) => item.values[label]) });
  const drawn = panels.map(({ value: name, limits, clear_limits: clearing, severities = {} }) => {
    const series = [
      { ...line(name), tone: "accent" },
      ...limits.map((limit) => {
        const [role, tone] = clearing.includes(limit) ? [isPattern ? "broken at" : "clears at", "good"]
          : Object.hasOwn(severities, limit) ? [`${severities[limit]} at`, toneOf(severities[limit])] : ["limit", limitTone];
        const { points } = line(limit);
        const then = Number.isNaN(Number(limit)) && points.findLast(([time, y]) => time <= decided && y !== null);
        return { points, label: `${role} ${cut(limit, LONGEST_LIMIT)}${then ? ` = ${then[2]}` : ""}`, limit: true, tone };
      }).filter(({ points }) => hasValues(points)),
    ];
    return { name, series: more?.(series, from, to) ?? series };
  }).filter(({ series }) => series.some((one) => !one.limit && hasValues(one.points)));
  const remarks = [...notes, ...(fetched.problem ? [`Not updating: ${fetched.problem.message}`] : [])]
    .map((note) => h("p", { class: "prose note" }, prose(note)));
  if (!drawn.length) return panels.length > 0 && card("Chart", [empty("Nothing was judged in this period."), remarks], { tools });
  return drawn.map(({ name, series }, n) => {
    const size = items.some((item) => typeof item.values[name] === "boolean") ? "short" : n ? "" : "tall";
    const plot = { series, from, to, marks, bands, gaps: gapsOf(fetched.value) };
    return card(name, [charts.view(name, plot, size), !n && remarks],
      { note: thinned && `the highs and lows of ${count(total, "value")}`, tools: !n && tools });
  });
}
