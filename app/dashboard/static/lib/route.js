// The address holds the page, its filters, its period and its place in each list, so that any view can be
// bookmarked or sent, and Back returns to it.

const PAGING = /^page/;

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** `label` may be given several times, so it is a list. */
export function current() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const parameters = new URLSearchParams(query);
  return {
    names: path.split("/").filter(Boolean).map(decode),
    query: { ...Object.fromEntries(parameters), label: parameters.getAll("label") },
  };
}

/** Leaves out what is empty, and repeats a name for each item of a list. */
export const queryText = (query) =>
  new URLSearchParams(Object.entries(query)
    .flatMap(([name, given]) => [given].flat().map((one) => [name, one]))
    .filter(([, one]) => ![undefined, null, ""].includes(one))).toString();

export function link(names, query = {}) {
  const text = queryText(query);
  return `#/${names.map(encodeURIComponent).join("/")}${text && `?${text}`}`;
}

/** This page with other parameters. Any change but of page starts each list again. */
export function changed(changes) {
  const { names, query } = current();
  const isPaging = Object.keys(changes).every((name) => PAGING.test(name));
  const kept = Object.entries(query).filter(([name]) => isPaging || !PAGING.test(name));
  return link(names, { ...Object.fromEntries(kept), ...changes });
}

/** A step that Back undoes. */
export const go = (changes) => location.assign(changed(changes));

/** No step of its own, as for each letter of a search. */
export const amend = (changes) => location.replace(changed(changes));

const lastSeen = new Map();
const visits = new Map();

/** A page as it was last left, with its filters. */
export const linkBack = (names) => lastSeen.get(link(names)) ?? link(names);

/** What is remembered of this entry in the browser's history, such as how far it was scrolled. */
export function visit() {
  lastSeen.set(link(current().names), location.hash || link([]));
  if (!visits.has(history.state)) {
    history.replaceState(Math.random(), "");
    visits.set(history.state, {});
  }
  return visits.get(history.state);
}
