// Web Mercator, with the world as the unit square.

const RADIANS = Math.PI / 180;
const clamp = (n, limit) => Math.max(-limit, Math.min(limit, n));

export function project(latitude, longitude) {
  const y = Math.asinh(Math.tan(clamp(latitude, 85) * RADIANS));
  return [longitude / 360 + 0.5, 0.5 - y / (2 * Math.PI)];
}

export function unproject([x, y]) {
  return [Math.atan(Math.sinh((0.5 - y) * 2 * Math.PI)) / RADIANS, clamp((x - 0.5) * 360, 180)];
}

export const metresAround = (latitude) => 40075017 * Math.cos(latitude * RADIANS);

/** An outline of [longitude, latitude] pairs. */
export function circle([longitude, latitude], metres) {
  const [across, up] = [latitude, 0].map((at) => (360 * metres) / metresAround(at));
  return Array.from({ length: 73 }, (_, n) => n * 5 * RADIANS)
    .map((angle) => [longitude + across * Math.cos(angle), latitude + up * Math.sin(angle)]);
}
