// One key's readings or rows over a period: thinned for charts, and a page at a time for a table.

import { get } from "./api.js";
import { csvButton } from "./csv.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { awaited, button, card, empty } from "./parts.js";
import { periodPicker } from "./period-picker.js";
import { covering, freshFor, period } from "./period.js";
import { Background } from "./polling.js";
import { changed } from "./route.js";
import { gapsOf, hasValues, POINTS, pointsOf } from "./series.js";
import { Pager, table } from "./table.js";

const RECENT = 60;
const CHARTS_AT_FIRST = 12;

export class History {
  hasAny = false;
  #usual = null;
  #pager = new Pager(20);
  #everyChart = false;

  /** `timeOf(item)` is where on a chart an item goes, and `valuesOf(item)` what it holds. */
  constructor(app, names, { noun, timeOf, valuesOf }) {
    Object.assign(this, { app, names, noun, timeOf, valuesOf, thinned: new Background(app), listed: new Background(app) });
  }

  /** Gives the period. Unless the address has one, that is one which holds the key's newest records. */
  async load() {
    if (!this.hasAny) {
      const times = (await get(this.names, { limit: RECENT })).items.map((item) => Date.parse(this.timeOf(item)));
      this.hasAny = times.length > 0;
      this.#usual = this.hasAny ? covering(Math.min(...times), Math.max(...times)) : { span: "1h" };
    }
    const [shown, paging] = [period(this.#usual), this.#pager.query];
    this.thinned.want(shown.id, freshFor(shown), async () => {
      const answer = await get(this.names, { ...shown.query, points: POINTS });
      const rows = answer.items.map((item) => ({ time: this.timeOf(item), values: this.valuesOf(item) }));
      return { ...answer, rows, gaps: gapsOf(answer), shown };
    });
    this.listed.want([shown.id, paging], freshFor(shown), () => get(this.names, { ...shown.query, ...paging }));
    return shown;
  }

  picker() {
    return periodPicker(this.#usual ?? {});
  }

  /** A chart for each of `names` that has numbers, and passes `wanted(name, points)`. */
  charts(charts, names, { bands, wanted = () => true } = {}) {
    const found = this.thinned.value;
    if (!found) return card("History", awaited(this.thinned));
    const { rows, gaps, shown, thinned, total } = found;
    if (!rows.length) return card("History", empty(`There are no ${this.noun}s in this period. `, shown.isChosen && this.#wayBack()));
    const all = names.map((name) => ({ label: name, tone: "accent", points: pointsOf(rows, (row) => row.time, (row) => row.values[name]) }))
      .filter(({ label, points }) => hasValues(points) && wanted(label, points));
    const drawn = this.#everyChart ? all : all.slice(0, CHARTS_AT_FIRST);
    const chartCard = (series) => {
      const to = shown.isOpen ? Math.max(shown.to, series.points.at(-1)[0]) : shown.to;
      return card(series.label, charts.view(series.label, { series: [series], from: shown.from, to, gaps, bands }, drawn.length > 2 ? "short" : ""),
        { note: thinned && `the highs and lows of ${count(total, this.noun)}` });
    };
    const showAll = () => { this.#everyChart = true; this.app.draw(); };
    return h("div", { id: "charts" },
      this.thinned.problem && card("History", awaited(this.thinned)),
      h("div", { class: drawn.length > 2 ? "grid" : "" }, drawn.map(chartCard)),
      drawn.length < all.length && h("p", { class: "more" }, button(`Show all ${count(all.length, "chart")}`, showAll)));
  }

  /** `columnsOf(items)` gives the table's columns. */
  table(title, shown, columnsOf) {
    const page = this.listed.value;
    if (!page?.items.length && this.#pager.isFirst) return null;
    const total = this.thinned.value?.total ?? null;
    const body = page
      ? [table(columnsOf(page.items), page.items, { id: (item) => item.start ?? item.time, kind: "dense pinned" }), this.#pager.view({ ...page, total })]
      : awaited(this.listed);
    const name = `${this.names[1]}-${this.names[2].key}`;
    return card(title, body, { id: "records", note: total !== null && count(total), tools: csvButton(name, this.names, shown.query) });
  }

  #wayBack() {
    return h("a", { href: changed({ span: "", from: "", to: "" }) }, "Show the newest");
  }
}
