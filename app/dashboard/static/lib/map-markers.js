// Devices on the map, singly and in clusters. An alert is never under, or counted into, a healthy marker.

import { h } from "./dom.js";
import { count, cut, short } from "./format.js";
import { MOST_NAMES, writeNames } from "./map-names.js";
import { state, tone } from "./parts.js";

const CLUSTER_PX = 34;
const APART_PX = 46;
const SAME_SPOT_PX = 6;
const MOST_LISTED = 12;
const KINDS = ["healthy", "info", "warning", "critical"];

const kindOf = ({ severity }) => (severity ? tone(severity) : "healthy");
const rank = (point) => KINDS.indexOf(kindOf(point));

/** Each cluster takes in whatever would lie under it, so that no count is covered. */
function decluttered(points) {
  const [clusters, singles] = [[], []];
  for (const point of points.toSorted((a, b) => b.count - a.count)) {
    const reach = point.count > 1 ? APART_PX : CLUSTER_PX / 2 + SAME_SPOT_PX;
    const over = clusters.find(({ pixel }) => pixel.distanceTo(point.pixel) < reach);
    if (over) {
      over.count += point.count;
      over.alerts += point.alerts;
      over.members.push(point);
      if (rank(point) > rank(over)) over.severity = point.severity;
    } else if (point.count > 1) clusters.push({ ...point, members: [point] });
    else singles.push(point);
  }
  return { clusters, singles };
}

export class Markers {
  #dots = new Map();
  #singles = [];
  #drawn = "";

  constructor(map, href) {
    Object.assign(this, { map, href, clusters: L.layerGroup().addTo(map), names: L.layerGroup().addTo(map) });
    this.panes = Object.fromEntries(KINDS.map((kind, n) => {
      map.createPane(kind).style.zIndex = 610 + n;
      return [kind, L.svg({ pane: kind })];
    }));
  }

  show(points) {
    const { clusters, singles } = decluttered(points.map((point) => ({ ...point, pixel: this.map.project(point.place) })));
    this.#singles = singles;
    this.#showDots(new Map(singles.map((point) => [`${kindOf(point)} ${point.key}`, point])));
    const named = singles.filter((point) => point.severity || singles.length <= MOST_NAMES).sort((a, b) => rank(b) - rank(a));
    writeNames(this.map, this.names, named.length > MOST_NAMES ? [] : named.map(({ key, place }) => [key, place]), "device-name");
    const look = JSON.stringify(clusters);
    if (look === this.#drawn) return;
    this.#drawn = look;
    this.clusters.clearLayers();
    for (const cluster of clusters) this.#cluster(cluster).addTo(this.clusters);
  }

  #showDots(wanted) {
    for (const [id, dot] of this.#dots) {
      if (!wanted.has(id) && this.#dots.delete(id)) dot.remove();
    }
    for (const [id, point] of wanted) {
      if (!this.#dots.has(id)) this.#dots.set(id, this.#dot(point).addTo(this.map));
      const dot = this.#dots.get(id);
      if (!dot.getLatLng().equals(point.place)) dot.setLatLng(point.place);
    }
  }

  #dot(point) {
    const kind = kindOf(point);
    const dot = L.circleMarker(point.place, { renderer: this.panes[kind], className: `dot ${kind}`, radius: point.severity ? 7 : 5 });
    const here = () => {
      const pixel = this.map.project(dot.getLatLng());
      return this.#singles.filter((other) => other.pixel.distanceTo(pixel) < SAME_SPOT_PX).sort((a, b) => rank(b) - rank(a));
    };
    dot.bindTooltip(() => {
      const others = here().length - 1;
      return h("span", {}, cut(point.key, 40), point.severity && `: ${point.severity}`, others > 0 && `, and ${count(others)} more`);
    }, { direction: "top", offset: [0, -6] });
    return this.href ? dot.on("click", () => this.#pick(here(), dot.getLatLng())) : dot;
  }

  /** The fridges of one shop share a position. */
  #pick(points, place) {
    if (points.length === 1) return location.assign(this.href(points[0].key));
    const list = h("ul", {},
      points.slice(0, MOST_LISTED).map((point) => h("li", {}, h("a", { href: this.href(point.key) }, state(cut(point.key, 40), kindOf(point))))),
      points.length > MOST_LISTED && h("li", { class: "note" }, `and ${count(points.length - MOST_LISTED)} more`));
    return this.map.openPopup(list, place, { closeButton: false, autoPan: false });
  }

  #cluster(cluster) {
    const title = `${count(cluster.count, "device")}${cluster.alerts ? `, ${count(cluster.alerts)} with an open alert` : ""}`;
    const html = h("span", { class: `cluster ${kindOf(cluster)}`, title }, short(cluster.count));
    const corners = cluster.members.flatMap(({ place, longitude, bounds }) => {
      const turn = place.lng - longitude;
      return bounds ? [[bounds.south, bounds.west + turn], [bounds.north, bounds.east + turn]] : [place];
    });
    return L.marker(cluster.place, { icon: L.divIcon({ html, className: "", iconSize: [CLUSTER_PX, CLUSTER_PX] }), keyboard: false })
      .on("click", () => this.map.fitBounds(corners, { padding: [30, 30], maxZoom: this.map.getZoom() + 5 }));
  }
}
