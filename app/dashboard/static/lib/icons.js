// Line icons, on a square of 24.

import { svg } from "./dom.js";

const PATHS = {
  alerts: "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
  review: "M3 18h18M7 18a5 5 0 0 1 10 0M12 5v4M4.5 10l2 2M19.5 10l-2 2",
  windows: "M4 20V10M9.3 20V4M14.7 20v-8M20 20V7",
  devices: "M12 21c4-4 7-7.5 7-11a7 7 0 0 0-14 0c0 3.5 3 7 7 11zM12 8a2 2 0 1 0 .01 0",
  rules: "M4 7h9M17 7h3M15 5v4M4 17h3M11 17h9M9 15v4M4 12h16",
  tables: "M4 5h16v14H4zM4 10h16M4 14.5h16M10 10v9",
  pipeline: "M3 9h5v6H3zM16 3h5v6h-5zM16 15h5v6h-5zM8 12h4M16 6h-4v12h4",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5z",
  check: "M5 12.5l4.5 4.5L19 7",
  mute: "M4 9h4l5-4v14l-5-4H4zM17 9.5l5 5M22 9.5l-5 5",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  earlier: "M14.5 6l-6 6 6 6",
  later: "M9.5 6l6 6-6 6",
  wider: "M10.5 4a6.5 6.5 0 1 0 .01 0M15.5 15.5L20 20M7.5 10.5h6",
  calendar: "M4 6h16v14H4zM4 10.5h16M8.5 3.5v4M15.5 3.5v4",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  close: "M7 7l10 10M17 7L7 17",
};

export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
