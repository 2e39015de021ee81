// Builds and updates the page. Text only ever becomes a text node, so no device can write markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];
const FOCUSABLE = "a[href], button, input, select";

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

/** Stands for a long-lived element, such as a chart, that `render` puts in place and leaves alone. */
export const keep = (element) => Object.assign(h("div", { class: "kept" }), { kept: element });

/** Changes only what differs, so that focus, selection and scrolling survive each update. */
export function render(parent, children) {
  const around = [];
  for (let node = document.activeElement; parent.contains(node); node = node.parentNode) around.push(node);
  reconcile(parent, nodes(children));
  // What had the focus is gone, like a button that has done its work. Its neighbour takes over.
  if (around.length && !around[0].isConnected) {
    const nearest = around.find((node) => node.isConnected && node.querySelector(FOCUSABLE));
    (nearest?.querySelector(FOCUSABLE) ?? parent).focus({ preventScroll: true });
  }
}

// An element with another id is another thing: a press that began on one must not end on the other.
const identity = (node) => `${node.nodeName} ${node.id ?? ""} ${node.dataset?.id ?? ""}`;

function reconcile(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, (node) => node.kept ?? identity(node));
  const placed = wanted.map((fresh) => {
    const old = spare.get(fresh.kept ?? identity(fresh))?.shift();
    return old ? update(old, fresh) : fill(fresh);
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of placed) {
    // Moving a node ends its focus and its selection, so the others move around it.
    while (next !== node && node.parentNode === parent && isInUse(node)) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    if (next === node) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode);

function fill(node) {
  if (node.kept) node.append(node.kept);
  else node.querySelectorAll?.(".kept").forEach(fill);
  return node;
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  if (old.kept) return old;
  const { value } = fresh;
  if (old.nodeName === "DETAILS") fresh.open = old.open;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value: text } of fresh.attributes) {
    if (old.getAttribute(name) !== text) old.setAttribute(name, text);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  reconcile(old, [...fresh.childNodes]);
  if (old.type === "checkbox") old.checked = fresh.checked;
  else if (old.matches("select, input:not(:focus)") && old.value !== value) old.value = value;
  return old;
}
