// Every page works without this. It adds live updates, the slider, the theme and relative times.
"use strict";

const POLL_MS = 1500;
const root = document.documentElement;
const byId = (id) => document.getElementById(id);

// Storage can be switched off, and then each page asks again.
function stored(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(name, value);
    return localStorage.getItem(name);
  } catch {
    return null;
  }
}

// Before the first paint, so that the other theme never flashes.
root.dataset.theme = stored("theme") || "";

function dress() {
  const words = new Intl.RelativeTimeFormat("en");
  for (const time of document.querySelectorAll("time[data-ms]")) {
    const seconds = Math.max((Date.now() - Number(time.dataset.ms)) / 1000, 0);
    const [unit, size] = seconds < 3600 ? ["minute", 60] : ["hour", 3600];
    if (seconds >= 86400) continue;
    const text = seconds < 60 ? "just now" : words.format(-Math.floor(seconds / size), unit);
    if (time.textContent !== text) time.textContent = text;
  }
}

// What the server last sent for each live region. One that has not changed is left alone.
const sent = new Map();
const FOCUSABLE = "a[href], button, summary";

function inUse(region) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && region.contains(selection.anchorNode);
  return selected || (region.contains(document.activeElement) && document.activeElement.matches("input, select"));
}

function replace(region, fresh) {
  const nameOf = (element) => element.id || element.getAttribute("href") || element.textContent;
  const focused = region.contains(document.activeElement) && nameOf(document.activeElement);
  const titleOf = (details) => details.querySelector("summary").textContent;
  const open = new Map([...region.querySelectorAll("details")].map((one) => [titleOf(one), one.open]));
  sent.set(region.id, fresh.innerHTML);
  region.replaceChildren(...fresh.childNodes);
  for (const one of region.querySelectorAll("details")) one.open = open.get(titleOf(one)) ?? one.open;
  if (focused) {
    [...region.querySelectorAll(FOCUSABLE)].find((one) => nameOf(one) === focused)?.focus({ preventScroll: true });
  }
}

let loads = 0;

async function refresh() {
  const load = ++loads;
  const response = await fetch(location.pathname + location.search);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (load !== loads) return;
  const regions = (of) => [...of.querySelectorAll("[data-live]")];
  // The wait for the log has ended, or this is no longer the same kind of page.
  if (page.title !== document.title) return location.reload();
  let whole = true;
  for (const region of regions(document)) {
    const fresh = page.getElementById(region.id);
    if (!fresh || fresh.innerHTML === sent.get(region.id)) continue;
    if (inUse(region)) whole = false;
    else replace(region, fresh);
  }
  const slider = document.querySelector("#scrubber input");
  if (slider) {
    const { max, defaultValue } = page.querySelector("#scrubber input");
    slider.max = max;
    if (!location.search) slider.value = defaultValue;
  }
  if (whole) document.body.dataset.revision = page.body.dataset.revision;
  dress();
}

function say(state, text) {
  byId("liveness").className = state;
  if (byId("liveness").textContent !== text) byId("liveness").textContent = text;
}

async function follow() {
  if (!document.hidden) {
    try {
      const response = await fetch("/revision");
      if (response.ok && (await response.text()) !== document.body.dataset.revision) await refresh();
      say(response.ok ? "good" : "bad", response.ok ? "Live" : "Signed out");
      dress();
    } catch {
      say("bad", "Offline");
    }
  }
  setTimeout(follow, POLL_MS);
}

// At most one request is in flight, and the last place that the slider reached is always shown.
function scrub(slider) {
  let busy = false;
  slider.addEventListener("input", async () => {
    if (busy) return;
    busy = true;
    try {
      for (let shown; shown !== slider.value; ) {
        shown = slider.value;
        history.replaceState(null, "", `?at=${shown}`);
        // Browsers limit how often a page may rewrite its address.
        await Promise.all([refresh(), new Promise((done) => setTimeout(done, 120))]);
      }
    } finally {
      busy = false;
    }
  });
}

addEventListener("DOMContentLoaded", () => {
  if (!document.body.dataset.revision) return;
  for (const region of document.querySelectorAll("[data-live]")) sent.set(region.id, region.innerHTML);
  byId("theme").hidden = false;
  byId("theme").addEventListener("click", () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
    stored("theme", root.dataset.theme);
  });
  addEventListener("keydown", (event) => {
    const search = document.querySelector("input[type=search]");
    if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
      event.preventDefault();
      search.focus();
    }
  });
  if (byId("scrubber")) scrub(document.querySelector("#scrubber input"));
  dress();
  // What answers a form would be lost in an update.
  if (!("still" in document.body.dataset)) follow();
});
