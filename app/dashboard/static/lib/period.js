// The period that a page shows, by the records' own times. The address has a `span`, or `from` and `to`.

import { refusal } from "./api.js";
import { current, go } from "./route.js";
import { clock, DAY, HOUR, iso, MINUTE, now, SECOND } from "./time.js";

const EVENING_HOUR = 18;
const UNITS = { s: SECOND, m: MINUTE, h: HOUR, d: DAY, w: 7 * DAY };

const hourOf = (daysAgo, hour) => {
  const day = new Date(now());
  return new Date(day.getFullYear(), day.getMonth(), day.getDate() - daysAgo, hour).getTime();
};

const last = (text, length) => ({ text: `Last ${text}`, length, ends: () => [now() - length] });

/** A span with no end of its own goes on to now. */
export const SPANS = {
  "15m": last("15 minutes", 15 * MINUTE),
  "1h": last("hour", HOUR),
  "6h": last("6 hours", 6 * HOUR),
  "12h": last("12 hours", 12 * HOUR),
  "24h": last("24 hours", DAY),
  "2d": last("2 days", 2 * DAY),
  "7d": last("7 days", 7 * DAY),
  "30d": last("30 days", 30 * DAY),
  "90d": last("90 days", 90 * DAY),
  today: { text: "Today", ends: () => [hourOf(0, 0)] },
  yesterday: { text: "Yesterday", ends: () => [hourOf(1, 0), hourOf(0, 0)] },
  overnight: { text: "Since yesterday evening", ends: () => [hourOf(1, EVENING_HOUR)] },
};

/** One of the usual spans, or any length such as 36h. */
export function spanOf(name) {
  if (Object.hasOwn(SPANS, name)) return SPANS[name];
  const [, size, unit] = name.match(/^([1-9]\d{0,3})([smhdw])$/) ?? [];
  if (!unit) throw refusal(400, "its span is not a length of time. Write it like 90m, 36h or 3d.");
  return last(name, size * UNITS[unit]);
}

export const between = (from, to) => ({ from: iso(Math.round(from)), to: iso(Math.round(to)) });

/** The address's period, or else `usual`, which is written as in an address. Null if there is neither. */
export function period(usual = {}) {
  const { query } = current();
  const isChosen = Boolean(query.span || query.from || query.to);
  const { span, from, to } = isChosen ? query : usual;
  if (!span && !from && !to) return null;
  const ends = span ? spanOf(span).ends() : [Date.parse(from), ...(to ? [Date.parse(to)] : [])];
  const [start, end = now()] = ends;
  if (!(start <= end)) {
    throw refusal(400, "its period has no start, or ends before it starts. Choose another.");
  }
  const isOpen = ends.length === 1;
  return {
    span, from: start, to: end, isOpen, isChosen,
    id: [span, from, to].join(),
    // A device whose clock is a little fast is not left out.
    query: { from: iso(start), to: iso(isOpen ? end + Math.min(MINUTE, (end - start) / 20) : end) },
    address: isChosen ? { span, from, to } : {},
  };
}

/** How soon it is worth asking again: a chart of a month does not change in two seconds. */
export const freshFor = ({ from, to }) =>
  (to < now() - MINUTE ? 15 * SECOND : Math.min(30 * SECOND, (to - from) / 4000));

/** The shortest usual period that holds the times from `oldest` to `newest`. */
export function covering(oldest, newest) {
  const reach = Math.min(now() - oldest, Math.max(30 * DAY, now() - newest));
  const [span] = Object.entries(SPANS).find(([, { length }]) => length > reach) ?? [];
  const room = Math.max(MINUTE, (newest - oldest) / 20);
  const isLongAgo = now() - newest > Math.max(HOUR, 4 * (newest - oldest));
  return span && !isLongAgo && newest < now() + MINUTE ? { span } : between(oldest - room, newest + room);
}

export function show(from, to) {
  const length = Math.max(SECOND, to - from);
  go({ span: "", ...between(from, from + length) });
}

export function describe({ from, to, isOpen }) {
  const seconds = to - from < 10 * MINUTE;
  const sameDay = new Date(from).toDateString() === new Date(to).toDateString();
  const end = sameDay ? new Date(to).toTimeString().slice(0, seconds ? 8 : 5) : clock(to, { seconds, date: true });
  return `${clock(from, { seconds, date: true })} to ${isOpen ? "now" : end}`;
}
