"""A case on the real thing: worker processes, guards and the headless shell, through the public API.

The profile's pinned proxy is the site itself, so that it can have any host name and refuse any connection.
"""

import contextlib
import itertools
import json
import logging
import multiprocessing
import os
import socket
import socketserver
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import psutil
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

import profilelease
from profilelease.guard.addresses import view_address
from profilelease.host.sockets import connect_locally
from profilelease.logins.keeper import check_login
from profilelease.services import guard_registry, questions
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from profilelease.services.recovery import review
from profilelease.settings import Settings
from profilelease.store import queries
from tests.proof.generated.site import CLOSE, HANG, LOGIN_PAGE, ORDERS_PAGE
from tests.proof.generated.trial import Trial
from tests.proof.generated.worker import PERSON, PROFILE, BrowserFailed
from tests.support.needs import need
from tests.support.waiting import until

ANSWER_S = 20
CALL_S = 30
DELIVERY_S = 180

_processes = multiprocessing.get_context("forkserver")  # a fork costs no imports
_processes.set_forkserver_preload([__name__, "__main__"])


def run(case, *, outbox=None, browser="chromium-headless-shell", kill_after=None, afterwards=None):
    """`outbox` is the source of another service worker than outbox.js.

    The kill awaits `kill_after` in the log. `afterwards` is given the trial before its orders are counted.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        trial = _OnChromium(case, home, need(browser), kill_after)
        if outbox:
            trial.site.scripts["/outbox.js"] = outbox
        with trial.set_up():
            record = trial.run()
            if afterwards:
                afterwards(trial)
            log = sorted([*trial.site.log, *trial.trail()], key=lambda entry: entry[0])
            return record._replace(orders=len(trial.site.orders), log=log)


class _OnChromium(Trial):
    def __init__(self, case, home, browser, kill_after):
        super().__init__(case)
        self._home, self._browser, self._kill_after = Path(home), browser, kill_after
        self._network = _Network(self.site, reuses=case.connections == "reused")
        self._worker, self._began_at = None, time.time()

    @contextlib.contextmanager
    def set_up(self):
        options = {"proxy": f"socks5://127.0.0.1:{self._network.server_address[1]}", "login_url": LOGIN_PAGE}
        options["browser"] = self._browser
        if self.case.in_review == "login_check":
            options |= {"check_url": ORDERS_PAGE, "logged_in": "input"}
        with self._network, Fleet(Settings(self._home)) as self._fleet:
            registration.add(
                self._fleet, PROFILE, registration.checked_options(self._fleet, PROFILE, **options)
            )
            threading.Thread(target=self._network.serve_forever, args=[0.2]).start()
            try:
                yield
            finally:
                self._network.shutdown()
                self.close_connections(None)

    def trail(self):
        """For whoever reads a failure. The judge does not."""
        return [(event.at - self._began_at, event) for event in queries.events(self._fleet.store, PROFILE)]

    def has_logged(self, wanted):
        return any(text == wanted for _, text in self.site.log)

    def work(self, job):
        ours, theirs = _processes.Pipe()
        process = _processes.Process(target=_work, args=(job, self.case, self._home, theirs))
        with ours:
            with theirs:
                process.start()
            self._worker = psutil.Process(process.pid)
            try:
                while ours.poll(DELIVERY_S):
                    if isinstance(said := ours.recv(), Exception):
                        raise said
                    if not isinstance(said, str):
                        return said
                    ours.send(self.reach(said))
                raise TimeoutError("the worker hangs")
            except (EOFError, ConnectionError):
                return None
            finally:
                self._worker = None
                process.kill()
                process.join()

    def kill(self, after_s):
        def strike(worker):
            with contextlib.suppress(psutil.NoSuchProcess):
                guards = worker.children() if self.case.victim == "worker_and_guard" else []
                for victim in [*guards, worker]:
                    victim.kill()
                self.site.note("the kill")

        if self._kill_after:
            until(lambda: self.has_logged(self._kill_after), self._kill_after)
        if self._worker and after_s:
            threading.Timer(after_s, strike, [self._worker]).start()
        elif self._worker:
            strike(self._worker)

    def close_connections(self, host):
        for connection, its_host in list(self._network.connections.items()):
            if host in (None, its_host):
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def check_login(self):
        self.work(_check_login)

    def rule(self, ruling):
        review.resolve(self._fleet, PROFILE, ruling, confirmed=True)

    def update(self, rule):
        return self._fleet.store.update(PROFILE, rule)


def _work(job, case, home, runner):
    for name in [name for name in os.environ if name.startswith("PROFILELEASE_")]:
        del os.environ[name]
    os.environ["PROFILELEASE_HOME"] = str(home)
    logging.disable()  # its warnings are those of a site that fails on purpose
    try:
        runner.send(job(case, _World(runner)))
    except BaseException:  # not told by its exit code, which another thread's `start` may consume
        runner.send(RuntimeError(f"The worker failed with an error of its own.\n{traceback.format_exc()}"))


def _check_login(case, world):
    return tuple(check_login(PROFILE, wait_s=60))


class _World:
    acquire = staticmethod(profilelease.acquire)

    def __init__(self, runner):
        self._runner = runner

    def reach(self, point):
        self._runner.send(point)
        return self._runner.recv()

    @contextlib.contextmanager
    def connect(self, lease):
        try:
            with connect(lease.cdp_url, proxy=None, open_timeout=CALL_S, compression=None) as connection:
                yield _calling(connection.send, partial(connection.recv, CALL_S))
        except (WebSocketException, OSError) as error:
            raise BrowserFailed(repr(error)) from None

    def ask(self, lease, person):
        """The person comes to the guard's socket, as a server would for them."""
        with ThreadPoolExecutor(1) as thread, Fleet() as fleet:
            asking = thread.submit(lease.ask, "Please help", within=ANSWER_S)
            held = until(
                lambda: (now := fleet.store.read(PROFILE).profile.lease).question and now, "the question"
            )
            address, secret = view_address(guard_registry.folder(fleet.home, held.id))
            with connect_locally(address, CALL_S) as connection, connection.makefile("rw") as lines:
                send = partial(print, file=lines, flush=True)
                send(
                    json.dumps(
                        {
                            "secret": secret,
                            "method": "take",
                            "params": {"question": held.question.id, "by": PERSON},
                        }
                    )
                )
                assert json.loads(lines.readline())["browser"]
                if person(_calling(send, lines.readline)):
                    questions.answer(fleet, held.question.id, by=PERSON)
            asking.result()


def _calling(send, receive):
    numbers = itertools.count(1)

    def call(method, params, session=None):
        message = {"id": next(numbers), "method": method, "params": params}
        send(json.dumps(message | ({"sessionId": session} if session else {})))
        while (line := receive()) and (reply := json.loads(line)).get("id") != message["id"]:
            pass
        if not line or "error" in reply:
            raise BrowserFailed(f"{method}: {reply['error']['message'] if line else 'the guard has gone'}")
        return reply["result"]

    return call


class _Network(socketserver.ThreadingTCPServer):
    request_queue_size = 64

    def __init__(self, site, reuses):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.site, self.reuses = site, reuses
        self.connections = {}  # to their hosts


class _Connection(BaseHTTPRequestHandler):
    """SOCKS5, and then HTTP."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        network, read = self.server, self.rfile.read
        network.connections[self.connection] = None
        with contextlib.suppress(OSError, IndexError):  # the gate may hang up at any time
            read(read(2)[1])
            self.wfile.write(b"\5\0")
            host = network.connections[self.connection] = read(read(5)[4] + 2)[:-2].decode()
            reached = network.site.connects(host)
            self.wfile.write(bytes([5, 0 if reached else 5, 0, 1, 0, 0, 0, 0, 0, 0]))
            if reached:
                super().handle()
        del network.connections[self.connection]

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = f"http://{self.headers['Host']}{self.path}"
        answer = self.server.site.answer(self.command, url, self.headers.get("Idempotency-Key"))
        if answer is HANG:
            self.rfile.read()
        if answer in (HANG, CLOSE):
            self.close_connection = True
            return
        time.sleep(answer.delay_s)
        headers = {
            "Content-Type": answer.kind,
            "Content-Length": len(answer.body),
            "Location": answer.location,
            "Connection": "keep-alive" if self.server.reuses else "close",
            "Cache-Control": "no-store",
            "Access-Control-Allow-Origin": "*",
            "Access-Control-Allow-Headers": "Authorization, Idempotency-Key",
        }
        self.send_response_only(answer.status)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(answer.body.encode())

    do_GET = do_POST = do_OPTIONS = answer
