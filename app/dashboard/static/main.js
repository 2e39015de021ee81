// The frame around the pages: navigation, notices, and the loop that keeps the open page fresh.

import { get, glance, takeOldest } from "./lib/api.js";
import { h, icon, render } from "./lib/dom.js";
import { count, duration } from "./lib/format.js";
import { current, link } from "./lib/route.js";
import { applyTheme, toggleTheme } from "./lib/theme.js";
import { alertPage } from "./pages/alert.js";
import { alertsPage } from "./pages/alerts.js";
import { devicePage } from "./pages/device.js";
import { devicesPage } from "./pages/devices.js";
import { pipelinePage } from "./pages/pipeline.js";
import { windowPage, windowsPage } from "./pages/windows.js";

const UPDATE_MS = 2000;
const LOADING_UPDATE_MS = 400;
const HIDDEN_UPDATE_MS = 30000;
const LIVE_S = 5;

const SECTIONS = {
  alerts: { title: "Alerts", page: ([id]) => (id ? alertPage : alertsPage) },
  windows: { title: "Windows", page: ([, key]) => (key ? windowPage : windowsPage) },
  devices: { title: "Devices", page: ([, key]) => (key ? devicePage : devicesPage) },
  pipeline: { title: "Pipeline", page: () => pipelinePage },
};

// What every page shares. A page is `(app, names) => { view(), load(), close?() }`.
const app = { pipeline: null, status: null, open: {}, refresh, draw };
let page = null;
let failure = null;
let timer = 0;
let round = 0;
let ageS = 0;

const isLoading = (problem) => problem?.progress !== undefined;
const isBadAddress = (problem) => [400, 404].includes(problem?.status);
const isStale = () => Boolean(failure) && !isLoading(failure) && !isBadAddress(failure);

function route() {
  const { names } = current();
  const [section, ...rest] = Object.hasOwn(SECTIONS, names[0]) ? names : ["alerts"];
  return { section, rest, id: JSON.stringify([section, ...rest]) };
}

function openPage() {
  const { section, rest, id } = route();
  if (page?.id === id) return;
  page?.close?.();
  page = { id, ...SECTIONS[section].page(rest)(app, rest) };
  failure = null;
  document.getElementById("page").replaceChildren();
  scrollTo(0, 0);
  draw();
}

async function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  let problem = null;
  try {
    app.pipeline ??= await get(["pipeline"]);
    openPage();
    const results = await Promise.allSettled([page.load(), loadFrame()]);
    const problems = results.filter((result) => result.status === "rejected").map((result) => result.reason);
    problem = problems.find((one) => !isLoading(one)) ?? problems[0];
  } catch (error) {
    problem = error;
  }
  if (mine !== round) return;
  if (problem && !("status" in problem)) reportError(problem);
  failure = problem;
  ageS = takeOldest();
  timer = setTimeout(() => (document.hidden ? refreshTitle() : refresh()), isLoading(problem) ? LOADING_UPDATE_MS : UPDATE_MS);
  draw();
}

// All that shows of a hidden tab is its title, so it asks only for the count in that.
async function refreshTitle() {
  const mine = ++round;
  const [open, problem] = await glance(["alerts"], { state: "firing", limit: 1 })
    .then((alerts) => [alerts.open, null], (error) => [app.open, error]);
  if (mine !== round) return;
  [app.open, failure] = [open, problem];
  timer = setTimeout(refreshTitle, HIDDEN_UPDATE_MS);
  draw();
}

async function loadFrame() {
  const [status, alerts] = await Promise.all([
    get(["status"]),
    get(["alerts"], { state: "firing", limit: 1 }),
  ]);
  const configs = (s) => s.workers.filter((w) => w.live).map((w) => w.config).join();
  if (app.status && configs(app.status) !== configs(status)) app.pipeline = await get(["pipeline"]);
  Object.assign(app, { status, open: alerts.open });
}

function draw() {
  const open = Object.values(app.open).reduce((sum, n) => sum + n, 0);
  const { section } = route();
  const tally = isStale() ? "(?) " : open ? `(${open}) ` : "";
  document.title = `${tally}${SECTIONS[section].title} · Headwater`;
  render(document.getElementById("side"), side(section, open));
  render(document.getElementById("notices"), notices());
  document.body.classList.toggle("refused", isBadAddress(failure));
  if (page) render(document.getElementById("page"), page.view());
}

function side(section, open) {
  const tab = ([name, { title }]) =>
    h("a", { href: link([name]), "aria-current": name === section && "page" },
      icon(name),
      h("span", {}, title),
      name === "alerts" && open > 0 &&
        h("span", { class: `tally ${app.open.critical ? "critical" : "warning"}` }, count(open)));
  const [tone, text] = liveness();
  return [
    h("a", { class: "brand", href: link(["alerts"]) },
      h("img", { src: "static/logo.svg", alt: "" }),
      h("span", {}, h("b", {}, "Headwater"), h("small", {}, app.pipeline?.name))),
    h("nav", {}, Object.entries(SECTIONS).map(tab)),
    h("div", { class: "foot" },
      h("a", { class: `state ${tone}`, href: link(["pipeline"]) }, text),
      h("button", {
        class: "quiet", "aria-label": "Switch between light and dark",
        onclick: () => { toggleTheme(); recolour(); },
      }, icon("theme"))),
  ];
}

function liveness() {
  if (isLoading(failure)) return ["idle", "Loading"];
  if (isStale()) return ["critical", "Not updating"];
  if (!app.status) return ["idle", "Connecting"];
  if (app.status.ok) return ["good", "Live"];
  const isCritical = app.status.alerts.some((alert) => alert.severity === "critical");
  return [isCritical ? "critical" : "warning", "Needs attention"];
}

// Charts and the map are canvases, which no style sheet reaches.
function recolour() {
  draw();
  refresh();
}

function notices() {
  const notice = (tone, lead, text) =>
    h("p", { class: `notice ${tone}` }, h("b", {}, lead), " ", text);
  if (isLoading(failure)) return notice("info", "Loading a large fleet:", `${Math.round(failure.progress * 100)}%`);
  if (failure?.status === 404) return notice("warning", "Not found:", failure.message);
  if (failure?.status === 400) return notice("warning", "This address is wrong:", failure.message);
  if (failure) return notice("critical", "This page is out of date:", failure.message);
  if (!app.status || app.status.complete) {
    return ageS > LIVE_S && h("p", { class: "age note" }, `Parts of this page are ${duration(ageS * 1000)} old`);
  }
  const partitions = new Set(app.status.missing.map((share) => share.partition)).size;
  return notice("warning", "Part of the fleet is behind:",
    `no worker is ready for ${count(partitions, "partition")}. They are shown as last committed.`);
}

applyTheme();
addEventListener("hashchange", refresh);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", recolour);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
draw();
refresh();
