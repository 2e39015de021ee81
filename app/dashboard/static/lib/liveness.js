// Whether what is on the screen can be trusted: the status light, and the notices that go with it.

import { h } from "./dom.js";
import { count, percent } from "./format.js";
import { bar, notice, prose } from "./parts.js";
import { isBadAddress, isLoading } from "./polling.js";
import { link } from "./route.js";
import { duration } from "./time.js";

const PATIENCE_MS = 2500;
const PAGE_PATIENCE_MS = 5000;
const LIVE_S = 5;

const told = (kind, lead, ...text) => notice(kind, h("b", {}, lead), " ", text);

/** { kind, text, notice?, isStale? }. `frame` polls the status, and `page` the open page. */
export function liveness({ frame, page, undrawn, status, ageS }) {
  const problems = [frame.problem, page.problem, undrawn].filter(Boolean);
  const failure = problems.find((one) => !isLoading(one) && !(one === page.problem && isBadAddress(one)));
  const stale = (...why) =>
    ({ kind: "critical", text: "Not updating", isStale: true, notice: told("critical", "This page is out of date:", why) });
  if (failure) return stale(failure.message, failure.status === 0 && " Trying again.");
  if (frame.waitedMs > PATIENCE_MS && status) return stale(`the worker has not answered for ${duration(frame.waitedMs)}.`);
  const first = problems.find(isLoading);
  if (first) {
    const progress = told("info", "Reading what is stored:", percent(first.progress), bar(first.progress));
    return { kind: "idle", text: "Loading", notice: progress };
  }
  if (!status) return { kind: "idle", text: "Connecting" };
  const light = { ok: ["good", "Live"], warning: ["warning", "Needs attention"] }[status.light] ?? ["critical", "Needs attention"];
  const behindMs = Math.max(ageS > LIVE_S ? ageS * 1000 : 0, page.waitedMs > PAGE_PATIENCE_MS ? page.waitedMs : 0);
  if (!behindMs) return { kind: light[0], text: light[1], notice: addressNotice(page.problem) };
  const behind = told("warning", "This page is behind:", `what it shows may be ${duration(behindMs)} old.`);
  return { kind: light[0] === "good" ? "warning" : light[0], text: "Behind", notice: addressNotice(page.problem) ?? behind };
}

const addressNotice = (problem) =>
  (problem ? told("warning", problem.status === 404 ? "Not found:" : "This address is wrong:", problem.message) : null);

/** For every page but the pipeline's overview, which lists it all. */
export function troubleNotice(status) {
  if (!status || status.light === "ok") return null;
  const [first, ...others] = [...status.problems, ...status.warnings.map(({ text }) => text)];
  const partitions = new Set(status.missing.map((share) => share.partition)).size;
  const text = status.complete ? prose(first ?? "")
    : `Part of the fleet is behind: no worker is ready for ${count(partitions, "partition")}. They are shown as last committed.`;
  return h("a", { class: `notice brief ${status.light}`, href: link(["pipeline"]) },
    h("span", {}, text), h("b", {}, others.length ? `and ${count(others.length)} more` : "Details"));
}

export const writeNotice = (problem) =>
  problem && told("warning", "You cannot acknowledge or mute from this address:", problem);
