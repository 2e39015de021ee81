// The address holds the page and its filters, so that any view can be bookmarked or sent.

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function current() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  return {
    names: path.split("/").filter(Boolean).map(decode),
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

export function link(names, query = {}) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${names.map(encodeURIComponent).join("/")}${text && `?${text}`}`;
}

export function setQuery(changes) {
  const { names, query } = current();
  location.replace(link(names, { ...query, ...changes }));
}
