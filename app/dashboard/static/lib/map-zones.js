// The config's geofences on the map, with their names.

import { get } from "./api.js";
import { writeNames } from "./map-names.js";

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
    return [{ name, layer: L.geoJSON(feature, { ...style, pointToLayer: (_, place) => L.circle(place, { ...style, radius }) }) }];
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

  /** Each name stands above what is in sight of its zone. */
  #name() {
    const sight = this.map.getBounds();
    const above = (bounds) => {
      const [west, east] = [Math.max(bounds.getWest(), sight.getWest()), Math.min(bounds.getEast(), sight.getEast())];
      return L.latLng(Math.min(bounds.getNorth(), sight.pad(-0.07).getNorth()), (west + east) / 2);
    };
    const seen = this.#shapes.filter(({ bounds }) => sight.intersects(bounds));
    writeNames(this.map, this.names, seen.map(({ name, bounds }) => [name, above(bounds)]), "zone-name");
  }
}
