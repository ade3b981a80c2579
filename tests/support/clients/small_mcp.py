"""The least of an MCP server with browser tools. It reconnects on the next call, as the real ones do."""

import itertools
import json
import os
import sys
import threading
import time

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

numbers, socket, session = itertools.count(1), None, None


def send(method, **params):
    call = {"id": next(numbers), "method": method, "params": params}
    socket.send(json.dumps(call | ({"sessionId": session} if session else {})))
    while (reply := json.loads(socket.recv(timeout=100))).get("id") != call["id"]:
        pass
    return reply.get("result", {})


def attach():
    global socket, session
    try:
        if socket:
            return send("Page.enable")
    except ConnectionClosed:
        pass
    socket = connect(os.environ["PROFILELEASE_CDP_URL"], open_timeout=100, max_size=None).__enter__()
    session = None
    tabs = [each for each in send("Target.getTargets")["targetInfos"] if each["type"] == "page"]
    tab = tabs[0] if tabs else send("Target.createTarget", url="about:blank")
    session = send("Target.attachToTarget", targetId=tab["targetId"], flatten=True)["sessionId"]
    return send("Page.enable")


def evaluate(script):
    attach()
    reply = send("Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True)
    return reply.get("result", {}).get("value")


def go(url):
    attach()
    send("Page.navigate", url=url)
    while not evaluate(f"location.href == {url!r} && document.readyState == 'complete'"):
        time.sleep(0.02)
    return evaluate("document.body.innerText")


def click(then=None):
    """On the first button. It does not wait for what that sends."""
    box = evaluate("document.querySelector('button').getBoundingClientRect().toJSON()")
    for kind in ("mousePressed", "mouseReleased"):
        send(
            "Input.dispatchMouseEvent", type=kind, x=box["x"] + 3, y=box["y"] + 3, button="left", clickCount=1
        )
    return then and TOOLS[then]()


def snapshot(again=None):
    text = evaluate("document.body.innerText")
    if again:
        threading.Timer(0.3, evaluate, ["0"]).start()
    return text


def confirm():
    """Has the page ask before it does what its button does, and says yes. There is no click."""
    evaluate("setTimeout(() => window.confirm('Really?') && document.querySelector('button').click()); 0")
    while json.loads(socket.recv(timeout=100)).get("method") != "Page.javascriptDialogOpening":
        pass
    return send("Page.handleJavaScriptDialog", accept=True)


TOOLS = {
    "go": go,
    "click": click,
    "evaluate": evaluate,
    "snapshot": snapshot,
    "confirm": confirm,
    "browser_close": None,
    "browser_cookie_list": lambda: "a secret",
    "surroundings": lambda: json.dumps(
        {"pid": os.getpid(), "folder": os.getcwd(), "files": os.listdir(), "variables": dict(os.environ)}
    ),
    "hang": lambda: time.sleep(150),
    "die": lambda: os._exit(1),
}


def answer(method, params):
    if method == "initialize":
        assert "roots" not in params["capabilities"]
        about = {"name": "small", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    return {"content": [{"type": "text", "text": str(TOOLS[params["name"]](**params["arguments"]))}]}


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = answer(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
