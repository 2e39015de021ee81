// Builds and updates the page. Text only ever becomes a text node, so no device can write markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

const ICONS = {
  alerts: "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
  windows: "M4 20V10M9.3 20V4M14.7 20v-8M20 20V7",
  devices: "M12 21c4-4 7-7.5 7-11a7 7 0 0 0-14 0c0 3.5 3 7 7 11zM12 8a2 2 0 1 0 .01 0",
  pipeline: "M3 9h5v6H3zM16 3h5v6h-5zM16 15h5v6h-5zM8 12h4M16 6h-4v12h4",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  check: "M5 12.5l4.5 4.5L19 7",
  mute: "M4 9h4l5-4v14l-5-4H4zM17 9.5l5 5M22 9.5l-5 5",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
};

function nodes(children) {
  return [children].flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(name)) element[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

export const h = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS(SVG, tag), attributes, children);

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" },
    svg("path", { d: ICONS[name] }));

/** Stands for a long-lived element, such as a chart, that `render` puts in place and leaves alone. */
export const keep = (element) => Object.assign(h("div", { class: "kept" }), { kept: element });

/** Changes only what differs, so that focus, selection and scrolling survive each update. */
export function render(parent, children) {
  const wanted = nodes(children);
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (old && alike(old, fresh)) return update(old, fresh);
    if (old) old.replaceWith(fresh);
    else parent.append(fresh);
    fill(fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// An element with another id is another thing: a press that began on one must not end on the other.
const alike = (old, fresh) =>
  old.nodeName === fresh.nodeName && old.kept === fresh.kept && old.dataset?.id === fresh.dataset?.id;

function fill(node) {
  if (node.kept) node.append(node.kept);
  else node.querySelectorAll?.(".kept").forEach(fill);
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.kept) return;
  const value = fresh.value;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value: text } of fresh.attributes) {
    if (old.getAttribute(name) !== text) old.setAttribute(name, text);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  render(old, [...fresh.childNodes]);
  if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}
