"""One lease at a server, from request to result."""

import contextlib
import logging
import math
import os
import re
import socket
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from profilelease.client.base_acquisition import BaseAcquisition
from profilelease.client.bridge.launching import Launching
from profilelease.client.bridge.listener import Bridge
from profilelease.client.lease import Lease
from profilelease.client.remote.heartbeats import Heartbeats
from profilelease.client.remote.http import RETRY_S, Requester, Unreachable, check_server
from profilelease.core.errors import InvalidInput, ProfileLeaseError
from profilelease.core.messages import Message, raise_if_failed

FIRST_TRIES_S = 2.0  # even `wait=0` outlasts a lost connection
_LAST_TRIES_S = 2.0

_log = logging.getLogger("profilelease")


class RemoteAcquisition(BaseAcquisition):
    """`options` are those that differ from their defaults, so that an older server knows all that it can."""

    def __init__(self, server: str, token: str | None, program: str | None, options: dict[str, Any]) -> None:
        super().__init__(program, options)
        self._server, self._options = check_server(server), options
        if not re.fullmatch(r"[!-~]+", token := (token or "").strip()):
            raise InvalidInput(
                "PROFILELEASE_SERVER is set, so PROFILELEASE_ACCESS_TOKEN must hold a worker's token. Make one on "
                "the server: profilelease token create NAME --role worker --profile NAME"
            )
        self._headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": os.urandom(16).hex()}
        self._requester = Requester()
        self._heartbeats: Heartbeats | None = None
        self._bridge: Bridge | None = None
        self._launching: Launching | None = None
        self._over, self._telling = socket.socketpair()

    @property
    def ending_fd(self) -> int:
        return self._over.fileno()

    def begin(self) -> Lease:
        try:
            granted = self._request()
        except BaseException:
            self.close()
            raise
        # By our own address for the server, which a proxy or a tunnel may hide from the server itself.
        self._url = url = self._server + urlsplit(granted["url"]).path
        self._bridge = bridge = Bridge(
            f"ws{url.removeprefix('http')}/cdp", granted["patience_s"], lambda call: self.lease._call(call)
        )
        addresses = {"control": url, "cdp_url": bridge.cdp_url, "debugger_address": bridge.debugger_address}
        self._launching = Launching(bridge.shim_address)
        self.granted = granted | addresses | {"launch_options": self._launching.options}
        self._heartbeats = Heartbeats(f"{url}/heartbeat", granted["patience_s"], self._tell_over)
        self.lease = Lease(self.granted, lambda _: self._out_of_reach())
        _log.info("acquired %r at %s", self.lease, self._server)
        return self.lease

    def adopt(self, pid: int, is_running: Callable[[], bool]) -> None:
        assert self._heartbeats
        self._heartbeats.wanted = is_running

    def end(self, cause: str | None = None, detail: str = "") -> Message:
        assert self._heartbeats
        patience_s = _LAST_TRIES_S if self._heartbeats.gave_up else self.granted["patience_s"]
        route, body = ("failed", {"cause": cause, "detail": detail}) if cause else ("done", {})
        try:
            result = self._requester.send(f"{self._url}/{route}", body, patience_s)
            if "done" not in result:
                raise_if_failed(result)
        except ProfileLeaseError as error:
            result = {"done": False, "summary": f"{error} {self._unknown_end()}"}
        finally:
            self.close()
        return self._logged(result)

    def hang_up(self) -> None:
        if self._heartbeats is None:  # with a lease, the server must still be told how it ends
            self._requester.hang_up()

    def close(self) -> None:
        if self._heartbeats:
            self._heartbeats.stop()
        if self._bridge:
            self._bridge.close()
        if self._launching:
            self._launching.close()
        self._over.close()
        self._telling.close()

    def _request(self) -> Message:
        body, began_s = {**self._options, "program": self._program}, time.monotonic()
        wait_s = math.inf if body.get("wait", 0) is None else body.get("wait", 0)
        while True:
            try:
                reply = self._requester.send_once(f"{self._server}/api/v1/leases", body, self._headers)
                break
            except Unreachable:
                waited_s = time.monotonic() - began_s
                if type(wait_s) not in (int, float) or not waited_s < max(wait_s, FIRST_TRIES_S):
                    raise
                if self._requester.hung_up.wait(RETRY_S):
                    raise
                body["wait"] = None if wait_s == math.inf else max(wait_s - waited_s, 0)
        if reply.get("status") == 401:
            raise InvalidInput(
                f"The server {self._server} does not know the token in PROFILELEASE_ACCESS_TOKEN. It may be "
                "mistyped or revoked. Ask for a new one."
            )
        if reply.get("status") in (404, 405) or not ("url" in reply or "error" in reply):
            raise InvalidInput(
                f"The server {self._server} grants no leases. Upgrade it, or check PROFILELEASE_SERVER."
            )
        return raise_if_failed(reply)

    def _tell_over(self) -> None:
        with contextlib.suppress(OSError):
            self._telling.send(b"\n")

    def _out_of_reach(self) -> str:
        return f"The server {self._server} cannot be reached. {self._unknown_end()}"

    def _unknown_end(self) -> str:
        return "How the lease ended is not known here. Delivering the task again is safe."
