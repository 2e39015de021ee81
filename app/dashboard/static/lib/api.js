// Talks to the worker that served this page.

import { queryText } from "./route.js";
import { setClock } from "./time.js";

const PATIENCE_MS = 30000;
const LONGEST_ADDRESS = 2000;
const AGE_KEPT_MS = 3000;
const HEADERS = { "Headwater-Page": "1" };
const LONG_INTEGER = /[:,[]-?\d{16,}[,\]}]/;

/** The last of `names` may be `{ key }`. Browsers and proxies rewrite paths, so an odd key goes in the query. */
function address(names, query = {}) {
  const { key } = names.at(-1);
  const isOdd = key !== undefined && !/^\w[\w-]*$/.test(key);
  const path = names.map((name) => (typeof name === "string" ? encodeURIComponent(name) : isOdd ? "-" : key));
  const text = queryText(isOdd ? { ...query, key } : query);
  return `api/${path.join("/")}${text && `?${text}`}`;
}

/** An integer that a double cannot hold, such as a SIM's number, becomes a BigInt. */
function parse(text) {
  const whole = (_, item, { source } = {}) =>
    (typeof item === "number" && !Number.isSafeInteger(item) && /^-?\d+$/.test(source) ? BigInt(source) : item);
  return JSON.parse(text, LONG_INTEGER.test(text) ? whole : undefined);
}

let ages = [];
let config = null;

/** In seconds, how far behind the oldest of the recent answers was. */
export const age = () => Math.max(0, ...ages.map(({ seconds }) => seconds));

/** Changes when the worker takes up an edit. */
export const configServed = () => config;

function note({ headers }) {
  setClock(headers.get("Date"));
  config = headers.get("Headwater-Config") ?? config;
  const time = performance.now();
  ages = [...ages.filter((one) => one.time > time - AGE_KEPT_MS), { time, seconds: Number(headers.get("Age")) }];
}

export const refusal = (status, message, more) => Object.assign(new Error(message), { status, ...more });
const unanswered = () => refusal(0, "the worker does not answer.");

async function respond(url, options) {
  const response = await fetch(url, { ...options, headers: { ...HEADERS, ...options.headers } })
    .catch(() => Promise.reject(unanswered()));
  if (response.ok) return response;
  const { error, progress } = await response.json().catch(() => ({}));
  throw refusal(response.status, error ?? `the answer was HTTP ${response.status}, perhaps from a proxy.`, { progress, isOurs: Boolean(error) });
}

async function request(url, options) {
  const response = await respond(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  const body = await response.text().then(parse).catch(() => Promise.reject(unanswered()));
  note(response);
  return body;
}

/** Servers refuse a long address, so that is sent as a body. */
const reading = (url) => (url.length > LONGEST_ADDRESS ? ["api/get", { method: "POST", body: `/${url}` }] : [url, {}]);

export const get = (names, query) => request(...reading(address(names, query)));

export async function getFile(names, query) {
  return (await respond(...reading(address(names, query)))).blob();
}

export const send = (method, names, body, query) =>
  request(address(names, query), {
    method, headers: { "Content-Type": "application/json" }, body: body && JSON.stringify(body),
  });

/** Why the worker would refuse this page's acknowledgements and mutes, if it would. */
export const writeProblem = () =>
  respond("may-write", { method: "POST" }).then(() => null, (error) => (error.isOurs ? error.message : null));
