// Opens the page that the address names, and keeps it and its frame fresh.

import { age, configServed, get, writeProblem } from "./lib/api.js";
import { render } from "./lib/dom.js";
import { cut, sum } from "./lib/format.js";
import { liveness, troubleNotice, writeNotice } from "./lib/liveness.js";
import { isBadAddress, Poll } from "./lib/polling.js";
import { current, visit } from "./lib/route.js";
import { side } from "./lib/side.js";
import { applyTheme, DARK, toggleTheme } from "./lib/theme.js";
import { alertPage } from "./pages/alert.js";
import { alertsPage } from "./pages/alerts.js";
import { deadPage } from "./pages/dead.js";
import { devicePage } from "./pages/device.js";
import { devicesPage } from "./pages/devices.js";
import { edgePage } from "./pages/edges.js";
import { pipelinePage } from "./pages/pipeline.js";
import { reviewPage } from "./pages/review.js";
import { rulePage } from "./pages/rule.js";
import { rulesPage } from "./pages/rules.js";
import { tablesPage } from "./pages/tables.js";
import { windowPage, windowsPage } from "./pages/windows.js";

const HIDDEN_UPDATE_MS = 30000;
const WATCH_MS = 500;

// A page is `(app, names) => { load(), view(loaded), close?(), listsTrouble? }`. Until it has loaded, `view` is given null.
const SECTIONS = {
  alerts: { title: "Alerts", page: ([id]) => (id ? alertPage : alertsPage) },
  review: { title: "Review", page: () => reviewPage },
  devices: { title: "Devices", page: ([, key]) => (key ? devicePage : devicesPage) },
  windows: { title: "Windows", page: ([, key]) => (key ? windowPage : windowsPage) },
  rules: { title: "Rules", page: ([name]) => (name ? rulePage : rulesPage) },
  tables: { title: "Tables", page: () => tablesPage, isWanted: () => app.pipeline?.tables.length > 0 },
  pipeline: { title: "Pipeline", page: ([part, id]) => (part === "dead" ? deadPage : id ? edgePage : pipelinePage) },
};

const [main, element] = [document.getElementById("page"), (id) => document.getElementById(id)];
const app = { pipeline: null, status: null, open: {}, draw, refresh: () => Promise.all([frame.now(), content.now()]) };
const frame = new Poll(loadFrame, (found) => { Object.assign(app, found); draw(); }, () => (document.hidden ? HIDDEN_UPDATE_MS : null));
const content = new Poll(loadPage, showPage);
let page = null;
let described = null; // The config that `app.pipeline` is of.
let cannotWrite = null;
let undrawn = null;
let visited = {};
let scrollBackTo = null;

// All that shows of a hidden tab is its title, so it asks only for the count in that.
async function loadFrame() {
  const [{ open }, status] = await Promise.all([
    get(["alerts"], { state: "firing", limit: 1 }), document.hidden ? null : get(["status"], { edges: false }),
  ]);
  return { open, status };
}

/** If the config was edited meanwhile, the page is loaded again, so that no old column stands over a new row. */
async function loadPage(isAgain = false) {
  const { load, loaded } = page;
  if (document.hidden && loaded) return loaded;
  if (!app.pipeline || described !== configServed()) {
    app.pipeline = await get(["pipeline"]);
    described = configServed();
  }
  const found = await load();
  return described === configServed() || isAgain ? found : loadPage(true);
}

function showPage(loaded, problem) {
  if (!problem || isBadAddress(problem)) page.loaded = loaded;
  main.ariaBusy = null;
  draw();
}

function navigate() {
  const { names } = current();
  const [section, ...rest] = Object.hasOwn(SECTIONS, names[0]) ? names : ["alerts"];
  const id = JSON.stringify([section, ...rest]);
  visited.scrolled = scrollBackTo ?? scrollY;
  visited = visit();
  if (page?.id !== id) {
    page?.close?.();
    document.querySelector("dialog")?.close();
    if (page && !element("side").contains(document.activeElement)) main.focus({ preventScroll: true });
    page = { id, section, loaded: null, ...SECTIONS[section].page(rest)(app, rest) };
    content.problem = null;
    main.replaceChildren();
    scrollTo(0, 0);
    scrollBackTo = visited.scrolled ?? null;
  }
  main.ariaBusy = "true";
  draw();
  content.now();
}

function draw() {
  try {
    render(main, page.view(page.loaded));
    undrawn = null;
  } catch (error) {
    reportError(error);
    undrawn = new Error("it could not be drawn. After an upgrade, reload it.");
  }
  drawFrame();
  if (scrollBackTo === null || !page.loaded) return;
  scrollTo(0, scrollBackTo);
  if (scrollY >= scrollBackTo - 1 || !main.querySelector(".loading")) scrollBackTo = null;
}

function drawFrame() {
  const { section } = page;
  const open = sum(Object.values(app.open));
  const light = liveness({ frame, page: content, undrawn, status: app.status, ageS: age() });
  const subject = main.querySelector(".trail + h1")?.textContent ?? SECTIONS[section].title;
  document.title = `${light.isStale ? "(?) " : open ? `(${open}) ` : ""}${cut(subject, 60)} · Headwater`;
  document.body.classList.toggle("refused", isBadAddress(content.problem));
  document.body.classList.toggle("stale", Boolean(light.isStale));
  render(element("side"), side({
    sections: SECTIONS, section, name: app.pipeline?.name, open, isCritical: app.open.critical > 0, light,
    onTheme: () => { toggleTheme(); draw(); },
  }));
  render(element("notices"), light.notice);
  render(element("trouble"), [writeNotice(cannotWrite), !page.listsTrouble && troubleNotice(app.status)]);
}

applyTheme();
history.scrollRestoration = "manual";
addEventListener("hashchange", navigate);
DARK.addEventListener("change", draw);
document.addEventListener("visibilitychange", () => document.hidden || app.refresh());
// A worker that is paused sends no error, so only the passing of time can tell.
setInterval(() => document.hidden || drawFrame(), WATCH_MS);
writeProblem().then((problem) => { cannotWrite = problem; });
navigate();
frame.now();
