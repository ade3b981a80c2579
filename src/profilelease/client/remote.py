"""A lease that a server holds. This runs on any operating system."""

import contextlib
import math
import os
import re
import socket
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from profilelease.client.bridge.listener import Bridge
from profilelease.client.http import (
    Heartbeats,
    Requester,
    Unreachable,
    check_server,
    kept_by_lease,
    pause_after,
)
from profilelease.client.kept_connections import KeptConnections
from profilelease.client.lease import Lease, log
from profilelease.client.transport import Transport
from profilelease.protocol import wire
from profilelease.protocol.errors import Busy, InvalidInput, ProfileLeaseError
from profilelease.protocol.options import DEFAULTS, LeaseOptions
from profilelease.protocol.results import Grant, Result
from profilelease.protocol.wire import Message

FIRST_TRIES_S = 2.0  # even `wait=0` outlasts a lost connection
TURNED_AWAY_S = 15.0  # for a proxy to recover or choose another server, or for the same one to come back
_LAST_TRIES_S = 2.0
_UNKNOWN_END = "How the lease ended is not known here. Delivering the task again is safe."


class RemoteTransport(Transport):
    def __init__(self, options: LeaseOptions, program: str, server: str, token: str | None) -> None:
        super().__init__(options, program)
        self._server = check_server(server)
        if not re.fullmatch(r"[!-~]+", token := (token or "").strip()):
            raise InvalidInput(
                "PROFILELEASE_SERVER is set, so PROFILELEASE_ACCESS_TOKEN must hold a worker's token. Make one on "
                "the server: profilelease token create NAME --role worker --profile NAME"
            )
        self._headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": os.urandom(16).hex()}
        self._url, self._kept = "", KeptConnections()
        self._requester = Requester(kept=self._kept)
        self._heartbeats: Heartbeats | None = None
        self._bridge: Bridge | None = None
        self._over, self._telling = socket.socketpair()

    @property
    def ending_fd(self) -> int:
        return self._over.fileno()

    def begin(self) -> Lease:
        try:
            granted = self._request()
            # By our own address for the server, which a proxy or a tunnel may hide from the server itself.
            self._url = url = self._server + urlsplit(granted["url"]).path
            grant = wire.load(Grant, granted | {"control": url}, reply=True)
        except BaseException:
            self.close()
            raise
        kept_by_lease[url] = self._kept
        self._bridge = bridge = Bridge(url, grant.patience_s, lambda call: self.lease._call(call))
        grant = grant._replace(cdp_url=bridge.cdp_url, debugger_address=bridge.debugger_address)
        self._heartbeats = Heartbeats(f"{url}/heartbeat", grant.patience_s, self._tell_over)
        out_of_reach = f"The server {self._server} cannot be reached. {_UNKNOWN_END}"
        self.lease = Lease(grant, lambda _: out_of_reach, bridge.playwright_options)
        log().info("acquired %r at %s", self.lease, self._server)
        return self.lease

    def adopt(self, pid: int, is_running: Callable[[], bool]) -> None:
        assert self._heartbeats
        self._heartbeats.wanted = is_running

    def _end(self, cause: str | None, detail: str) -> Result:
        assert self._heartbeats
        patience_s = _LAST_TRIES_S if self._heartbeats.gave_up else self.lease._granted.patience_s
        route, body = ("failed", {"cause": cause, "detail": detail}) if cause else ("done", {})
        try:
            told = self._requester.send(f"{self._url}/{route}", body, patience_s)
            return wire.load(Result, told if "done" in told else wire.raise_if_failed(told), reply=True)
        except ProfileLeaseError as error:
            return Result(summary=f"{error} {_UNKNOWN_END}")
        finally:
            self.close()

    def hang_up(self) -> None:
        if self._heartbeats is None:  # with a lease, the server must still be told how it ends
            self._requester.hang_up()

    def close(self) -> None:
        if self._heartbeats:
            self._heartbeats.stop()
        if self._bridge:
            self._bridge.close()
        kept_by_lease.pop(self._url, None)
        self._kept.close()
        self._over.close()
        self._telling.close()

    def _request(self) -> Message:
        # Only what differs from its default, so that an older server knows all that it can.
        body = {
            name: value for name, value in wire.dump(self.options).items() if value != getattr(DEFAULTS, name)
        }
        body["program"] = self._program
        reply = self._send_until_answered(body)
        if reply.get("status") == 401:
            raise InvalidInput(
                f"The server {self._server} does not know the token in PROFILELEASE_ACCESS_TOKEN. It may be "
                "mistyped or revoked. Ask for a new one."
            )
        if reply.get("status") in (404, 405) or not ("url" in reply or "error" in reply):
            raise InvalidInput(
                f"The server {self._server} grants no leases. Upgrade it, or check PROFILELEASE_SERVER."
            )
        return wire.raise_if_failed(reply)

    def _send_until_answered(self, body: Message) -> Message:
        wait_s, began_s = math.inf if self.options.wait is None else self.options.wait, time.monotonic()
        if not (type(wait_s) in (int, float) and wait_s >= 0):  # the server says what is wrong with it
            return self._requester.send_once(f"{self._server}/api/v1/leases", body, self._headers)
        until_s: dict[float, float] = {}  # from the first failure of each kind
        while True:
            try:
                reply = self._requester.send_once(f"{self._server}/api/v1/leases", body, self._headers)
                return wire.raise_if_failed(reply) if reply.get("stopping") else reply
            except (Unreachable, Busy) as error:
                self._kept.drop()  # a balancer may lead a new connection to another server
                now_s = time.monotonic()
                tries_s = TURNED_AWAY_S if isinstance(error, Busy) or error.by_proxy else FIRST_TRIES_S
                until_s.setdefault(tries_s, now_s + tries_s)
                left_s = max(began_s + wait_s, *until_s.values()) - now_s
                if left_s <= 0 or self._requester.hung_up.wait(pause_after(error, at_most_s=left_s / 2)):
                    raise
            body["wait"] = None if wait_s == math.inf else max(began_s + wait_s - time.monotonic(), 0)

    def _tell_over(self) -> None:
        with contextlib.suppress(OSError):
            self._telling.send(b"\n")
