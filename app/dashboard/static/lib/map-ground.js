// What lies under the map's markers: the config's tiles, or else a grid that needs no internet.

import { h } from "./dom.js";

const degrees = (value, places, [more, less]) => `${Math.abs(value).toFixed(places)}°${value < 0 ? less : more}`;

/** Leaflet's own tile layer loads `data:` images, which the content security policy forbids. */
export function ground(tiles) {
  const layer = L.gridLayer();
  layer.createTile = ({ x, y, z }) => {
    if (tiles) return h("img", { src: L.Util.template(tiles, { x, y, z }), alt: "" });
    const corner = L.CRS.EPSG3857.pointToLatLng(L.point(x, y).multiplyBy(256), z);
    const places = Math.max(0, Math.ceil((z - 6) / 3));
    return h("div", { class: "square", "aria-hidden": "true" }, `${degrees(corner.lat, places, "NS")} ${degrees(corner.lng, places, "EW")}`);
  };
  return layer;
}
