// Choosing many alerts, to acknowledge or mute at once.

import { get } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { acknowledge, muteEach } from "./handling.js";
import { icon } from "./icons.js";
import { button, iconButton } from "./parts.js";

/** They are listed as the dialog opens, so that an alert which fires while it is open is not handled unseen. */
async function idsMatching(filter) {
  const ids = [];
  for (let cursor = ""; cursor !== null;) {
    const page = await get(["alerts"], { ...filter, cursor, limit: 1000 });
    ids.push(...page.items.map(({ id }) => id));
    cursor = page.next;
  }
  return ids;
}

export class Selection {
  #ids = new Set();
  #isAll = false; // All that match the filter, on whatever page.
  #last = null;
  #filter = null;
  #subject = "";
  #page = null;

  constructor(app) {
    this.app = app;
  }

  /** What was chosen under other filters is let go, since it can no longer be seen. */
  follow(page, filter, subject) {
    if (subject !== this.#subject) this.#reset();
    [this.#page, this.#filter, this.#subject] = [page, filter, subject];
    const isWhole = page.items.length === page.total;
    if (isWhole) this.#ids = new Set(this.#shown.filter((id) => this.#ids.has(id)));
  }

  has = ({ id }) => this.#isAll || this.#ids.has(id);

  get #shown() {
    return this.#page.items.map(({ id }) => id);
  }

  #reset() {
    [this.#ids, this.#isAll] = [new Set(), false];
  }

  #clear = () => {
    this.#reset();
    this.app.draw();
  };

  #set(ids, isChosen) {
    if (this.#isAll) [this.#ids, this.#isAll] = [new Set(this.#shown), false];
    for (const id of ids) this.#ids[isChosen ? "add" : "delete"](id);
    this.app.draw();
  }

  /** With Shift, all from the one before to this one. */
  #toggle(id, { target, shiftKey }) {
    const [first, last] = [this.#last, id].map((one) => this.#shown.indexOf(one)).sort((a, b) => a - b);
    this.#last = id;
    this.#set(shiftKey && first >= 0 ? this.#shown.slice(first, last + 1) : [id], target.checked);
  }

  get column() {
    const box = (label, checked, onclick) => h("label", {}, h("input", { type: "checkbox", "aria-label": label, checked, onclick }));
    return {
      kind: "pick",
      title: box("Select this page", this.#page.items.every(this.has), ({ target }) => this.#set(this.#shown, target.checked)),
      cell: (alert) => box(`Select ${alert.rule} on ${alert.key}`, this.has(alert), (event) => this.#toggle(alert.id, event)),
    };
  }

  tools() {
    const { total } = this.#page;
    const chosen = this.#isAll ? total : this.#ids.size;
    const all = chosen < total &&
      button(`Select all ${count(total)}`, () => { this.#isAll = true; this.app.draw(); }, { "data-id": "all" });
    if (!chosen) return total > 1 && all;
    const ids = () => (this.#isAll ? idsMatching(this.#filter) : [...this.#ids]);
    const subject = this.#isAll ? `all ${count(total, "alert")} that match` : count(chosen, "alert");
    return [
      h("b", { class: "chosen" }, `${count(chosen)} selected`), all,
      button([icon("check"), "Acknowledge"], () => acknowledge(this.app, ids(), subject, this.#clear),
        { class: "primary", "aria-label": "Acknowledge selected", "data-id": "ack" }),
      button([icon("mute"), "Mute"], () => muteEach(this.app, ids(), subject, this.#clear),
        { "aria-label": "Mute selected", "data-id": "mute" }),
      iconButton("close", "Select none", this.#clear),
    ];
  }
}
