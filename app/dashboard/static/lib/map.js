// The map, on Leaflet. Leaflet takes a string for markup, so it is only ever given elements.

import { h, keep } from "./dom.js";
import { ground } from "./map-ground.js";
import { Markers } from "./map-markers.js";
import { nearTo, unwrapped } from "./map-places.js";
import { Zones } from "./map-zones.js";
import { iconButton } from "./parts.js";
import { visit } from "./route.js";

const MOST_FITTED_ZOOM = 15;
const PADDING = [36, 36];

export class FleetMap {
  #map = null;
  #content = { points: [], tracks: [] };
  #isFitting = false;
  #isMoved = false; // Until the user moves it, it follows what it shows.

  /** `href(key)` is where a marker leads. */
  constructor(pipeline, { href, onMove } = {}) {
    Object.assign(this, { pipeline, href, onMove });
    this.surface = h("div", { class: "surface", role: "application", "aria-label": "Map of positions" });
    this.element = h("div", { class: "map" },
      this.surface,
      h("div", { class: "controls" },
        iconButton("plus", "Zoom in", () => this.#map.zoomIn()),
        iconButton("minus", "Zoom out", () => this.#map.zoomOut()),
        iconButton("fit", "Show everything", () => this.#follow())),
      pipeline.tiles && h("small", { class: "credit" }, pipeline.tiles_credit));
  }

  /** `content` is { points, tracks: [[point]], zones }. */
  view(content) {
    queueMicrotask(() => this.element.isConnected && this.#show(content)); // By then it has a size.
    return keep(this.element);
  }

  /** The API's parameters for what is in sight, or none while the map shows everything. */
  get query() {
    if (!this.#isMoved) return {};
    const box = this.#map.getBounds().pad(0.1);
    const across = box.getEast() - box.getWest() < 360 && { west: nearTo(0, box.getWest()), east: nearTo(0, box.getEast()) };
    return { south: Math.max(-90, box.getSouth()), north: Math.min(90, box.getNorth()), ...across };
  }

  close() {
    this.sizes?.disconnect();
    this.#map?.remove();
  }

  #open() {
    const map = L.map(this.surface, {
      zoomControl: false, attributionControl: false, scrollWheelZoom: false, zoomSnap: this.pipeline.tiles ? 1 : 0.25, minZoom: 1, maxZoom: 19,
      zoomAnimation: false, fadeAnimation: false, trackResize: false,
      dragging: !L.Browser.mobile, // One finger scrolls the page past it, and two move it.
    });
    const left = visit().map;
    map.setView(left?.centre ?? [0, 0], left?.zoom ?? 1);
    [this.#map, this.#isMoved] = [map, Boolean(left)];
    ground(this.pipeline.tiles).addTo(map);
    L.control.scale({ imperial: false }).addTo(map);
    this.zones = new Zones(map);
    this.tracks = L.polyline([], { className: "track", interactive: false }).addTo(map);
    this.markers = new Markers(map, this.href);
    map.on("focus", () => map.scrollWheelZoom.enable()).on("blur", () => map.scrollWheelZoom.disable());
    map.on("movestart", () => { this.#isMoved ||= !this.#isFitting; }).on("moveend", () => this.#moved());
    this.sizes = new ResizeObserver(() => this.#draw());
    this.sizes.observe(this.element);
    if (left) this.onMove?.();
  }

  #show(content) {
    if (this.#map && Object.keys(content).every((name) => content[name] === this.#content[name])) return;
    if (!this.#map) this.#open();
    this.#content = content;
    this.#draw();
  }

  #moved() {
    if (this.#isFitting) return;
    visit().map = { centre: this.#map.getCenter(), zoom: this.#map.getZoom() };
    this.#draw();
    this.onMove?.();
  }

  #follow() {
    this.#isMoved = false;
    delete visit().map;
    this.#draw();
    this.onMove?.();
  }

  #draw() {
    const { points, tracks, zones } = this.#content;
    this.#isFitting = true;
    this.#map.invalidateSize({ animate: false });
    const places = unwrapped([...points, ...tracks.flat()]);
    if (!this.#isMoved && places.length) this.#map.fitBounds(places, { padding: PADDING, maxZoom: MOST_FITTED_ZOOM, animate: false });
    this.#isFitting = false;
    // Between two whole zooms Leaflet scales the grid, whose lettering should stay as it is.
    this.surface.style.setProperty("--scale", 2 ** (this.#map.getZoom() - Math.round(this.#map.getZoom())));
    const middle = this.#map.getCenter().lng;
    this.zones.show(zones);
    this.tracks.setLatLngs(tracks.map((track) => track.map(({ latitude, longitude }) => [latitude, nearTo(middle, longitude)])));
    this.markers.show(points.map((point) => ({ ...point, place: L.latLng(point.latitude, nearTo(middle, point.longitude)) })));
  }
}
