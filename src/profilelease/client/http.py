"""A worker's requests to a server. No error quotes a URL's path or a header, since those hold the secrets."""

import base64
import contextlib
import functools
import http.client
import ipaddress
import json
import os
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

from profilelease.client.kept_connections import KeptConnections
from profilelease.host import signals
from profilelease.protocol import calls, errors, resumption, transfers, wire
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError, StoreUnavailable
from profilelease.protocol.names import clip
from profilelease.protocol.wire import Message
from profilelease.settings import PREFIX, TRUSTED_NETWORK_VARIABLE, is_on

CONNECT_S = 5.0
RETRY_S = 0.25
MAX_PAUSE_S = 5.0  # whatever `Retry-After` says: a lease cannot wait
_SMALL_BYTES = 64 << 10  # such a request has left at once
_BLOCK_BYTES = 256 << 10

T = TypeVar("T")
Body = bytes | Iterable[bytes] | None
Sink = Callable[[bytes], object]

kept_by_lease: dict[str, KeptConnections] = {}  # by its URL
_callers: dict[tuple[str, int], str] = {}  # by lease and process


class Unreachable(StoreUnavailable):
    """The request may or may not have arrived."""

    by_proxy = False  # something has answered in the server's place
    asked_pause_s = 0.0  # by its `Retry-After`


class NoServer(InvalidInput):
    """Something else has answered."""


def may_pass(status: object) -> bool:
    """Is it worth trying again? That is, unless the server itself names an error of ours."""
    return isinstance(status, int) and (status in (408, 421, 425, 429) or status >= 500)


def pause_after(error: Exception, *, at_most_s: float) -> float:
    asked_s = error.asked_pause_s if isinstance(error, Unreachable) else 0
    return max(min(asked_s, at_most_s, MAX_PAUSE_S), RETRY_S)


def check_server(url: str) -> str:
    if not re.fullmatch(
        r"https?://([\w.-]+|\[[0-9a-f:]+\])(:\d{1,5})?/?", url := url.strip().lower(), re.ASCII
    ):
        raise InvalidInput(  # the value is not repeated: it may hold a token
            "PROFILELEASE_SERVER is not a server's address. Write it like https://leases.example, with no path."
        )
    trusted = is_on(TRUSTED_NETWORK_VARIABLE, os.environ.get(TRUSTED_NETWORK_VARIABLE) or "off")
    if url.startswith("http:") and not (trusted or _is_loopback(url)):
        raise InvalidInput(
            f"{url} has no TLS, so the token and the account would travel in the clear. Use https://, or an SSH "
            f"tunnel to localhost. If nobody else can listen on that network, set {TRUSTED_NETWORK_VARIABLE}=on."
        )
    return url.removesuffix("/")


def _is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def proxy_for(url: str) -> SplitResult | None:
    """`HTTPS_PROXY`, unless `NO_PROXY` names the server. A token that is not under TLS passes no proxy."""
    parts, given = urlsplit(url), os.environ.get("https_proxy", os.environ.get("HTTPS_PROXY", "")).strip()
    if not given or parts.scheme not in ("https", "wss") or _is_loopback(url):
        return None
    from urllib.request import proxy_bypass

    if proxy_bypass(parts.netloc):
        return None
    with contextlib.suppress(ValueError):
        proxy = urlsplit(given if "://" in given else f"http://{given}")
        if proxy.scheme == "http" and proxy.hostname and proxy.port != 0:
            login, at, place = proxy.netloc.rpartition("@")
            return urlsplit(f"http://{login}{':' * (at != '' and ':' not in login)}{at}{place}")
    raise InvalidInput(  # the value is not repeated: it may hold a password
        "HTTPS_PROXY cannot be used to reach the server. Write it like http://USER:PASSWORD@proxy.example:3128, "
        f"or add {parts.hostname} to NO_PROXY."
    )


def _connection(url: str) -> http.client.HTTPConnection:
    parts = urlsplit(url)
    if parts.scheme != "https":
        return http.client.HTTPConnection(parts.netloc, timeout=CONNECT_S)
    if (proxy := proxy_for(url)) is None:
        return http.client.HTTPSConnection(parts.netloc, timeout=CONNECT_S, context=tls())
    connection = http.client.HTTPSConnection(
        proxy.hostname or "", proxy.port or 80, timeout=CONNECT_S, context=tls()
    )
    headers = {"Host": parts.netloc if parts.port else f"{parts.netloc}:443"}
    if proxy.username is not None:
        login = unquote(f"{proxy.username}:{proxy.password}").encode()
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    connection.set_tunnel(headers["Host"], headers=headers)
    return connection


@functools.cache
def tls() -> ssl.SSLContext:
    """Made once, as loading the authorities takes longer than a request."""
    return ssl.create_default_context()


class Requester:
    """One thread's requests. Another thread may `hang_up`."""

    def __init__(
        self, passing: tuple[type[Exception], ...] = (Unreachable,), *, kept: KeptConnections | None = None
    ) -> None:
        """It tries again after the errors that are `passing`. Without `kept`, each request has a new connection."""
        self._passing, self._kept = passing, kept
        self._reused = False  # by the last request
        self.hung_up = threading.Event()
        self.heard_s = time.monotonic()
        self._socket: socket.socket | None = None
        self._silence_s = resumption.MAX_SILENCE_S

    def hang_up(self) -> None:
        self.hung_up.set()
        if sock := self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # beneath TLS, which the other thread is using

    def send(self, url: str, body: Message | None, patience_s: float) -> Message:
        """Again and again under one key, until it is answered or the server has been silent for `patience_s`."""
        keyed = {"Idempotency-Key": os.urandom(16).hex()}
        return self.persist(lambda: self.send_once(url, body, keyed), patience_s)

    def persist(self, attempt: Callable[[], T], patience_s: float) -> T:
        self.heard_s, self._silence_s = time.monotonic(), resumption.silence_s(patience_s)
        first = True
        while True:
            try:
                return attempt()
            except self._passing as error:
                # The loss of an idle connection says nothing of the server, so a new one is tried at once.
                was_idle, first = first and self._reused and not getattr(error, "by_proxy", False), False
                if was_idle and not self.hung_up.is_set():
                    continue
                pause_s = pause_after(error, at_most_s=patience_s / 10)
                if time.monotonic() - self.heard_s >= patience_s or self.hung_up.wait(pause_s):
                    raise

    def send_once(self, url: str, body: Message | None, headers: Mapping[str, str]) -> Message:
        """A GET if there is no body. The reply may be a failure."""
        data = None if body is None else wire.encode_request(body)
        return self.request("GET" if data is None else "POST", url, data, headers)

    def request(
        self, method: str, url: str, data: Body, headers: Mapping[str, str], sink: Sink | None = None
    ) -> Message:
        """If the server answers with a file, its bytes go to `sink`, and the reply has its `size`."""
        try:
            return self._request(method, url, data, headers, sink)
        except (Unreachable, NoServer):
            if self._kept:
                self._kept.drop()  # the others have gone the same way, perhaps to the wrong server
            raise

    def _request(
        self, method: str, url: str, data: Body, headers: Mapping[str, str], sink: Sink | None
    ) -> Message:
        server = "{0.scheme}://{0.netloc}".format(urlsplit(url))
        try:
            status, text, retry_after = self._exchange(method, url, data, headers, sink)
        except InvalidInput:
            raise
        except ssl.SSLCertVerificationError as error:
            raise InvalidInput(
                f"The certificate of {server} was refused: {error.verify_message}. If your own authority signed "
                "it, name that one's file in SSL_CERT_FILE."
            ) from None
        except (OSError, http.client.HTTPException, ValueError, OverflowError) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            if tunnel := re.match(r"Tunnel connection failed: (\d+)", str(error)):
                why = f"the proxy in HTTPS_PROXY answered {tunnel[1]}"
                if not may_pass(int(tunnel[1])):
                    raise NoServer(
                        f"The server {server} cannot be reached: {why}. Check its user and password, or "
                        "name the server in NO_PROXY."
                    ) from None
            elif proxy_for(url):
                why += ", through the proxy in HTTPS_PROXY"
            raise Unreachable(f"The server {server} cannot be reached ({why}). Try again.") from None
        try:
            return _reply(server, status, text)
        except Unreachable as error:
            error.by_proxy = True
            error.asked_pause_s = int(retry_after) if re.fullmatch("[0-9]{1,9}", retry_after) else 0
            raise

    def _exchange(
        self, method: str, url: str, data: Body, headers: Mapping[str, str], sink: Sink | None
    ) -> tuple[int, bytes, str]:
        parts, idle = urlsplit(url), self._kept and self._kept.take()
        connection, self._reused = idle or _connection(url), bool(idle)
        with contextlib.ExitStack() as closing:
            closing.callback(connection.close)
            if not idle:
                connection.connect()
            self._socket = sock = connection.sock
            if self.hung_up.is_set():
                raise ConnectionAbortedError
            # A router forgets an idle connection without a word, and a server begins to answer within a second.
            is_small = data is None or (isinstance(data, bytes) and len(data) <= _SMALL_BYTES)
            sock.settimeout(CONNECT_S if idle and is_small else self._silence_s)
            target = f"{parts.path}?{parts.query}".removesuffix("?")
            ours = {"Accept": wire.WITH_PULSES, "Content-Type": "application/json"}
            connection.request(method, target, data, {**ours, **headers})
            with connection.getresponse() as response:
                sock.settimeout(self._silence_s)
                line = self._read(response, sink)
                if self._kept and not response.will_close and not response.read(1):
                    self._socket = None
                    closing.pop_all()
                    closing.callback(self._kept.keep, connection)
                return response.status, line, response.getheader("Retry-After", "")

    def _read(self, response: http.client.HTTPResponse, sink: Sink | None) -> bytes:
        if sink and response.status == 200 and (size := response.getheader(transfers.SIZE_HEADER)):
            while block := response.read(_BLOCK_BYTES):
                sink(block)
                self.heard_s = time.monotonic()
            return wire.encode({"size": int(size)})
        while (line := response.readline(wire.MAX_LINE_BYTES)) == wire.STILL_WORKING:
            self.heard_s = time.monotonic()
        return line


def _reply(server: str, status: int, text: bytes) -> Message:
    reply = None
    with contextlib.suppress(ValueError, RecursionError):
        reply = json.loads(text)
    if not isinstance(reply, dict) or (status != 200 and not {"error", "message"} <= set(reply)):
        if status == 200 or may_pass(status):  # cut short, or a proxy's answer
            raise Unreachable(f"The server {server} gave no whole answer (status {status}). Try again.")
        raise NoServer(
            f"What answers at {server} is no profilelease server (status {status}). Check PROFILELEASE_SERVER."
        )
    if "error" not in reply:
        return reply
    kind = getattr(errors, str(reply["error"]), None)
    if isinstance(kind, type) and issubclass(kind, ProfileLeaseError):
        return reply
    # The server's refusal of the request itself, or an error that only a newer client knows.
    said = f"The server {server} answered: {clip(str(reply.get('message')))}"
    status = reply.get("status", status) if status == 200 else status
    if may_pass(status):
        raise Unreachable(said)
    refused = status in (400, 401, 403, 404, 405, 413)
    return wire.failure((InvalidInput if refused else ProfileLeaseError)(said)) | {"status": status}


class Heartbeats:
    """Shows that this process is alive. One request is always open, so the server sees its death as it happens."""

    def __init__(self, url: str, patience_s: float, on_over: Callable[[], object]) -> None:
        self.wanted: Callable[[], bool] = lambda: True
        self.gave_up = False  # the server has been out of reach for longer than the lease could last
        self._url, self._patience_s, self._on_over = url, patience_s, on_over
        # Only the server can say that the lease is over. No connection is kept: in a forked child, it would stay
        # open after this process had died.
        self._requester = Requester((Unreachable, NoServer))
        threading.Thread(target=self._run, name="profilelease-heartbeat", daemon=True).start()

    def stop(self) -> None:
        self._requester.hang_up()

    def _run(self) -> None:
        signals.leave_to_other_threads()
        requester = self._requester
        try:
            while not requester.hung_up.is_set():
                # Under a helper's name it is no sign of the worker's life, and still learns of the end.
                url = self._url if self.wanted() else f"{self._url}?caller=onlooker"
                if "error" in (reply := requester.send(url, {}, self._patience_s)):
                    if reply["error"] != "StoreUnavailable":
                        return
                    requester.hung_up.wait(RETRY_S)
        except ProfileLeaseError:
            self.gave_up = True
        finally:
            self._on_over()


def send(url: str, call: calls.Call[Any], patience_s: float) -> Message | None:
    """None if the server has been out of reach for `patience_s`. A mark that is sent again is made once."""
    try:
        if isinstance(call, calls.Describe):
            requester = Requester(kept=kept_by_lease.setdefault(url, KeptConnections()))
            return (
                wire.raise_if_failed(requester.send(url, None, patience_s))
                | {"control": url}
                | _bridge_of_run()
            )
        lasts = isinstance(call, calls.Ask) or (isinstance(call, calls.BeginStep) and call.repeatable)
        query = f"?caller={_caller(url, patience_s)}" if lasts else ""
        return wire.raise_if_failed(
            Requester(kept=kept_by_lease.get(url)).send(
                f"{url}/marks/{call.method}{query}", call.params(), patience_s
            )
        )
    except Unreachable:
        return None


def _bridge_of_run() -> Message:
    """The `run` that started this process has a bridge to the browser, of which the server knows nothing."""
    found = {name: os.environ.get(PREFIX + name.upper()) for name in ("cdp_url", "debugger_address")}
    return {name: address for name, address in found.items() if address}


def _caller(url: str, patience_s: float) -> str:
    """A repeatable step or a question lasts only while its process is there, which a server cannot see by itself."""
    key, new = (url, os.getpid()), os.urandom(8).hex()
    if (caller := _callers.setdefault(key, new)) == new:
        Heartbeats(f"{url}/heartbeat?caller={caller}", patience_s, on_over=lambda: _callers.pop(key))
    return caller
