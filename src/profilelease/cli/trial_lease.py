"""`doctor`'s last checks: a browser loads a page under a lease, in a store that is then thrown away."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Iterator
from socketserver import StreamRequestHandler, ThreadingTCPServer

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from profilelease.browsers import chromium
from profilelease.cdp import frames
from profilelease.client.api import acquire
from profilelease.core.checks import Check, Result, run
from profilelease.host import machine, spawning
from profilelease.protocol.errors import BrowserUnavailable
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from profilelease.settings import PREFIX, Settings

WAIT_S = 90.0  # for each of the browser's answers

_PROFILE = "doctor"
_KEPT = (f"{PREFIX}BROWSER", f"{PREFIX}SANDBOX")


def checks(settings: Settings, failed: set[str]) -> Iterator[Check]:
    """`failed` names the earlier checks that did."""
    if lacking := sorted(failed & {"python", "home", "browser"}):
        launch = Check("launch", "skipped", f"Mend the {' and the '.join(lacking)} first.")
    else:
        launch = run("launch", lambda: _launch(settings))
    sandbox = run("sandbox", lambda: _sandbox(settings, launch))
    yield sandbox
    yield Check("launch", "skipped", "Mend the sandbox first.") if sandbox.status == "failed" else launch


def _sandbox(settings: Settings, launch: Check) -> Result:
    """Only a launch shows whether there is one."""
    if not settings.wants_sandbox:
        return "warning", "PROFILELEASE_SANDBOX has turned it off. Visit only sites that you trust."
    if machine.is_root():
        return (
            "warning",
            "Chromium has none for root. Run as another user, or visit only sites that you trust.",
        )
    if chromium.NO_SANDBOX in launch.text:
        return "failed", launch.text
    return ("ok", "The browser runs in it.") if launch.status == "ok" else ("skipped", "No browser has run.")


def _launch(settings: Settings) -> Result:
    with _throwaway_home(settings), _site() as (url, visited):
        with Fleet() as fleet:
            registration.add(fleet, _PROFILE, registration.checked_options(fleet, _PROFILE))
        with acquire(_PROFILE) as lease:
            problem = _why_not_loaded(lease.cdp_url, url, visited) or _why_not_runnable(lease.executable_path)
    if problem:
        raise BrowserUnavailable(problem)
    return "ok", "A browser loaded a page under a throwaway lease."


def _why_not_loaded(cdp_url: str, url: str, visited: threading.Event) -> str | None:
    try:
        with connect(cdp_url, proxy=None, open_timeout=WAIT_S) as browser:
            browser.send(frames.call(1, "Target.createTarget", {"url": url}))
            if visited.wait(WAIT_S):
                return None
    except InvalidStatus as refusal:
        return refusal.response.body.decode(errors="replace").strip().removeprefix("BrowserUnavailable: ")
    except (OSError, WebSocketException) as error:
        return f"The guard could not be reached ({error}). Allow connections to 127.0.0.1."
    return "The browser started, but loaded no page. Remove any policy of its own that sets a proxy or blocks URLs."


def _why_not_runnable(executable_path: str) -> str | None:
    try:
        spawning.output_of([executable_path, "--version"], WAIT_S)
    except OSError as error:
        return (
            f"A launcher could not run the lease's executable_path: {error.strerror}. Set PROFILELEASE_HOME to a "
            "folder where programs may run."
        )
    return None


@contextlib.contextmanager
def _throwaway_home(settings: Settings) -> Iterator[None]:
    """Inside the real one, to be on the same file system. A guard takes its settings from our environment."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="doctor-", dir=settings.home, ignore_cleanup_errors=True) as home:
        for name in before:
            if name.startswith(PREFIX) and name not in _KEPT:
                del os.environ[name]
        os.environ[f"{PREFIX}HOME"] = home
        try:
            yield
        finally:
            del os.environ[f"{PREFIX}HOME"]
            os.environ.update(before)


@contextlib.contextmanager
def _site() -> Iterator[tuple[str, threading.Event]]:
    visited, path = threading.Event(), f"/{os.urandom(8).hex()}"

    class Page(StreamRequestHandler):
        timeout = WAIT_S

        def handle(self) -> None:
            with contextlib.suppress(OSError):  # the browser opens spare connections, and drops them
                if self.rfile.readline(1024).startswith(f"GET {path} ".encode()):
                    visited.set()
                    self.wfile.write(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")

    with ThreadingTCPServer(("127.0.0.1", 0), Page) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}{path}", visited
        finally:
            server.shutdown()
