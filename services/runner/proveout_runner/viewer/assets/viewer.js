// Pages can be read without this. It adds the switches, local times, filtering in place and live updates.
"use strict";

const root = document.documentElement;
const served = "pulse" in root.dataset;
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const SCRIPT = document.currentScript.src;
const POLL_MS = 1500;

// Some browsers give a page from disk neither storage nor a history of its own.
function ifAllowed(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  ifAllowed(() => localStorage.setItem("proveout-theme", root.dataset.theme));
}

function switchLanguage(button) {
  document.cookie = `proveout-language=${button.dataset.language}; path=/; max-age=31536000; samesite=strict`;
  location.reload();
}

function unfold(button) {
  const open = button.getAttribute("aria-pressed") !== "true";
  button.setAttribute("aria-pressed", open);
  for (const details of all("details", button.closest("section"))) details.open = open;
}

function localTimes(within) {
  const format = new Intl.DateTimeFormat(root.lang, { dateStyle: "medium", timeStyle: "short" });
  for (const time of all("time", within)) time.textContent = format.format(new Date(time.dateTime));
}

function showQuery(query) {
  const url = new URL(location);
  url.search = new URLSearchParams([...query].filter(([, value]) => value));
  ifAllowed(() => history.replaceState(null, "", url));
}

// Served pages: fetch the page again, and swap the regions that are marked data-live.

let newestFetch = 0;

async function refresh() {
  const thisFetch = ++newestFetch;
  const response = await fetch(location.href);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (thisFetch !== newestFetch || !response.ok) return;
  localTimes(fresh);
  const focused = document.activeElement;
  const scrolled = byId("grid-table")?.scrollLeft;
  const home = focused.closest("[data-live]")?.id;
  for (const region of all("[data-live]")) {
    const next = region.isConnected && fresh.getElementById(region.id);
    // While a region keeps its shape, only those inside it change, so that a form there keeps its state.
    const stays = next && "shape" in region.dataset && region.dataset.shape === next.dataset.shape;
    if (next && !stays && !region.isEqualNode(next)) region.replaceWith(next);
  }
  if (scrolled) byId("grid-table")?.scrollTo(scrolled, 0);
  if (!focused.isConnected) counterpart(focused, byId(home) ?? document)?.focus({ preventScroll: true });
  root.dataset.pulse = fresh.documentElement.dataset.pulse;
}

function counterpart(element, within) {
  const key = ["id", "href", "name"].find((name) => element.hasAttribute(name));
  return key && all(element.localName, within).find((one) => one.getAttribute(key) === element.getAttribute(key));
}

async function follow() {
  try {
    if (!document.hidden) {
      const response = await fetch(new URL("../pulse", SCRIPT));
      // A viewer that was started again refuses this page's token.
      byId("offline").hidden = response.status !== 403;
      if (response.ok && (await response.text()) !== root.dataset.pulse) await refresh();
    }
  } catch {
    byId("offline").hidden = false;
  }
  setTimeout(follow, POLL_MS);
}

function filterOnServer() {
  let pause;
  onFilter((query) => {
    showQuery(query);
    clearTimeout(pause);
    pause = setTimeout(() => refresh().catch(() => (byId("offline").hidden = false)), 120);
  });
}

function onFilter(apply) {
  for (const type of ["input", "submit"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      apply(new URLSearchParams(new FormData(byId("filters"))));
    });
  }
}

// Pages in a folder: the grid holds every row. These are the rules of grid.py.

const tries = (cell) => cell.passed + cell.failed + cell.errored;
const misses = (cell) => cell.failed + cell.errored > 0;
const SHOWN = new Map([
  ["failing", (cells) => cells.some(misses)],
  ["errored", (cells) => cells.some((cell) => cell.errored)],
  ["flaky", (cells) => cells.some((cell) => cell.passed && misses(cell))],
  ["differing", (cells) => new Set(cells.filter(tries).map((cell) => cell.passed / tries(cell))).size > 1],
  ["unsolved", (cells) => cells.some(misses) && !cells.some((cell) => cell.passed)],
]);

function readRow(element) {
  const cells = [...element.cells].slice(1).map((cell) => {
    const [passed, failed, errored] = cell.dataset.counts?.split(" ").map(Number) ?? [];
    return passed === undefined ? null : { passed, failed, errored };
  });
  return { element, cells, id: element.cells[0].textContent.toLowerCase() };
}

function filterInPlace(grid) {
  const table = grid.querySelector("table");
  const size = Number(grid.dataset.pageSize);
  const experiments = all("[data-experiment]", table).map((heading) => heading.dataset.experiment);
  const rows = [...table.tBodies[0].rows].map(readRow);
  const label = grid.querySelector("[data-text]");
  let query = new URLSearchParams(location.search);

  function show(wantedPage) {
    const text = (query.get("q") ?? "").trim().toLowerCase();
    const chosen = query.getAll("exp").filter((name) => experiments.includes(name));
    const visible = experiments.map((name) => !chosen.length || chosen.includes(name));
    const wanted = SHOWN.get(query.get("show")) ?? ((cells) => cells.length);
    const matching = rows.filter(
      (row) => row.id.includes(text) && wanted(row.cells.filter((cell, at) => cell && visible[at])),
    );
    const pages = Math.max(1, Math.ceil(matching.length / size));
    const page = Math.min(Math.max(1, wantedPage), pages);
    table.tBodies[0].replaceChildren(...matching.slice((page - 1) * size, page * size).map((row) => row.element));
    for (const row of table.rows) visible.forEach((shown, at) => (row.cells[at + 1].hidden = !shown));
    byId("no-match").hidden = matching.length > 0;
    label.parentElement.hidden = pages === 1;
    label.textContent = label.dataset.text.replace("{number}", page);
    for (const [id, to] of [["previous", page - 1], ["next", page + 1]]) {
      byId(id).disabled = to < 1 || to > pages;
      byId(id).onclick = () => {
        show(to);
        byId("evals").scrollIntoView();
      };
    }
    query.set("page", page > 1 ? page : "");
    showQuery(query);
  }

  for (const field of byId("filters").elements) {
    if (field.type === "checkbox") field.checked = query.getAll(field.name).includes(field.value);
    else field.value = query.get(field.name) ?? "";
  }
  onFilter((entered) => {
    query = entered;
    show(1);
  });
  show(parseInt(query.get("page"), 10) || 1);
  grid.classList.add("ready");
}

// Before the first paint.
root.classList.add("js");
const theme = ifAllowed(() => localStorage.getItem("proveout-theme"));
if (theme) root.dataset.theme = theme;

document.addEventListener("DOMContentLoaded", () => {
  localTimes(document);
  byId("theme").onclick = switchTheme;
  for (const button of all("[data-language]")) button.onclick = () => switchLanguage(button);
  for (const button of all("[data-unfold]")) button.onclick = () => unfold(button);
  if (served && document.querySelector("[data-live]")) {
    filterOnServer();
    setTimeout(follow, POLL_MS);
  } else if (byId("grid")) {
    filterInPlace(byId("grid"));
  }
});

document.addEventListener("keydown", (event) => {
  const search = byId("filters")?.elements.q;
  if (search && event.key === "/" && event.target !== search && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});
