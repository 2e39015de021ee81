// Draws a FleetMap. With no tiles, a graticule, a scale and the geofences say where things are.

import { short } from "./format.js";
import { metresAround, unproject } from "./mercator.js";
import { colour } from "./theme.js";

export const TILE_PX = 256;
const MOST_LABELS = 150;
const MOST_TILES = 300;
const tiles = new Map();

export function paint(map) {
  const [width, height] = map.size;
  map.canvas.width = width * devicePixelRatio;
  map.canvas.height = height * devicePixelRatio;
  const ctx = map.canvas.getContext("2d");
  ctx.scale(devicePixelRatio, devicePixelRatio);
  ctx.font = `11px ${getComputedStyle(document.body).fontFamily}`;
  ctx.lineJoin = ctx.lineCap = "round";
  for (const layer of [graticule, tileLayer, fences, tracks, points, scaleBar]) {
    ctx.save();
    layer(ctx, map);
    ctx.restore();
  }
}

/** The largest of 1, 2, 5, 10, 20... that is at most `most`. */
function round(most) {
  const power = 10 ** Math.floor(Math.log10(most));
  return power * ([5, 2].find((n) => n * power <= most) ?? 1);
}

function trace(ctx, pixels) {
  ctx.beginPath();
  for (const [x, y] of pixels) ctx.lineTo(x, y);
}

function graticule(ctx, map) {
  const { south, west, north, east } = map.bounds();
  const [width, height] = map.size;
  const step = round((360 / map.scale) * 170);
  const name = (degrees, sides) => `${Number(Math.abs(degrees).toFixed(6))}°${sides[Number(degrees < 0)]}`;
  ctx.strokeStyle = colour("line");
  ctx.fillStyle = colour("muted", 0.85);
  for (let n = Math.ceil(west / step); n * step <= east; n++) {
    const x = Math.round(map.toScreen(0, n * step)[0]) + 0.5;
    trace(ctx, [[x, 0], [x, height]]);
    ctx.stroke();
    if (x > 50 && x < width - 50) ctx.fillText(name(n * step, "EW"), x + 5, 15);
  }
  for (let n = Math.ceil(Math.max(south, -84) / step); n * step <= Math.min(north, 84); n++) {
    const y = Math.round(map.toScreen(n * step, 0)[1]) + 0.5;
    trace(ctx, [[0, y], [width, y]]);
    ctx.stroke();
    if (y > 36 && y < height - 40) ctx.fillText(name(n * step, "NS"), 8, y - 5);
  }
}

function tileLayer(ctx, map) {
  if (!map.tiles) return;
  const z = Math.round(map.zoom);
  const side = map.scale / 2 ** z;
  const corner = map.toPlace([0, 0]).map((at) => at * 2 ** z);
  const indices = (i) => {
    const first = Math.max(0, Math.floor(corner[i]));
    const last = Math.min(2 ** z, Math.ceil(corner[i] + map.size[i] / side));
    return Array.from({ length: Math.max(0, last - first) }, (_, n) => first + n);
  };
  for (const x of indices(0)) {
    for (const y of indices(1)) {
      const url = map.tiles.replace("{z}", z).replace("{x}", x).replace("{y}", y);
      if (tiles.size > MOST_TILES) tiles.delete(tiles.keys().next().value);
      if (!tiles.has(url)) tiles.set(url, Object.assign(new Image(), { src: url, onload: () => paint(map) }));
      const image = tiles.get(url);
      const [left, top] = [(x - corner[0]) * side, (y - corner[1]) * side];
      if (image.naturalWidth) ctx.drawImage(image, left, top, side + 0.5, side + 0.5);
    }
  }
}

function fences(ctx, map) {
  ctx.fillStyle = colour("series-2", 0.1);
  ctx.strokeStyle = colour("series-2", 0.8);
  for (const outline of map.content.fences) {
    trace(ctx, outline.map(([longitude, latitude]) => map.toScreen(latitude, longitude)));
    ctx.fill();
    ctx.stroke();
  }
}

function tracks(ctx, map) {
  const strokes = [[colour("accent", 0.15), 7], [colour("accent", 0.9), 2]];
  for (const track of map.content.tracks) {
    trace(ctx, track.map((point) => map.toScreen(point.latitude, point.longitude)));
    for (const [strokeStyle, lineWidth] of strokes) Object.assign(ctx, { strokeStyle, lineWidth }).stroke();
  }
}

function disc(ctx, x, y, radius, fill) {
  ctx.beginPath();
  ctx.arc(x, y, radius, 0, 2 * Math.PI);
  ctx.fillStyle = fill;
  ctx.fill();
}

function points(ctx, map) {
  const tones = ["accent", "info", "warning", "critical"];
  const [solid, faint] = [1, 0.2].map((opacity) => tones.map((name) => colour(name, opacity)));
  const [surface, text] = [colour("surface"), colour("text")];
  const placed = map.content.points
    .map((point) => ({ point, at: map.toScreen(point.latitude, point.longitude), rank: tones.indexOf(point.tone ?? "accent") }))
    .sort((a, b) => a.rank - b.rank);
  const crowded = placed.length > MOST_LABELS;
  ctx.textBaseline = "middle";
  ctx.textAlign = "center";
  for (const { point, at: [x, y], rank } of placed) {
    const radius = point.count > 1 ? 6 + 2.4 * Math.log10(point.count) : crowded ? 3 : 5;
    if (rank || point.count > 1) disc(ctx, x, y, radius + (rank ? 7 : 2), faint[rank]);
    if (point.count === 1) disc(ctx, x, y, radius + 1.5, surface);
    disc(ctx, x, y, radius, point.count > 1 ? faint[rank] : solid[rank]);
    ctx.fillStyle = text;
    if (point.count > 1) ctx.fillText(short(point.count), x, y);
  }
  Object.assign(ctx, { textAlign: "left", fillStyle: text, strokeStyle: surface, lineWidth: 3 });
  const written = [];
  for (const { point, at: [x, y] } of placed.reverse()) {
    if (point.count > 1 || (crowded && point !== map.hovered)) continue;
    const label = point.key.slice(0, 32);
    const right = x + 16 + ctx.measureText(label).width;
    const covered = written.some((box) => Math.abs(box.y - y) < 12 && x < box.right && box.x < right);
    if (covered && point !== map.hovered) continue;
    written.push({ x, y, right });
    ctx.strokeText(label, x + 10, y);
    ctx.fillText(label, x + 10, y);
  }
}

function scaleBar(ctx, map) {
  const perPixel = metresAround(unproject(map.centre)[0]) / map.scale;
  const metres = round(perPixel * 120);
  const [left, right, y] = [12.5, 12.5 + metres / perPixel, map.size[1] - 12.5];
  ctx.strokeStyle = ctx.fillStyle = colour("muted");
  trace(ctx, [[left, y - 5], [left, y], [right, y], [right, y - 5]]);
  ctx.stroke();
  ctx.fillText(metres < 1000 ? `${metres} m` : `${metres / 1000} km`, left + 5, y - 6);
}
