// The navigation, with the count of open alerts and the status light.

import { h } from "./dom.js";
import { short } from "./format.js";
import { icon } from "./icons.js";
import { button } from "./parts.js";
import { link } from "./route.js";

export function side({ sections, section, name, open, isCritical, light, onTheme }) {
  const tab = ([id, { title }]) =>
    h("a", { href: link([id]), "aria-current": id === section && "page" },
      icon(id),
      h("span", {}, title),
      id === "alerts" && open > 0 && h("span", { class: `tally ${isCritical ? "critical" : "warning"}` }, short(open)));
  return [
    button("Skip to the page", () => document.getElementById("page").focus(), { class: "skip" }),
    h("a", { class: "brand", href: link(["alerts"]) },
      h("img", { src: "static/logo.svg", alt: "" }),
      h("span", {}, h("b", {}, "Headwater"), h("small", {}, name))),
    h("nav", { "aria-label": "Sections" }, Object.entries(sections).filter(([id, { isWanted }]) => id === section || !isWanted || isWanted()).map(tab)),
    h("div", { class: "foot" },
      h("a", { class: `state ${light.kind}`, href: link(["pipeline"]) }, light.text),
      button(icon("theme"), onTheme, { class: "quiet", "aria-label": "Switch between light and dark" })),
  ];
}
