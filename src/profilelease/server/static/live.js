// The live browser: frames come in over a WebSocket, and input goes out. See server/live/viewer.py and gestures.py.

const byId = (id) => document.getElementById(id);
const [panel, stage, screen, keys, address, tabs, notice, question, reply, options, countdown, drag] = [
  "browser", "stage", "screen", "keys", "address", "tabs", "browser-notice", "question", "question-answer", "question-options", "countdown", "drag",
].map(byId);
const BUTTONS = ["left", "middle", "right"];
const MAX_PASTE_CHARS = 40000;
const MAX_TAP_PIXELS = 8; // how far a finger may move in a tap
const MAX_TYPED_CHARS = 500;
const STALLED_MS = 6000; // the server sends a beat every 2 s
const BROKEN_MS = 12000; // a phone that has changed its network is never told
const UNANSWERED_MS = 30000;
const RETRY_MS = 1000;
const AWAY_MS = 210000; // by then the server has given up too
const SOON_S = 120;
const LEAVING = 1000; // after any other close code, the server keeps the browser for a while
const COMING_BACK = 4000;
const ENDED_FOR_GOOD = [401, 403, 404, 410];
const STATES = {
  starting: "Starting", live: "Live", loading: "Loading", failed: "Failed", hung: "Not responding",
  stalled: "Not live", closing: "Closing", closed: "Closed", lost: "Not live",
};
const alone = "alone" in panel.dataset; // on a link's page
const endsAt = countdown ? Date.now() + countdown.dataset.seconds * 1000 : Infinity;
const onTouchScreen = matchMedia("(pointer: coarse)");
const onMac = navigator.platform.startsWith("Mac");

let view = null; // all that is known of the present browser, or of the last
let edited = false; // the bar holds what is being typed, and not the page's address
let drawing = Promise.resolve();

function open(watching) {
  panel.hidden = false;
  if (view && !view.end) return;
  view = { watching, tabs: [], waiting: watching ? "Connecting…" : "Starting the browser…" };
  connect();
  panel.toggleAttribute("data-watching", watching);
  Object.assign(address, { readOnly: watching, placeholder: watching ? "" : "Type an address, then Enter" });
  address.value = watching ? "" : address.defaultValue;
  edited = false;
  screen.width = 1; // which wipes it
  show(notice, "");
  render();
  if (!watching && !(alone && address.value) && !("atPage" in panel.dataset)) address.select();
  if (!alone) (watching ? byId("close-browser") : address).focus();
}

function connect() {
  const route = view.watching ? "watch" : view.connected ? "live?resume" : "live";
  const socket = (view.socket = new WebSocket(`${location.origin.replace("http", "ws")}${panel.dataset.path}/${route}`));
  socket.onopen = () => {
    resize();
    if (view.destination && !view.connected) send("go", { address: view.destination });
    view.connected = true;
  };
  socket.onmessage = ({ data }) => {
    // What was sent last may have been lost, and the server says again how things stand.
    if (view.lostAt) Object.assign(view, { lostAt: 0, closing: null, asked: false, answered: null });
    expectWord(view.watching ? UNANSWERED_MS : BROKEN_MS);
    if (data instanceof Blob) draw(data);
    else hear(JSON.parse(data));
    render();
  };
  socket.onclose = () => (view.lastWord ? end(view.lastWord) : lose());
  expectWord(UNANSWERED_MS);
}

function hangUp(code) {
  Object.assign(view.socket, { onopen: null, onmessage: null, onclose: null }).close(code);
  clearTimeout(view.timer);
}

// The connection has broken, or was never made. A WebSocket is not told why it was refused, but its page is.
async function lose() {
  const mine = view;
  hangUp(COMING_BACK);
  view.lostAt ||= Date.now();
  render();
  const page = await fetch(location.pathname, { signal: AbortSignal.timeout(STALLED_MS) }).catch(() => null);
  if (mine.end) return;
  if (ENDED_FOR_GOOD.includes(page?.status)) {
    end({ is: "refused", text: panel.dataset.ended ?? "Your sign-in has ended. Reload the page to sign in again.", final: true });
  } else if (!view.connected) {
    end({ is: "lost", text: "The console did not take the connection. It may be away." });
  } else if (view.watching || (!page && !document.hidden && Date.now() - view.lostAt > AWAY_MS)) {
    end({ is: "lost", text: "The connection to the console was lost. This picture is not live." });
  } else view.timer = setTimeout(connect, RETRY_MS);
}

function close() {
  view.asked = true;
  if (view.end) panel.hidden = !alone;
  else if (view.socket.readyState === WebSocket.CONNECTING) end({ is: "ended", text: "The browser is closed." });
  else if (!view.closing) {
    send("close");
    view.closing = { text: view.watching ? "Stopping…" : "Closing the browser…" };
    render();
  }
}

function end(lastWord) {
  view.end = lastWord;
  hangUp(LEAVING);
  panel.hidden = Boolean(view.asked) && view.end.is === "ended" && !alone;
  render();
}

function expectWord(limitMs) {
  clearTimeout(view.timer);
  view.silent = false;
  view.timer = setTimeout(() => {
    view.silent = true;
    view.timer = setTimeout(lose, limitMs - STALLED_MS);
    render();
  }, STALLED_MS);
}

function hear(message) {
  if (message.is === "beat") view.trouble = message.trouble;
  else if (message.is === "tabs") showTabs(message);
  else if (message.is === "used") view.used = message.tab;
  else if (message.is === "dialog") view.dialog = message.dialog;
  else if (message.is === "clicked") dropKeyboard(message);
  else if (message.is === "notice") show(notice, message.text);
  else if (message.is === "waiting") showTabs({ tabs: [], shown: "" }, message.text);
  else if (message.is === "closing") view.closing = message;
  else if (["ended", "checked", "failed"].includes(message.is)) view.lastWord = message;
  else panel.dispatchEvent(new CustomEvent(`live:${message.is}`, { detail: message }));
}

function send(action, fields) {
  // Input that waited out a stall would land on a page that its sender has not seen.
  if (["stalled", "hung"].includes(panel.dataset.state) && ["mouse", "key", "type", "insert"].includes(action)) return;
  if (view?.socket.readyState === WebSocket.OPEN) view.socket.send(JSON.stringify({ do: action, ...fields }));
}

function show(element, text) {
  if (element.textContent !== text) element.textContent = text; // or a screen reader would say it again
  element.hidden = !text;
}

// The one place that decides what the panel claims: its state, the line beside that, and what covers the picture.
function condition(tab) {
  if (view.end && !view.end.final && Date.now() > endsAt) return { state: "closed", cover: panel.dataset.ended };
  if (view.end) return { state: view.end.is === "lost" ? "lost" : "closed", cover: view.end.text };
  if (view.lostAt && view.connected) return { state: "stalled", cover: "The connection was lost. This picture is not live. Connecting again…" };
  if (view.silent && view.connected) return { state: "stalled", cover: "The console does not answer. This picture is not live." };
  if (view.closing) return { state: "closing", cover: view.closing.text };
  if (view.trouble) return { state: "stalled", cover: `${view.trouble} This picture may be out of date.` };
  if (!tab) return { state: "starting", cover: view.waiting };
  const blank = !view.watching && tab.url === "about:blank" && view.tabs.length === 1;
  if (tab.hung && view.watching) return { state: "hung", detail: "The page is busy, loading or showing a dialog." };
  if (tab.hung) return { state: "hung", cover: "This page does not respond. Wait for it, reload it, or type another address above." };
  if (tab.loading) return { state: "loading", detail: tab.loading, cover: blank ? `Loading ${tab.loading}…` : "" };
  if (tab.problem) return { state: "failed", detail: tab.problem };
  if (blank) return { state: "live", cover: "The browser is ready. Type an address above, then press Enter." };
  if (view.watching && !view.drawn) return { state: "starting", cover: "This tab has sent no picture yet." };
  if (view.used && view.used !== tab.id) return { state: "live", detail: "The worker is in another tab." };
  return { state: "live", detail: tab.title };
}

function render() {
  const tab = view.tabs.find((each) => each.id === view.shown);
  const { state, detail = "", cover = "" } = condition(tab);
  const usable = ["starting", "live", "loading", "failed", "hung"].includes(state);
  panel.dataset.state = state;
  show(byId("browser-state"), STATES[state]);
  show(byId("browser-detail"), detail);
  show(byId("curtain-text"), cover);
  byId("curtain").hidden = !cover;
  byId("hurry").hidden = !(state === "closing" && view.closing.waits);
  byId("again").hidden = !view.end || (alone && Boolean(view.end.final)) || Date.now() > endsAt;
  byId("close-browser").disabled = view.end ? alone : state === "closing" || Boolean(view.lostAt);
  byId("controls").disabled = !usable;
  keys.disabled = !usable || state === "hung";
  if (countdown) showCountdown();
  const untouched = tab?.url === "about:blank" && view.tabs.length === 1; // the bar keeps the address that it offers
  if (tab && !edited && (view.watching || !untouched) && address.value !== tab.url) address.value = tab.url;
  ask(usable ? view.dialog : null);
}

function showCountdown() {
  const left = Math.ceil((endsAt - Date.now()) / 1000);
  const time = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`;
  show(countdown, left > 0 && !view.end?.final ? `${time} left` : "");
  countdown.toggleAttribute("data-soon", left <= SOON_S);
}

function draw(jpeg) {
  const mine = view;
  drawing = Promise.all([createImageBitmap(jpeg), drawing])
    .then(([bitmap]) => {
      Object.assign(screen, { width: bitmap.width, height: bitmap.height });
      screen.getContext("2d").drawImage(bitmap, 0, 0);
      bitmap.close();
      mine.drawn = true;
      render();
    }, console.error)
    .then(() => void requestAnimationFrame(() => mine === view && send("seen"))); // a hidden page asks for no more
}

function showTabs({ tabs: all, shown }, waiting = view.waiting) {
  const listed = (list) => JSON.stringify(list.map((tab) => [tab.id, tab.title || tab.url]));
  if (listed(all) !== listed(view.tabs)) tabs.replaceChildren(...all.map((tab) => new Option(tab.title || tab.url, tab.id)));
  Object.assign(tabs, { value: shown, hidden: all.length < 2 });
  Object.assign(view, { tabs: all, shown, waiting, drawn: view.drawn && shown === view.shown });
  // A link's page starts at its site, unless it has come back to a browser that is elsewhere.
  if (!alone || view.started || !all.length) return;
  view.started = true;
  if (address.value && !edited && !view.destination && all.every((tab) => tab.url === "about:blank" && !tab.loading)) go();
}

function ask(dialog) {
  if (!dialog || dialog.id === view.answered) return question.close();
  if (question.open && view.asking === dialog.id) return;
  view.asking = dialog.id;
  const isPicker = !("site" in dialog);
  const heading = `${dialog.site || "The page"} says${dialog.tab === view.shown ? "" : ", in another tab"}`;
  show(byId("question-site"), isPicker ? dialog.text || "Choose" : heading);
  show(byId("question-text"), isPicker ? "" : dialog.kind === "beforeunload" ? "Leave this page?" : dialog.text);
  byId("question-cancel").hidden = dialog.kind === "alert";
  byId("question-ok").hidden = dialog.kind === "select";
  options.hidden = dialog.kind !== "select";
  options.replaceChildren(...(dialog.options ?? []).flatMap((option, n, all) => rowsOf(option, all[n - 1], dialog.default)));
  reply.hidden = isPicker ? dialog.kind === "select" : dialog.kind !== "prompt";
  Object.assign(reply, { type: isPicker ? dialog.kind : "text", value: dialog.default.toWellFormed() });
  question.close();
  question.showModal();
  reply.select();
  options.querySelector("[aria-selected=true]")?.focus();
}

function rowsOf({ value, label, group, disabled }, previous, chosen) {
  const make = (tag, fields) => Object.assign(document.createElement(tag), fields);
  const row = make("button", { role: "option", textContent: label, value, disabled, ariaSelected: value === chosen });
  return group && group !== previous?.group ? [make("h3", { textContent: group }), row] : [row];
}

function answer(event, accept) {
  event.preventDefault();
  send("answer", { dialog: view.asking, accept, text: event.submitter?.value || reply.value.toWellFormed() });
  view.answered = view.asking;
  render();
}

function go() {
  show(notice, "");
  view.destination = address.value; // for a socket that is still connecting
  send("go", { address: address.value });
  edited = false;
  forgetTyping();
  if (onTouchScreen.matches) address.blur();
  else keys.focus({ preventScroll: true });
  render();
}

function resize() {
  const within = (pixels) => Math.min(Math.max(Math.round(pixels), 200), 2000);
  if (!panel.hidden && !view.watching) send("resize", { width: within(stage.clientWidth), height: within(stage.clientHeight) });
}

// The browser over there runs on Linux, where Control does what Command does on a Mac.
function modifiers(event) {
  const control = event.ctrlKey || (onMac && event.metaKey);
  return event.altKey * 1 + control * 2 + (!onMac && event.metaKey) * 4 + event.shiftKey * 8;
}

function mouse(type, event, fields) {
  if (view.watching) return;
  const box = screen.getBoundingClientRect();
  const [x, y] = [event.clientX - box.left, event.clientY - box.top];
  send("mouse", { type, x, y, modifiers: modifiers(event), buttons: event.buttons, ...fields });
}

let clicks = 0;

function useButton(type, event, name, fields) {
  if (type === "mousePressed") forgetTyping();
  const number = type === "mouseReleased" ? ++clicks : 0;
  mouse(type, event, { button: name, clickCount: Math.min(event.detail, 3) || 1, number, ...fields });
}

function click(type, event) {
  event.preventDefault();
  if (!isDragging()) useButton(type, event, BUTTONS[event.button] ?? "none"); // or a tap would click twice
  keys.style.top = `${event.offsetY}px`; // a phone keeps that point clear of its keyboard
  keys.focus({ preventScroll: true }); // now, since a phone shows its keyboard only during a tap
}

function dropKeyboard({ number, takesText }) {
  if (onTouchScreen.matches && number === clicks && !takesText) keys.blur();
}

// A phone's keyboard sends no keys, but edits the text in `keys`. Each change is made in the page's field too.
const MARGIN = " ".repeat(16); // for Backspace to erase
const letters = (text) => Array.from(new Intl.Segmenter().segment(text), ({ segment }) => segment);
let typed = MARGIN;

function passOnTyping(event) {
  const [before, now] = [letters(typed), letters(keys.value)];
  let same = 0;
  while (same < before.length && before[same] === now[same]) same++;
  // Backspace takes a whole emoji, but only the last mark of a letter.
  const erase = before.slice(same).reduce((sum, letter) => sum + (/\p{Emoji_Presentation}|\ufe0f/u.test(letter) ? 1 : [...letter].length), 0);
  const text = now.slice(same).join("").toWellFormed();
  const isShort = text.length <= MAX_TYPED_CHARS;
  typed = keys.value;
  if (erase || text) send("type", { erase: Math.min(erase, MAX_TYPED_CHARS), text: isShort ? text : "" });
  if (!isShort) insert(text);
  if (!event.isComposing && (!typed.startsWith(" ") || typed.includes("\n") || typed.length > MAX_TYPED_CHARS / 2)) forgetTyping();
}

// The next letters may go to another field, so the keyboard must not come back to its last word.
function forgetTyping() {
  if (keys.value === MARGIN) return;
  const hasFocus = document.activeElement === keys;
  keys.blur(); // which ends the word
  keys.value = typed = MARGIN;
  if (hasFocus) keys.focus({ preventScroll: true });
}

let escaped = false;

function key(type, event) {
  const held = modifiers(event);
  const pastes = (held & 2 && event.key.toLowerCase() === "v") || (event.shiftKey && event.key === "Insert");
  // Those arrive as `paste` and `input` events, with their text.
  if (pastes || event.isComposing || ["Dead", "Process", "Unidentified"].includes(event.key)) return;
  event.preventDefault();
  if (type === "keyDown") {
    forgetTyping();
    if (escaped && event.key === "Escape") address.focus(); // Tab goes to the page, so this is the way out
    escaped = !escaped && event.key === "Escape";
  }
  const character = [...event.key].length === 1;
  const composed = character && (event.getModifierState("AltGraph") || (onMac && event.altKey));
  const typed = event.key === "Enter" ? "\r" : character && (composed || !(held & 7)) ? event.key : "";
  send("key", {
    type,
    key: event.key,
    code: event.code,
    text: type === "keyDown" ? typed : "",
    windowsVirtualKeyCode: event.keyCode & 255,
    modifiers: composed ? held & 8 : held,
  });
}

function insert(text) {
  if (text.length > MAX_PASTE_CHARS) show(notice, `Paste at most ${MAX_PASTE_CHARS} characters at a time.`);
  else if (text) send("insert", { text: text.toWellFormed() });
  forgetTyping();
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.id === "open-browser") open(false);
  else if (button?.id === "watch-lease") open(true);
  else if (button?.dataset.step) send("step", { by: Number(button.dataset.step) });
});
byId("keyboard").onclick = () => keys.focus({ preventScroll: true });
byId("close-browser").onclick = close;
byId("again").onclick = () => open(view.watching);
byId("hurry").onclick = () => ["close", "close"].forEach((word) => send(word)); // the second ends the wait
byId("address-form").onsubmit = (event) => {
  event.preventDefault();
  if (!view.watching) go();
};
address.oninput = () => (edited = true);
address.onblur = () => {
  edited &&= document.activeElement === address; // it stays so while another window is in front
  render();
};
tabs.onchange = () => send("show", { tab: tabs.value });
byId("question-form").onsubmit = (event) => answer(event, true);
byId("question-cancel").onclick = question.oncancel = (event) => answer(event, false);

// A finger scrolls, and its tap arrives as a mouse's click. Under "Drag" it is the mouse itself, for a slider.
let wentDown, pointer; // the first event and the latest, of the one that went down last
const isDragging = () => pointer?.pointerType === "touch" && drag.ariaPressed === "true";

drag.onclick = () => (drag.ariaPressed = drag.ariaPressed !== "true");
screen.onmousedown = (event) => click("mousePressed", event);
screen.onmouseup = (event) => click("mouseReleased", event);
screen.onmousemove = (event) => mouse("mouseMoved", event, { button: event.buttons & 1 ? "left" : "none" });
screen.oncontextmenu = (event) => event.preventDefault();
screen.onpointerdown = (event) => {
  screen.setPointerCapture(event.pointerId); // a drag may end outside
  if (!event.isPrimary) return;
  wentDown = pointer = event;
  if (isDragging()) useButton("mousePressed", event, "left");
};
screen.onpointermove = (event) => {
  if (event.pointerType !== "touch" || event.pointerId !== pointer?.pointerId) return;
  if (isDragging()) mouse("mouseMoved", event, { button: "left" });
  else mouse("mouseWheel", event, { deltaX: pointer.clientX - event.clientX, deltaY: pointer.clientY - event.clientY });
  pointer = event;
};
screen.onpointerup = screen.onpointercancel = ({ pointerId }) => {
  if (isDragging() && pointerId === pointer.pointerId) useButton("mouseReleased", pointer, "left", { buttons: 0 });
};
// Or Chromium takes a quick slide for a fling, and spends the next tap on ending that.
screen.addEventListener("touchmove", (event) => {
  const slid = Math.hypot(pointer.clientX - wentDown.clientX, pointer.clientY - wentDown.clientY) > MAX_TAP_PIXELS;
  if (slid && !view.watching) event.preventDefault();
}, { passive: false });
screen.addEventListener("wheel", (event) => {
  if (view.watching) return;
  event.preventDefault();
  mouse("mouseWheel", event, { deltaX: event.deltaX, deltaY: event.deltaY });
}, { passive: false });

keys.onkeydown = (event) => key("keyDown", event);
keys.onkeyup = (event) => key("keyUp", event);
keys.value = MARGIN;
keys.oninput = passOnTyping;
document.addEventListener("selectionchange", () => {
  const inMargin = keys.selectionEnd < Math.min(MARGIN.length, keys.value.length);
  if (document.activeElement === keys && inMargin) keys.setSelectionRange(keys.value.length, keys.value.length);
});
keys.onpaste = (event) => {
  event.preventDefault();
  insert(event.clipboardData.getData("text/plain"));
};

let resizing;
new ResizeObserver(() => {
  clearTimeout(resizing);
  resizing = setTimeout(resize, 150);
}).observe(stage);
// A link's page may be reloaded, or put away by the phone, and finds its browser again.
if (!("stays" in panel.dataset)) addEventListener("pagehide", () => view && !view.end && end({ is: "ended", text: "You left this page, which closed the browser." }));
if (countdown) setInterval(render, 500);

if (alone || location.hash === "#watch") open(!alone);
