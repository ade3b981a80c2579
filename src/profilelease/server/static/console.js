// Keeps a page current and its times local, and says what became of a form. Reading and deciding work without it.

const REFRESH_MS = 2000;
const REFRESH_TIMEOUT_MS = 10_000;
const FORM_TIMEOUT_MS = 30 * 60_000; // a restore or learning takes its time
const PROBE = "/api/v1/fleet"; // tells a page with no live parts whether the console answers
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const UTC_TIME = /(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) UTC/g;
const relative = new Intl.RelativeTimeFormat("en");
const { source } = document.body.dataset;
const offline = document.getElementById("offline");

// The store's clock ends a countdown, and a phone's may be minutes off.
let clockOffsetMs = 0;

function setClock({ body }) {
  if (body.dataset.now) clockOffsetMs = body.dataset.now * 1000 - Date.now();
}

function stamp(at) {
  return at.toLocaleString("en", { month: "short", day: "numeric", ...CLOCK });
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
      stamp: () => stamp(at),
    }[time.dataset.as]();
  }
}

// Swap a part, and keep what the reader has ticked, typed, opened and focused in it. Returns the fields that were
// filled in, and are gone.
function swap(old, fresh) {
  const focused = old.contains(document.activeElement) && document.activeElement;
  const gone = [];
  for (const field of old.querySelectorAll(":is(input, textarea, select, details)[id]")) {
    const { id, type, checked, value, open } = field;
    const twin = fresh.querySelector(`#${CSS.escape(id)}`);
    if (twin) Object.assign(twin, { checked, value, open });
    else if (["radio", "checkbox"].includes(type) ? checked : value) gone.push(field);
  }
  old.replaceWith(fresh);
  if (focused) {
    const same = (each) => (focused.id ? each.id === focused.id : each.outerHTML === focused.outerHTML);
    [...fresh.querySelectorAll(focused.tagName)].find(same)?.focus({ preventScroll: true });
  }
  return gone;
}

// Take the live parts that have changed. If an outcome takes the place of a form that was being filled in, say so,
// unless its refusal has just done that.
function update(page, wasRefused) {
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(fresh.id);
    if (!old || served.get(fresh.id) === fresh.outerHTML || old.querySelector("[aria-busy]")) continue;
    served.set(fresh.id, fresh.outerHTML);
    const gone = swap(old, fresh);
    const outcome = fresh.querySelector("[data-outcome], [role=status] p");
    if (gone.length && outcome && !wasRefused) {
      showTimes();
      const note = gone.find(({ name }) => name === "note")?.value;
      // If the form was sent and its reply was lost, the outcome may be its own.
      const lost = gone.some(({ form }) => form?.dataset.sent) ? "" : "Nothing was recorded. ";
      showFailure(lost + (outcome.dataset.outcome ?? outcome.textContent), note);
    }
  }
  showTimes();
}

async function read(response) {
  return new DOMParser().parseFromString((await response.text()).replace(/<style>.*?<\/style>/s, ""), "text/html");
}

let refreshes = 0;

async function refresh(wasRefused = false) {
  const turn = ++refreshes;
  let response, page;
  try {
    response = await fetch(source || PROBE, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) });
    if (response.ok || response.status === 410) page = await read(response);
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
  update(page, wasRefused);
}

async function keepCurrent() {
  await refresh();
  setTimeout(keepCurrent, document.hidden ? REFRESH_MS * 10 : REFRESH_MS);
}

function showResult(banner) {
  document.getElementById("result").replaceWith(banner);
  showTimes();
  banner.focus({ preventScroll: true });
}

function showFailure(text, note) {
  const old = document.getElementById("result");
  const banner = Object.assign(old.cloneNode(), { className: "banner bad", role: "alert", hidden: false });
  const line = (textContent, className = "") => Object.assign(document.createElement("p"), { textContent, className });
  banner.append(line(text), note ? line(`Your note: ${note}`, "dim") : "", old.querySelector(".dismiss"));
  showResult(banner);
}

let asker = null; // the form that the question in the banner is about

function dismiss() {
  document.getElementById("result").hidden = true;
  document.getElementById("confirmation")?.remove();
}

// The page is left only on success, so a refusal, an ended sign-in or a dead server loses nothing that was entered.
// A form marked data-stay does not leave it even then, which would lose the reader's place or close a live browser.
async function send(form, submitter) {
  const unknown = "That may not have been recorded, because the console did not answer. Check before you try again.";
  const body = new URLSearchParams(new FormData(form, submitter));
  const origin = (form.id === "confirmation" && asker) || form;
  let page, wasRefused;
  form.ariaBusy = origin.ariaBusy = origin.dataset.sent = "true";
  try {
    const response = await fetch(form.action, { method: "POST", body, signal: AbortSignal.timeout(FORM_TIMEOUT_MS) });
    page = await read(response);
    const [result, problem] = ["#result:not([hidden])", "#problem"].map((selector) => page.querySelector(selector));
    wasRefused = result?.matches(".bad");
    if (!response.redirected) showFailure(problem ? `Nothing was recorded. ${problem.textContent}` : unknown);
    else if (wasRefused && response.status === 401) showFailure("Nothing was recorded, because your sign-in had ended.");
    else if (wasRefused || (result && "stay" in origin.dataset)) showResult(result);
    else return location.assign(response.url);
    if (result && !wasRefused) origin.reset();
    asker = origin;
  } catch {
    showFailure(unknown);
  }
  form.ariaBusy = origin.ariaBusy = null;
  if (page && !source) update(page, wasRefused);
  await refresh(wasRefused);
}

// A form that only asks: its answer is a live part.
async function look(form) {
  const url = new URL(form.action);
  url.search = new URLSearchParams(new FormData(form));
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(REFRESH_TIMEOUT_MS) });
    const page = await read(response);
    if (!page.querySelector("[data-live]")) return location.assign(url);
    update(page);
    history.replaceState(history.state, "", url);
  } catch {
    showFailure("The console did not answer. Try again.");
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  const posts = form.getAttribute("method") === "post"; // a field named "method" hides the property
  if (!posts && !("stay" in form.dataset)) return;
  event.preventDefault();
  if (!posts) return look(form);
  const question = form.dataset.confirm?.replace(UTC_TIME, (_, day, time) => stamp(new Date(`${day}T${time}Z`)));
  if (!form.ariaBusy && (!question || confirm(question))) send(form, event.submitter);
});

// A question is about the form as it was sent.
document.addEventListener("input", ({ target }) => {
  if (target.form === asker && document.getElementById("confirmation")) dismiss();
});

async function copy(button) {
  const text = document.getElementById(button.dataset.copy);
  getSelection().selectAllChildren(text);
  // Over plain HTTP to another machine, there is only the older way.
  const copied = await (navigator.clipboard?.writeText(text.textContent).then(() => true, () => false));
  button.textContent = copied || document.execCommand("copy") ? "Copied" : "Copy it by hand";
}

document.addEventListener("click", (event) => {
  if (event.target.matches("[data-copy]")) copy(event.target);
  if (!event.target.matches("[data-dismiss]")) return;
  event.preventDefault();
  dismiss();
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
