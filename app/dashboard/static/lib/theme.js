// Light or dark: the system's choice, until the user makes one.

const STORED = "headwater.theme";
export const DARK = matchMedia("(prefers-color-scheme: dark)");

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? "";
}

export function toggleTheme() {
  const system = DARK.matches ? "dark" : "light";
  const next = (localStorage.getItem(STORED) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(STORED);
  else localStorage.setItem(STORED, next);
  applyTheme();
}

const colours = new Map();

/** A colour of the style sheet, as a canvas needs it. */
export function colour(name, opacity = 1) {
  const id = [name, document.documentElement.dataset.theme, DARK.matches].join();
  if (!colours.has(id)) {
    const probe = document.body.appendChild(document.createElement("i"));
    probe.style.color = `var(--${name})`;
    colours.set(id, getComputedStyle(probe).color.match(/[\d.]+/g).slice(0, 3).join(", "));
    probe.remove();
  }
  return `rgba(${colours.get(id)}, ${opacity})`;
}
