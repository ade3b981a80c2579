// Keeps a page current and its times local, and says what became of a form. Reading and deciding work without it.

const REFRESH_MS = 2000;
const REFRESH_TIMEOUT_MS = 10_000;
const FORM_TIMEOUT_MS = 30 * 60_000; // a restore or learning takes its time
const PROBE = "/api/v1/fleet"; // tells a page with no live parts whether the console answers
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const relative = new Intl.RelativeTimeFormat("en");
const { source } = document.body.dataset;
const offline = document.getElementById("offline");

// The store's clock ends a countdown, and a phone's may be minutes off.
let clockOffsetMs = 0;

function setClock({ body }) {
  if (body.dataset.now) clockOffsetMs = body.dataset.now * 1000 - Date.now();
}

function countdown(seconds) {
  const whole = Math.floor(seconds);
  return whole < 0 ? "Time is up" : `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")} left`;
}

// What the server last sent for each live part, to tell which have changed.
const served = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.outerHTML]));

function showTimes(selector = "time") {
  for (const time of document.querySelectorAll(selector)) {
    const at = new Date(time.dateTime);
    const seconds = (at - Date.now() - clockOffsetMs) / 1000;
    const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= size) ?? [];
    time.title = at.toLocaleString();
    time.textContent = {
      ago: () => (unit ? relative.format(Math.trunc(seconds / size), unit) : "just now"),
      countdown: () => countdown(seconds),
      clock: () => at.toLocaleTimeString("en", CLOCK),
      stamp: () => at.toLocaleString("en", { month: "short", day: "numeric", ...CLOCK }),
    }[time.dataset.as]();
  }
}

// Swap a part, and keep what the reader has ticked, typed, opened and focused in it.
function swap(old, fresh) {
  const focused = old.contains(document.activeElement) && document.activeElement;
  for (const { id, checked, value, open } of old.querySelectorAll("input[id], details[id]")) {
    const twin = fresh.querySelector(`#${CSS.escape(id)}`);
    if (twin) Object.assign(twin, { checked, value, open });
  }
  old.replaceWith(fresh);
  if (focused) {
    const same = (each) => (focused.id ? each.id === focused.id : each.outerHTML === focused.outerHTML);
    [...fresh.querySelectorAll(focused.tagName)].find(same)?.focus({ preventScroll: true });
  }
}

async function read(response) {
  return new DOMParser().parseFromString((await response.text()).replace(/<style>.*?<\/style>/s, ""), "text/html");
}

let refreshes = 0;

async function refresh() {
  const turn = ++refreshes;
  let response, page;
  try {
    response = await fetch(source || PROBE, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) });
    if (response.ok) page = await read(response);
  } catch {
    // The banner says so.
  }
  if (turn !== refreshes) return; // a slow answer must not put an older page back
  if (source && response?.status === 404) return location.assign(source);
  offline.hidden = Boolean(page);
  offline.dataset.why = response?.status === 401 ? "signed-out" : "no-answer";
  if (!page || !source) return;
  setClock(page);
  document.title = page.title;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (old && served.get(fresh.id) !== fresh.outerHTML && !old.querySelector("[aria-busy]")) {
      served.set(fresh.id, fresh.outerHTML);
      swap(old, fresh);
    }
  }
  showTimes();
}

async function keepCurrent() {
  await refresh();
  setTimeout(keepCurrent, document.hidden ? REFRESH_MS * 10 : REFRESH_MS);
}

function showResult(banner) {
  document.getElementById("result").replaceWith(banner);
  showTimes();
  banner.focus();
}

function showFailure(text) {
  const banner = document.getElementById("result").cloneNode();
  showResult(Object.assign(banner, { className: "banner bad", role: "alert", hidden: false, textContent: text }));
}

// The page is left only on success, so a refusal or a dead server loses nothing that was entered. A form marked
// data-stay does not leave it even then, because that would close its live browser.
async function send(form, submitter) {
  const unknown = "That may not have been recorded, because the console did not answer. Check before you try again.";
  const body = new URLSearchParams(new FormData(form, submitter));
  try {
    const response = await fetch(form.action, { method: "POST", body, signal: AbortSignal.timeout(FORM_TIMEOUT_MS) });
    const page = await read(response);
    const [result, problem] = ["result", "problem"].map((id) => page.getElementById(id));
    const stays = result && !result.hidden && ("stay" in form.dataset || result.matches(".bad"));
    if (!response.redirected) showFailure(problem ? `Nothing was recorded. ${problem.textContent}` : unknown);
    else if (stays && response.status !== 401) showResult(result);
    else return location.assign(response.url);
  } catch {
    showFailure(unknown);
  }
  form.ariaBusy = null;
  await refresh();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return; // a field named "method" hides the property
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  send(form, event.submitter);
});

// Ticks are kept by incident with this entry of the history, so that Back finds them on the same incidents.
const ticks = () => [...document.querySelectorAll("input[type=checkbox][name=incident]")];

function keepTicks() {
  history.replaceState({ ticked: ticks().filter((box) => box.checked).map((box) => box.value) }, "");
}

document.addEventListener("change", ({ target }) => target.name === "incident" && keepTicks());

document.addEventListener("click", ({ target }) => {
  if (target.id !== "tick-all") return;
  const checked = !ticks().every((box) => box.checked);
  for (const box of ticks()) box.checked = checked;
  keepTicks();
});

// Back can bring a page out of the browser's cache as it was left.
addEventListener("pageshow", ({ persisted }) => {
  for (const form of document.querySelectorAll("[aria-busy]")) form.ariaBusy = null;
  for (const box of ticks()) box.checked = Boolean(history.state?.ticked.includes(box.value));
  if (persisted) source ? refresh() : location.reload();
});

document.addEventListener("visibilitychange", () => document.hidden || refresh());

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input, select, textarea")) {
    event.preventDefault();
    search.focus();
  }
});

setClock(document);
showTimes();
setInterval(() => showTimes("time[data-as=countdown]"), 500);
setTimeout(keepCurrent, REFRESH_MS);
