// The application shell: sign-in, navigation, routing, and polling for changes.
//
// A page factory takes { session, id, query } and returns { view, update, counterName }. `update` fetches and renders.
// It is called at once, and again whenever the counter `counterName` of /api/pulse changes.

import { getJson, sendJson } from "./api.js";
import { releaseCharts } from "./charts.js";
import { h, setChildren } from "./dom.js";
import { capitalize, formatCount } from "./format.js";
import { bindKeyboardShortcuts } from "./keys.js";
import { createAlertsPage } from "./pages/alerts.js";
import { createApprovalsPage } from "./pages/approvals.js";
import { createEventPage } from "./pages/event.js";
import { createOverviewPage } from "./pages/overview.js";
import { createDecisionsPage, createTimelinePage } from "./pages/timeline.js";
import { createToolsPage } from "./pages/tools.js";
import { createZonesPage } from "./pages/zones.js";
import { renderCode, renderEmptyState, renderNotice } from "./parts.js";

const POLL_INTERVAL_MS = 250;
const HIDDEN_POLL_INTERVAL_MS = 5000;
const PAGES = {
  overview: createOverviewPage,
  timeline: createTimelinePage,
  decisions: createDecisionsPage,
  approvals: createApprovalsPage,
  zones: createZonesPage,
  tools: createToolsPage,
  alerts: createAlertsPage,
};

const main = h("main", { tabindex: -1 });
const globalErrors = h("div.errors");
const pageError = h("div.errors");
const countBadges = { approvals: h("span.count.warning"), alerts: h("span.count.error") };
const renderNavigationLink = (name) => h("a", { href: `#/${name}` }, capitalize(name), countBadges[name]);
const links = Object.fromEntries(Object.keys(PAGES).map((name) => [name, renderNavigationLink(name)]));
let session, page, counters;

function openCurrentRoute() {
  if (location.hash.startsWith("#/login/")) return location.reload();
  const [path, search] = location.hash.slice(2).split("?");
  const [name, id] = (path || "overview").split("/");
  const createPage =
    name === "events" ? createEventPage : Object.hasOwn(PAGES, name) ? PAGES[name] : createNotFoundPage;
  for (const [each, element] of Object.entries(links)) {
    element.ariaCurrent = each === (name === "events" ? "decisions" : name) ? "page" : null;
    if (element.ariaCurrent) element.scrollIntoView({ block: "nearest", inline: "nearest" });
  }
  const query = Object.fromEntries(new URLSearchParams(search));
  page = createPage({ session, id: id && encodeURIComponent(id), query });
  releaseCharts(main);
  setChildren(main, page.view);
  setChildren(pageError);
  main.ariaBusy = "true";
  main.focus({ preventScroll: true });
  updatePage(page);
}

const createNotFoundPage = () => ({ view: renderEmptyState("There is no such page"), update() {} });

async function updatePage(targetPage) {
  targetPage.renderedRevision = counters[targetPage.counterName];
  targetPage.isUpdating = true;
  try {
    await targetPage.update();
    if (targetPage === page) setChildren(pageError);
  } catch (error) {
    if (!error.status || error.status >= 500) targetPage.renderedRevision = -1;
    if (targetPage === page && error.status !== 0)
      setChildren(pageError, renderNotice("error", capitalize(error.message)));
  }
  targetPage.isUpdating = false;
  if (targetPage === page) main.ariaBusy = "false";
}

async function pollCounters() {
  try {
    counters = await getJson("pulse");
    const pendingCount = counters.awaiting_approval + counters.alerts;
    document.title = `${pendingCount ? `(${pendingCount}) ` : ""}Evidence Ledger`;
    setChildren(countBadges.approvals, counters.awaiting_approval ? formatCount(counters.awaiting_approval) : null);
    setChildren(countBadges.alerts, counters.alerts ? formatCount(counters.alerts) : null);
    showGlobalErrors(
      Object.entries(counters.faults).map(([zone, message]) => `${zone || "The ledger"} cannot be read: ${message}`),
    );
    if (!document.hidden && !page.isUpdating && page.renderedRevision !== counters[page.counterName]) updatePage(page);
  } catch (error) {
    if (error.status === 401) return showSignInScreen("Your session has ended");
    showGlobalErrors([`This page is out of date: ${error.message}`]);
  }
  setTimeout(pollCounters, document.hidden ? HIDDEN_POLL_INTERVAL_MS : POLL_INTERVAL_MS);
}

function showGlobalErrors(messages) {
  const firstMessages = messages.slice(0, 3);
  if (globalErrors.textContent !== firstMessages.join(""))
    setChildren(
      globalErrors,
      firstMessages.map((message) => renderNotice("error", message)),
    );
}

const renderBrand = () => h("div.brand", h("img", { src: "icon.svg", alt: "" }), "Evidence Ledger");

function showSignInScreen(title) {
  const instructions = ["For a one-time link, run ", renderCode("ledger console --link"), " where the console runs."];
  setChildren(document.body, h("main.sign-in", renderBrand(), renderEmptyState(title, instructions)));
}

function switchTheme() {
  const theme = document.documentElement.dataset.theme;
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = document.documentElement.dataset.theme = isDark ? "light" : "dark";
  openCurrentRoute();
}

function renderLayout() {
  const account = h(
    "div.account",
    h("div.viewer", h("strong", session.name), h("span.muted.mono", session.scope.join(", "))),
    h("button", { onclick: switchTheme }, "Theme"),
    h("button", { onclick: () => sendJson("session", undefined, "DELETE") }, "Sign out"),
  );
  const keys = h("p.keys.muted", h("kbd", "1"), "–", h("kbd", "7"), " pages ", h("kbd", "j"), h("kbd", "k"), " rows");
  const sidebar = h("div.sidebar", renderBrand(), h("nav", Object.values(links)), keys, account);
  return [sidebar, h("div.content", globalErrors, pageError, main)];
}

async function startConsole() {
  if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
  addEventListener("hashchange", () => (session ? openCurrentRoute() : location.reload()));
  const [, token] = location.hash.match(/^#\/login\/(.*)/) ?? [];
  try {
    if (token) {
      history.replaceState(null, "", "#/overview");
      await sendJson("session", { token });
    }
    [session, counters] = await Promise.all([getJson("session"), getJson("pulse")]);
  } catch (error) {
    return showSignInScreen(error.status === 401 && !token ? "Sign in" : capitalize(error.message));
  }
  setChildren(document.body, renderLayout());
  bindKeyboardShortcuts(Object.values(links));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => (page.renderedRevision = -1));
  openCurrentRoute();
  pollCounters();
}

startConsole();
