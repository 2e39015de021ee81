// Dead letters, by cause and by device, with what was sent.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, count } from "../lib/format.js";
import { badge, card, chip, empty, heading, loading, prose, search } from "../lib/parts.js";
import { periodPicker } from "../lib/period-picker.js";
import { period } from "../lib/period.js";
import { changed, current } from "../lib/route.js";
import { Pager } from "../lib/table.js";
import { ago, at } from "../lib/time.js";
import { pipelineTabs } from "./pipeline.js";

export function deadPage() {
  const pager = new Pager(10);

  function load() {
    const { q, source, feed, cause } = current().query;
    return get(["dead"], { q: q?.trim(), source, feed, cause, ...period()?.query, ...pager.query });
  }

  function body(page) {
    const { query } = current();
    const isFiltered = query.q || query.source || query.feed || query.cause || period();
    return [
      h("div", { class: "toolbar" },
        search("Search devices and causes"),
        ["source", "feed"].map((name) => query[name] && chip(`${name}: ${query[name]}`, { [name]: "" })),
        query.cause && chip("one cause", { cause: "" })),
      page.items.map(causeCard),
      !page.items.length && card("Dead letters", empty(isFiltered ? "None match these filters." : "None is waiting.")),
      pager.view(page),
      page.redriven > 0 && h("p", { class: "note" }, `This leaves out ${count(page.redriven, "redriven letter")}.`),
      page.items.length > 0 && h("p", { class: "note" }, prose("Once the cause is mended, `headwater dead redrive` sends them through again.")),
    ];
  }

  const view = (page) => [
    heading("Pipeline", { tools: periodPicker({}, "Any time") }),
    pipelineTabs("Dead letters"),
    page ? body(page) : loading(),
  ];
  return { load, view };
}

function causeCard({ id, source, feed, reason, count: letters, first, last, device_count: senders, devices }) {
  const more = senders > devices.length && !current().query.cause &&
    h("p", { class: "prose rest" }, h("a", { href: changed({ cause: id }) }, `Show all ${count(senders, "sender")}`));
  return card([source, feed && `feed ${feed}`].filter(Boolean).join(", "), [
    h("p", { class: "prose" }, prose(reason)),
    devices.map((device) => sender(device, reason, devices.length === 1)),
    more,
  ], {
    id: `cause-${id}`,
    note: badge(`${count(letters, "letter")} from ${count(senders, "sender")}`, "warning"),
    tools: h("span", { class: "note" }, "first ", ago(first), ", last ", ago(last)),
  });
}

const sender = ({ device, edge, count: letters, last, letters: newest }, cause, open) =>
  h("details", { class: "sender", "data-id": `${edge} ${device}`, open },
    h("summary", {},
      h("b", {}, device || "No topic or peer"),
      h("span", { class: "note" }, edge && `through ${edge}`),
      h("span", { class: "note" }, `${count(letters, "letter")}, the last `, ago(last))),
    newest.map((one) => letter(one, cause)));

function letter({ id, written, received, reason, topic, peer, payload, text, bytes: size }, cause) {
  const held = atob(payload ?? "");
  const hex = () => [...held].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");
  return h("div", { class: "letter", "data-id": id },
    h("p", { class: "note" },
      at(received ?? written), [topic, peer].filter(Boolean).map((from) => ` · ${from}`), ` · ${bytes(size)}`,
      size > held.length && `, of which the first ${bytes(held.length)}`, text === null && ", in hexadecimal",
      reason !== cause && [" · ", prose(reason)]),
    h("pre", { tabindex: 0 }, text ?? hex()));
}
