// A map that can be dragged and zoomed. Its places are Web Mercator, scaled to the unit square.

import { h, icon } from "./dom.js";
import { paint, TILE_PX } from "./map-paint.js";
import { circle, project, unproject } from "./mercator.js";

const [LEAST_ZOOM, MOST_ZOOM, MOST_FITTED_ZOOM] = [1, 19, 14];
const REACH_PX = 14;
const SETTLED_MS = 250;

export class FleetMap {
  centre = [0.5, 0.5];
  zoom = LEAST_ZOOM;
  moved = false; // Until the user moves it, it follows what it shows.
  content = { points: [], tracks: [], fences: [] };
  hovered = null;
  size = [0, 0];
  #pointers = new Map();
  #dragged = 0;
  #settling = 0;

  constructor(pipeline, { onPick, onMove } = {}) {
    Object.assign(this, { tiles: pipeline.tiles, onPick, onMove });
    this.canvas = h("canvas", { role: "img", "aria-label": "Map of positions" });
    const button = (name, label, onclick) => h("button", { "aria-label": label, title: label, onclick }, icon(name));
    this.element = h("div", { class: "map" },
      this.canvas,
      h("div", { class: "controls" },
        button("plus", "Zoom in", () => this.#zoomBy(1)),
        button("minus", "Zoom out", () => this.#zoomBy(-1)),
        button("fit", "Show everything", () => this.#follow())),
      pipeline.tiles && h("small", { class: "credit" }, pipeline.tiles_credit));
    this.#listen();
    new ResizeObserver(() => this.show({})).observe(this.element);
  }

  get scale() {
    return TILE_PX * 2 ** this.zoom;
  }

  toScreen(latitude, longitude) {
    const size = this.size;
    return project(latitude, longitude).map((at, i) => (at - this.centre[i]) * this.scale + size[i] / 2);
  }

  toPlace(pixel) {
    const size = this.size;
    return pixel.map((at, i) => (at - size[i] / 2) / this.scale + this.centre[i]);
  }

  bounds() {
    const [[north, west], [south, east]] = [[0, 0], this.size].map((p) => unproject(this.toPlace(p)));
    return { south, west, north, east };
  }

  show(content) {
    Object.assign(this.content, content);
    this.size = [this.element.clientWidth, this.element.clientHeight];
    if (!this.size[0]) return;
    if (!this.moved) this.#fit();
    paint(this);
  }

  #fit() {
    const places = [...this.content.points, ...this.content.tracks.flat()].map((p) => project(p.latitude, p.longitude));
    if (!places.length) return;
    const range = (i) => places.reduce(([a, b], p) => [Math.min(a, p[i]), Math.max(b, p[i])], [1, 0]);
    const ranges = [range(0), range(1)];
    const scale = Math.min(...ranges.map(([low, high], i) => (this.size[i] * 0.78) / (high - low)));
    this.centre = ranges.map(([low, high]) => (low + high) / 2);
    this.zoom = Math.max(LEAST_ZOOM, Math.min(MOST_FITTED_ZOOM, Math.log2(scale / TILE_PX)));
  }

  #follow() {
    this.moved = false;
    this.show({});
    this.onMove?.();
  }

  #panBy(pixels) {
    this.centre = this.centre.map((at, i) => Math.min(1, Math.max(0, at - pixels[i] / this.scale)));
    this.moved = true;
    paint(this);
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => this.onMove?.(), SETTLED_MS);
  }

  #zoomBy(steps, pixel = this.size.map((n) => n / 2)) {
    const before = this.toPlace(pixel);
    this.zoom = Math.max(LEAST_ZOOM, Math.min(MOST_ZOOM, this.zoom + steps));
    this.#panBy(this.toPlace(pixel).map((at, i) => (at - before[i]) * this.scale));
  }

  #nearest([x, y]) {
    let [best, least] = [null, REACH_PX];
    for (const point of this.content.points) {
      const [px, py] = this.toScreen(point.latitude, point.longitude);
      const distance = Math.hypot(px - x, py - y);
      if (distance < least) [best, least] = [point, distance];
    }
    return best;
  }

  #drag(id, pixel) {
    const before = this.#pointers.get(id);
    const other = [...this.#pointers].find(([otherId]) => otherId !== id)?.[1];
    const apart = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
    this.#pointers.set(id, pixel);
    this.#dragged += apart(pixel, before);
    if (other) this.#zoomBy(Math.log2(apart(pixel, other) / apart(before, other)) || 0, other);
    else this.#panBy([pixel[0] - before[0], pixel[1] - before[1]]);
  }

  #listen() {
    const on = (name, handler) =>
      this.canvas.addEventListener(name, (event) => handler(event, [event.offsetX, event.offsetY]));
    on("pointerdown", ({ pointerId }, pixel) => {
      this.canvas.setPointerCapture(pointerId);
      this.#pointers.set(pointerId, pixel);
      this.#dragged = 0;
    });
    on("pointermove", ({ pointerId }, pixel) => {
      if (this.#pointers.has(pointerId)) return this.#drag(pointerId, pixel);
      const hovered = this.#nearest(pixel);
      if (hovered === this.hovered) return;
      this.hovered = hovered;
      this.canvas.classList.toggle("pointing", Boolean(hovered && this.onPick));
      paint(this);
    });
    on("lostpointercapture", ({ pointerId }) => this.#pointers.delete(pointerId));
    on("click", (_, pixel) => {
      const point = this.#dragged < 5 && this.#nearest(pixel);
      if (point?.count > 1) this.#zoomBy(2, pixel);
      else if (point) this.onPick?.(point.key);
    });
    on("dblclick", (_, pixel) => this.#zoomBy(1, pixel));
    on("wheel", (event, pixel) => {
      // Until the map has been touched, the wheel scrolls the page past it.
      if (!this.moved && !event.ctrlKey) return;
      event.preventDefault();
      this.#zoomBy(-Math.sign(event.deltaY) * Math.min(0.5, Math.abs(event.deltaY) / 100), pixel);
    });
  }
}

/** The outlines in a GeoJSON object, each a list of [longitude, latitude]. */
export function outlines(geojson) {
  if (geojson?.type === "Polygon") return geojson.coordinates;
  if (geojson?.type === "MultiPolygon") return geojson.coordinates.flat();
  const radius = Number(geojson?.properties?.radius);
  if (geojson?.geometry?.type === "Point" && radius) return [circle(geojson.geometry.coordinates, radius)];
  const parts = geojson?.features ?? geojson?.geometries ?? (geojson?.geometry ? [geojson.geometry] : []);
  return parts.flatMap(outlines);
}
