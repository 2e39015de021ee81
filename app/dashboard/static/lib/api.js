// Talks to the worker that served this page.

const PATIENCE_MS = 30000;
const MOST_HISTORY_PAGES = 16;
// A record becomes visible a little after it was written, when its transaction commits.
const OVERLAP_MS = 15000;

function address(names, query) {
  const url = new URL("api/", location.origin + location.pathname);
  // A browser would resolve these two keys as folders.
  const dotted = /^\.\.?$/.test(names.at(-1));
  url.pathname += (dotted ? [...names.slice(0, -1), "-"] : names).map(encodeURIComponent).join("/");
  for (const [name, value] of Object.entries(dotted ? { ...query, key: names.at(-1) } : query)) {
    if (value !== undefined && value !== null && value !== "") url.searchParams.set(name, value);
  }
  return url;
}

// The worker's clock less ours, as far as the Date header shows it.
let skew = 0;
export const now = () => Date.now() + skew;

let oldestS = 0;

/** The age of the oldest answer since the last call. */
export function takeOldest() {
  const found = oldestS;
  oldestS = 0;
  return found;
}

async function request(url, options) {
  let response, body;
  try {
    response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
    body = await response.json();
  } catch {
    throw Object.assign(new Error("the worker does not answer. Trying again."), { status: 0 });
  }
  const apart = Date.parse(response.headers.get("Date")) + 500 - Date.now();
  skew = Math.abs(apart) > 5000 ? apart : 0;
  oldestS = Math.max(oldestS, response.headers.get("Age"));
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status, progress: body.progress });
  return body;
}

// The header has the worker load the other pages' topics too, in its spare time.
export const get = (names, query = {}) => request(address(names, query), { headers: { "Headwater-Keep-Warm": "1" } });

export const glance = (names, query) => request(address(names, query), {});

export const send = (method, names, body, query = {}) =>
  request(address(names, query), {
    method,
    headers: { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  });

/** Runs only the latest call to its end, so that a slow old answer cannot replace a newer one. */
export function latestOnly(fetchAll, use) {
  let calls = 0;
  return async () => {
    const mine = ++calls;
    const result = await fetchAll();
    if (mine === calls) use(result);
  };
}

/** One key's past. After the first load, each stretch asks only for what has been added to it. */
export class History {
  #found = new Map();
  #reached = new Map();
  cutShort = false;

  constructor(names, identify = JSON.stringify) {
    this.names = names;
    this.identify = identify;
  }

  async load(from, to = Infinity) {
    const reached = this.#reached.get(from) ?? from;
    if (reached >= to) return;
    const began = now();
    const iso = (ms) => (ms < began ? new Date(ms).toISOString() : "");
    const span = { from: iso(Math.min(reached, began - 1)), to: iso(to) };
    const items = [];
    let cursor = "";
    for (let pages = 0; cursor !== null && pages < MOST_HISTORY_PAGES; pages++) {
      const page = await get(this.names, { ...span, cursor });
      items.push(...page.items);
      cursor = page.next;
    }
    for (const item of items.reverse()) this.#found.set(this.identify(item), item);
    this.cutShort ||= cursor !== null;
    this.#reached.set(from, Math.max(from, Math.min(to, began - OVERLAP_MS)));
  }

  /** Oldest first. Those that fail `wanted` are let go. */
  items(timeOf, wanted = () => true) {
    for (const [id, item] of this.#found) if (!wanted(item)) this.#found.delete(id);
    return [...this.#found.values()].sort((a, b) => Date.parse(timeOf(a)) - Date.parse(timeOf(b)));
  }
}
