// Names written on the map.

import { h } from "./dom.js";
import { cut } from "./format.js";

export const MOST_NAMES = 40;
const LONGEST_NAME = 30;
const LETTER_PX = 7;
const LINE_PX = 16;

/** Writes each of `wanted`, a [name, place], above its place, unless an earlier one is in the way. */
export function writeNames(map, layer, wanted, kind) {
  const taken = [];
  layer.clearLayers();
  for (const [whole, place] of wanted) {
    const name = cut(whole, LONGEST_NAME);
    const [pixel, half] = [map.project(place), L.point(name.length * LETTER_PX, LINE_PX).divideBy(2)];
    const box = L.bounds(pixel.subtract(half), pixel.add(half));
    if (taken.some((other) => other.intersects(box))) continue;
    const icon = L.divIcon({ html: h("span", { class: `name ${kind}` }, name), className: "", iconSize: [0, 0] });
    L.marker(place, { icon, interactive: false, keyboard: false, zIndexOffset: -10000 }).addTo(layer);
    if (taken.push(box) === MOST_NAMES) return;
  }
}
