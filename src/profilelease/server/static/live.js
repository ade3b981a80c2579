// The live browser: frames come in over a WebSocket, and input goes out. See server/live/viewer.py and gestures.py.

const byId = (id) => document.getElementById(id);
const [panel, stage, screen, keys, address, tabs, notice, question, reply] =
  ["browser", "stage", "screen", "keys", "address", "tabs", "browser-notice", "question", "question-answer"].map(byId);
const BUTTONS = ["left", "middle", "right"];
const MAX_PASTE_CHARS = 40000;
const STALLED_MS = 6000; // the server sends a beat every 2 s
const LOST_MS = 30000; // by then the server has given up too
const STATES = {
  starting: "Starting", live: "Live", loading: "Loading", failed: "Failed",
  stalled: "Not live", closing: "Closing", closed: "Closed", lost: "Not live",
};
const alone = "alone" in panel.dataset; // on a login link's page
const onMac = navigator.platform.startsWith("Mac");

let view = null; // all that is known of the present connection, or of the last
let edited = false; // the bar holds what is being typed, and not the page's address
let drawing = Promise.resolve();

function open(watching) {
  panel.hidden = false;
  if (view && !view.end) return;
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}${panel.dataset.path}/${watching ? "watch" : "live"}`);
  view = { socket, watching, tabs: [], waiting: watching ? "Connecting…" : "Taking the lease and starting the browser…" };
  socket.onopen = () => {
    view.connected = true;
    resize();
    if (view.destination) send("go", { address: view.destination });
  };
  socket.onmessage = ({ data }) => {
    expectWord();
    if (data instanceof Blob) draw(data);
    else hear(JSON.parse(data));
    render();
  };
  socket.onclose = () => end(view.lastWord);
  panel.toggleAttribute("data-watching", watching);
  Object.assign(address, { readOnly: watching, placeholder: watching ? "" : "Type an address, then Enter" });
  address.value = watching ? "" : address.defaultValue;
  edited = false;
  screen.width = 1; // which wipes it
  show(notice, "");
  expectWord();
  render();
  if (alone && address.value) go();
  else if (!watching) address.select();
  if (!alone) (watching ? byId("close-browser") : address).focus();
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

// Without a last word from the server, the connection was lost or never made.
function end(lastWord) {
  const lost = view.connected
    ? `The connection to the console was lost${view.watching ? "" : ", which closes the browser"}. This picture is not live.`
    : "The console did not take the connection. It may be away, or your access may have ended. Reload the page to find out.";
  view.end = lastWord ?? { is: "lost", text: lost };
  Object.assign(view.socket, { onopen: null, onmessage: null, onclose: null }).close();
  clearTimeout(view.timer);
  panel.hidden = Boolean(view.asked) && view.end.is === "ended" && !alone;
  render();
}

function expectWord() {
  clearTimeout(view.timer);
  view.silent = false;
  view.timer = setTimeout(() => {
    view.silent = true;
    view.timer = setTimeout(end, LOST_MS - STALLED_MS);
    render();
  }, STALLED_MS);
}

function hear(message) {
  if (message.is === "beat") view.trouble = message.trouble;
  else if (message.is === "tabs") showTabs(message);
  else if (message.is === "dialog") view.dialog = message.dialog;
  else if (message.is === "notice") show(notice, message.text);
  else if (message.is === "waiting") showTabs({ tabs: [], shown: "" }, message.text);
  else if (message.is === "closing") view.closing = message;
  else view.lastWord = message;
}

function send(action, fields) {
  // Input that waited out a stall would land on a page that its sender has not seen.
  if (panel.dataset.state === "stalled" && ["mouse", "key", "insert"].includes(action)) return;
  if (view?.socket.readyState === WebSocket.OPEN) view.socket.send(JSON.stringify({ do: action, ...fields }));
}

function show(element, text) {
  if (element.textContent !== text) element.textContent = text; // or a screen reader would say it again
  element.hidden = !text;
}

// The one place that decides what the panel claims: its state, the line beside that, and what covers the picture.
function condition(tab) {
  if (view.end) return { state: view.end.is === "lost" ? "lost" : "closed", cover: view.end.text };
  if (view.silent && view.connected) return { state: "stalled", cover: "The console does not answer. This picture is not live." };
  if (view.closing) return { state: "closing", cover: view.closing.text };
  if (view.trouble) return { state: "stalled", cover: `${view.trouble} This picture may be out of date.` };
  if (!tab) return { state: "starting", cover: view.waiting };
  const blank = !view.watching && tab.url === "about:blank" && view.tabs.length === 1;
  if (tab.loading) return { state: "loading", detail: tab.loading, cover: blank ? `Loading ${tab.loading}…` : "" };
  if (tab.problem) return { state: "failed", detail: tab.problem };
  if (blank) return { state: "live", cover: "The browser is ready. Type an address above, then press Enter." };
  if (view.watching && !view.drawn) return { state: "starting", cover: "This tab has sent no picture yet." };
  return { state: "live", detail: tab.title };
}

function render() {
  const tab = view.tabs.find((each) => each.id === view.shown);
  const { state, detail = "", cover = "" } = condition(tab);
  const usable = ["starting", "live", "loading", "failed"].includes(state);
  panel.dataset.state = state;
  show(byId("browser-state"), STATES[state]);
  show(byId("browser-detail"), detail);
  show(byId("curtain-text"), cover);
  byId("curtain").hidden = !cover;
  byId("hurry").hidden = !(state === "closing" && view.closing.waits);
  byId("again").hidden = !view.end || (alone && Boolean(view.end.final));
  byId("close-browser").disabled = state === "closing" || (alone && Boolean(view.end));
  byId("controls").disabled = keys.disabled = !usable;
  const untouched = tab?.url === "about:blank" && view.tabs.length === 1; // the bar keeps the address that it offers
  if (tab && !edited && (view.watching || !untouched) && address.value !== tab.url) address.value = tab.url;
  ask(usable ? view.dialog : null);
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
}

function ask(dialog) {
  if (!dialog || dialog.id === view.answered) return question.close();
  if (question.open && view.asking === dialog.id) return;
  view.asking = dialog.id;
  byId("question-site").textContent = `${dialog.site || "The page"} says${dialog.tab === view.shown ? "" : ", in another tab"}`;
  byId("question-text").textContent = dialog.kind === "beforeunload" ? "Leave this page?" : dialog.text;
  byId("question-cancel").hidden = dialog.kind === "alert";
  Object.assign(reply, { hidden: dialog.kind !== "prompt", value: dialog.default.toWellFormed() });
  question.close();
  question.showModal();
  reply.select();
}

function answer(event, accept) {
  event.preventDefault();
  send("answer", { dialog: view.asking, accept, text: reply.value.toWellFormed() });
  view.answered = view.asking;
  render();
}

function go() {
  show(notice, "");
  view.destination = address.value; // for a socket that is still connecting
  send("go", { address: address.value });
  edited = false;
  keys.focus({ preventScroll: true });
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

function click(type, event) {
  event.preventDefault();
  mouse(type, event, { button: BUTTONS[event.button] ?? "none", clickCount: Math.min(event.detail, 3) || 1 });
  keys.focus({ preventScroll: true });
}

let escaped = false;

function key(type, event) {
  const held = modifiers(event);
  const pastes = (held & 2 && event.key.toLowerCase() === "v") || (event.shiftKey && event.key === "Insert");
  // Those arrive as `paste`, `input` and `compositionend` events, with their text.
  if (pastes || event.isComposing || ["Dead", "Process", "Unidentified"].includes(event.key)) return;
  event.preventDefault();
  if (type === "keyDown") {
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
  keys.value = "";
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.id === "open-browser") open(false);
  else if (button?.id === "watch-lease") open(true);
  else if (button?.dataset.step) send("step", { by: Number(button.dataset.step) });
});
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

screen.onmousedown = (event) => click("mousePressed", event);
screen.onmouseup = (event) => click("mouseReleased", event);
screen.onmousemove = (event) => mouse("mouseMoved", event, { button: event.buttons & 1 ? "left" : "none" });
screen.oncontextmenu = (event) => event.preventDefault();
screen.onpointerdown = (event) => screen.setPointerCapture(event.pointerId); // a drag may end outside
screen.onpointermove = (event) => {
  if (event.pointerType === "touch") mouse("mouseWheel", event, { deltaX: -event.movementX, deltaY: -event.movementY });
};
screen.addEventListener("wheel", (event) => {
  if (view.watching) return;
  event.preventDefault();
  mouse("mouseWheel", event, { deltaX: event.deltaX, deltaY: event.deltaY });
}, { passive: false });

keys.onkeydown = (event) => key("keyDown", event);
keys.onkeyup = (event) => key("keyUp", event);
keys.oninput = (event) => event.isComposing || insert(keys.value);
keys.addEventListener("compositionend", () => insert(keys.value));
keys.onpaste = (event) => {
  event.preventDefault();
  insert(event.clipboardData.getData("text/plain"));
};

let resizing;
new ResizeObserver(() => {
  clearTimeout(resizing);
  resizing = setTimeout(resize, 150);
}).observe(stage);
addEventListener("pagehide", () => view && !view.end && end({ is: "ended", text: "You left this page, which closed the browser." }));

if (alone || location.hash === "#watch") open(!alone);
