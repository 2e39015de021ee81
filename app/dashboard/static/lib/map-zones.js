// The config's geofences on the map, with their names.

import { get } from "./api.js";
import { h } from "./dom.js";
import { cut } from "./format.js";

const MOST_NAMES = 40;
const LETTER_PX = 7;
const LINE_PX = 16;

/** [{ name, feature }], each named as the `geofence` step names it. */
export async function loadZones() {
  const { lookups, names } = await get(["geofences"]);
  return Object.entries(lookups).flatMap(([lookup, file]) => (file?.features ?? [file]).map((feature, n) =>
    ({ feature, name: String(feature?.properties?.[names[lookup]] ?? feature?.id ?? n + 1) })));
}

function shapeOf({ feature, name }, renderer) {
  const style = { className: "zone", interactive: false, renderer };
  const radius = Number(feature?.properties?.radius) || 0;
  try {
    return [{ name: cut(name, 30), layer: L.geoJSON(feature, { ...style, pointToLayer: (_, place) => L.circle(place, { ...style, radius }) }) }];
  } catch {
    return []; // Whoever loads the lookup reports its faults.
  }
}

export class Zones {
  #given = null;
  #shapes = [];

  constructor(map) {
    map.createPane("zones").style.zIndex = 350;
    Object.assign(this, { map, renderer: L.svg({ pane: "zones" }), outlines: L.layerGroup().addTo(map), names: L.layerGroup().addTo(map) });
  }

  show(zones) {
    if (zones !== this.#given) {
      this.#given = zones;
      this.outlines.clearLayers();
      this.#shapes = (zones ?? []).flatMap((zone) => shapeOf(zone, this.renderer))
        .map(({ name, layer }) => ({ name, bounds: layer.addTo(this.outlines).getBounds() }))
        .filter(({ bounds }) => bounds.isValid());
    }
    this.#name();
  }

  /** Each name stands above what is in sight of its zone, unless another is in the way. */
  #name() {
    const [sight, taken] = [this.map.getBounds(), []];
    this.names.clearLayers();
    for (const { name, bounds } of this.#shapes.filter((shape) => sight.intersects(shape.bounds))) {
      const [west, east] = [Math.max(bounds.getWest(), sight.getWest()), Math.min(bounds.getEast(), sight.getEast())];
      const place = L.latLng(Math.min(bounds.getNorth(), sight.pad(-0.07).getNorth()), (west + east) / 2);
      const [pixel, size] = [this.map.project(place), L.point(name.length * LETTER_PX, LINE_PX)];
      const box = L.bounds(pixel.subtract(size.divideBy(2)), pixel.add(size.divideBy(2)));
      if (taken.some((other) => other.intersects(box))) continue;
      const icon = L.divIcon({ html: h("span", { class: "zone-name" }, name), className: "", iconSize: [0, 0] });
      L.marker(place, { icon, interactive: false, keyboard: false, zIndexOffset: -10000 }).addTo(this.names);
      if (taken.push(box) === MOST_NAMES) return;
    }
  }
}
