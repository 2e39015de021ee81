// Positions, as a map needs them. Pure.

/** The same meridian, within half a turn of `middle`. */
export const nearTo = (middle, longitude) => longitude - 360 * Math.round((longitude - middle) / 360);

const isOnEarth = ({ latitude, longitude }) =>
  typeof latitude === "number" && typeof longitude === "number" && Math.abs(latitude) <= 90 && Math.abs(longitude) <= 180;

/** [latitude, longitude] pairs, which go on past 180 if that brings a fleet at the date line together. */
export function unwrapped(points) {
  const around = (middle) => points.map(({ latitude, longitude }) => [latitude, nearTo(middle, longitude)]);
  const width = (places) => Math.max(...places.map(([, x]) => x)) - Math.min(...places.map(([, x]) => x));
  return width(around(180)) < width(around(0)) - 1 ? around(180) : around(0);
}

/** One device's fixes, oldest first, as a line for each stretch between gaps. */
export function tracksOf(readings, [latitude, longitude], gaps) {
  const fixes = readings.map(({ time, data }) => ({ time: Date.parse(time), latitude: data[latitude], longitude: data[longitude] }))
    .filter(isOnEarth)
    // A receiver with no fix often says 0, 0.
    .filter((fix) => fix.latitude !== 0 || fix.longitude !== 0)
    .sort((a, b) => a.time - b.time);
  let passed = 0;
  return Object.values(Object.groupBy(fixes, ({ time }) => {
    while (gaps[passed]?.to <= time) passed += 1;
    return passed;
  }));
}
