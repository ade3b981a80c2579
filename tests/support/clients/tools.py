"""Running other people's tools against the shop."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
from websockets.sync.client import connect

import profilelease
from tests.support.needs import ROOT, need
from tests.support.product.commands import cli, report
from tests.support.waiting import until

EXAMPLES = ROOT / "examples"


def add(name="shop-1", *options, browser="chromium"):
    cli("add", name, "--browser", need(browser), *options)


@contextlib.contextmanager
def started(*command, **options):
    """A program that finds `profilelease` on its PATH. What is left of its process group ends with the block."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"env": os.environ | {"PATH": path}, "text": True, "start_new_session": True} | options
    with subprocess.Popen([*map(str, command)], **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finish(*command, **options):
    """The exit code, and all that was printed."""
    with started(*command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options) as process:
        output, _ = process.communicate(timeout=150)
        return process.returncode, output


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for_request(held, process):
    until(lambda: held.arrived.is_set() or process.poll() is not None, "the request", timeout_s=120)
    assert held.arrived.is_set(), f"the program left first, with {process.returncode}"


def decided(name="shop-1"):
    """The profile, once its guard or a recoverer has decided."""

    def look():
        shown = report("show", name)
        return shown["state"] in ("available", "resume_pending", "manual_review") and shown

    return until(look, "the decision")


class Cdp:
    """The least of a CDP client."""

    def __init__(self, socket):
        self.socket, self._ids = socket, itertools.count(1)

    def ask(self, method, session=None, **params):
        """Returns the call's id, and reads nothing."""
        call = {"id": next(self._ids), "method": method, "params": params}
        self.socket.send(json.dumps(call | ({"sessionId": session} if session else {})))
        return call["id"]

    def send(self, method, session=None, **params):
        """The whole reply. Events before it are dropped."""
        number = self.ask(method, session, **params)
        while (reply := json.loads(self.socket.recv(timeout=100))).get("id") != number:
            pass
        return reply

    def event(self, method):
        """The parameters of the next such event."""
        while (event := json.loads(self.socket.recv(timeout=100))).get("method") != method:
            pass
        return event["params"]

    def visit(self, url):
        """Returns the new tab's session, once the answer and its cookies have arrived."""
        target = self.send("Target.createTarget", url="about:blank")["result"]["targetId"]
        session = self.send("Target.attachToTarget", targetId=target, flatten=True)["result"]["sessionId"]
        assert "errorText" not in self.send("Page.navigate", session, url=url)["result"]
        return session


@contextlib.contextmanager
def cdp(lease):
    with connect(lease.cdp_url, open_timeout=60, max_size=None) as socket:
        yield Cdp(socket)


def visit(url, name="shop-1"):
    with profilelease.acquire(name) as lease, cdp(lease) as browser:
        browser.visit(url)


def log_in(shop_url, name="shop-1", account="ann"):
    """With a session cookie, which only the jar can carry to the next lease."""
    visit(f"{shop_url}/login?account={account}&cookie=session", name)


@contextlib.contextmanager
def xvfb():
    """Yields the value for DISPLAY."""
    # A server resets when its last client leaves, and drops whoever connects meanwhile.
    with started(
        need("Xvfb"), "-displayfd", 1, "-nolisten", "tcp", "-noreset", stdout=subprocess.PIPE
    ) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()  # so that it removes its socket
            server.wait(30)
