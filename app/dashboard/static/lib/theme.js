// Light or dark: the system's choice, until the user makes one.

const STORED = "headwater.theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? "";
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(STORED) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(STORED);
  else localStorage.setItem(STORED, next);
  applyTheme();
}

/** A colour of the style sheet, as a canvas needs it. */
export function colour(name, opacity = 1) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g);
  probe.remove();
  return `rgba(${red}, ${green}, ${blue}, ${opacity})`;
}
