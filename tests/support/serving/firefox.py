"""Debian's Firefox as a person's browser, over WebDriver BiDi. Playwright drives only its own build."""

import contextlib
import itertools
import json
import subprocess

from websockets.sync.client import connect

from tests.support.needs import need
from tests.support.waiting import until

BACKSPACE, ENTER = "\ue003", "\ue007"


class Firefox:
    """Its first tab. Elements are named by CSS selectors, and input is real, not dispatched by a script."""

    def __init__(self, socket):
        self.errors = []  # that a page's script did not catch
        self._socket, self._ids = socket, itertools.count()
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self._tab = self.send("browsingContext.getTree")["contexts"][0]["context"]

    def send(self, method, **params):
        self._socket.send(json.dumps({"id": (number := next(self._ids)), "method": method, "params": params}))
        while (reply := json.loads(self._socket.recv(120))).get("id") != number:
            if reply.get("params", {}).get("type") == "javascript":
                self.errors.append(reply["params"]["text"])
        if reply["type"] == "error":
            raise RuntimeError(f"{method}: {reply['message']}")
        return reply["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def back(self):
        """Firefox answers before it has left the page."""
        left = self.wait_for("performance.timeOrigin")
        self.send("browsingContext.traverseHistory", context=self._tab, delta=-1)
        self.wait_for(f"performance.timeOrigin !== {left} && document.readyState === 'complete'")

    def resize(self, **viewport):
        self.send("browsingContext.setViewport", context=self._tab, viewport=viewport)

    def wait_for(self, expression):
        """Returns its first true value. It may fail meanwhile, as it does between two pages."""

        def value():
            with contextlib.suppress(RuntimeError):
                script = {"expression": f"JSON.stringify({expression})", "awaitPromise": False}
                found = self.send("script.evaluate", target={"context": self._tab}, **script)
                return json.loads(found.get("result", {}).get("value", "null"))

        return until(value, expression)

    def sees(self, selector, text=""):
        found = f"document.querySelector({json.dumps(selector)})"
        self.wait_for(f"{found}.checkVisibility() && {found}.innerText.includes({json.dumps(text)})")

    def click(self, selector):
        x, y = self.wait_for(
            f"""(part => {{
                part.scrollIntoView({{ block: "center" }});
                const box = part.getBoundingClientRect();
                const middle = [box.x + box.width / 2, box.y + box.height / 2].map(Math.round);
                const uncovered = part.contains(document.elementFromPoint(...middle));
                return document.readyState === "complete" && uncovered && middle;
            }})(document.querySelector({json.dumps(selector)}))"""
        )
        press = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", "x": x, "y": y}, *press])

    def type(self, text):
        self._perform("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.send("input.performActions", context=self._tab, actions=[source])


@contextlib.contextmanager
def firefox(folder):
    command = [need("firefox-esr"), "--headless", "--remote-debugging-port=0", "--profile", folder]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([need("setpriv"), "--pdeathsig=KILL", *command], stdout=log, stderr=log)
    try:
        address = folder / "WebDriverBiDiServer.json"
        until(lambda: address.exists() and address.read_text().endswith("}"), "Firefox to listen", 120)
        with connect("ws://{ws_host}:{ws_port}/session".format(**json.loads(address.read_text()))) as socket:
            yield Firefox(socket)
    finally:
        process.kill()
        process.wait()
