// Why an alert fired: its rule, as the config has it.

import { h } from "../lib/dom.js";
import { card } from "../lib/parts.js";

export class Explanation {
  constructor(app) {
    this.app = app;
  }

  /** Called at each refresh of the alert's page. */
  async load(alert) {
    this.rule = this.app.pipeline.rules.find(({ name }) => name === alert.rule);
  }

  view() {
    return this.rule && card("Rule", h("pre", {}, this.rule.definition), { id: "explanation" });
  }
}
