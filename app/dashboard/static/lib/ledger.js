// A ledger's counts, as the columns of a table.

import { h } from "./dom.js";
import { count } from "./format.js";

export const MESSAGES = ["received", "filtered", "spooled", "evicted", "delivered", "waiting", "expired", "taken", "dead"];
export const READINGS = ["decoded", "kept", "dropped", "dead"];
const LOSSES = { evicted: "critical", expired: "critical", dead: "warning" };

export const tally = (n, kind) => h("span", { class: n ? kind : "nil" }, count(n));

export const ledgerColumns = (names, ledgerOf) =>
  names.map((name) => ({ title: name, kind: "number", cell: (item) => tally(ledgerOf(item)[name], LOSSES[name]) }));
