"""A hidden page of the guard's own, through which localStorage is made to reach the disk.

No CDP call does that. But when an origin with unsaved changes is cleared, Chromium commits those of every
origin. So the page writes to an origin that no site can have, and clears it. Clients never hear of it.
It also stands in for a site's page, to put back what that stored on a lost host.
"""

import asyncio
import json
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from profilelease.guard.cdp_pipe import CdpError, Pipe, attach, decode

# Chromium never connects to port 1, so not even a connection ahead of need reaches the gate.
ORIGIN = "http://profilelease.invalid:1"
URL = f"{ORIGIN}/"
CLEAR = {"origin": ORIGIN, "storageTypes": "local_storage"}
TIMEOUT_S = 10.0

_EMPTY_PAGE = {
    "responseCode": 200,
    "responseHeaders": [{"name": "Content-Type", "value": "text/html"}],
    "body": "",
}


class ScratchPage:
    """One for each browser. The page is opened when it is first needed."""

    def __init__(self, pipe: Pipe) -> None:
        self.targets: set[str] = set()  # of the page and of its tab
        self._pipe = pipe
        self._session: str | None = None
        self._created: list[dict[str, Any]] = []
        self._held: list[Callable[[], None]] | None = None  # while the page's id is not yet known
        self._turn = asyncio.Lock()
        self._own_path = f"/{os.urandom(16).hex()}"  # on a site's origin

    async def flush_local_storage(self) -> None:
        """Raises CdpError if it could not."""
        async with self._turn:
            try:
                session = self._session = self._session or await self._open()
                call = partial(self._pipe.call, session=session, timeout_s=TIMEOUT_S)
                for _ in range(2):  # the first clearing may overtake a write that is on its way
                    if "exceptionDetails" in await call(
                        "Runtime.evaluate", {"expression": "localStorage.x = 1"}
                    ):
                        raise CdpError("The scratch page may not use localStorage.")
                    await call("Storage.clearDataForOrigin", CLEAR)
            except CdpError:
                self._session = None
                for target in self.targets:
                    self._pipe.notify("Target.closeTarget", {"targetId": target})
                raise

    async def run_on_origins(self, scripts: dict[str, str]) -> list[str]:
        """Run each in an empty page of its origin, which the site is not asked for. Returns where one failed."""
        async with self._turn:
            self._session = self._session or await self._open()
            call, failed = partial(self._pipe.call, session=self._session, timeout_s=TIMEOUT_S), []
            await call("Network.enable")
            await call("Network.setBypassServiceWorker", {"bypass": True})
            for origin, script in scripts.items():
                await call("Page.navigate", {"url": origin + self._own_path})
                if "exceptionDetails" in await call("Runtime.evaluate", {"expression": script}):
                    failed.append(origin)
            await call("Page.navigate", {"url": URL})
        await self.flush_local_storage()
        return failed

    def takes(self, method: str, params: dict[str, Any]) -> bool:
        """Is this event of the guard's own session about the page, and dealt with?"""
        url = params["request"]["url"] if method == "Fetch.requestPaused" else ""
        if url.startswith(URL) or url.endswith(self._own_path):
            self._pipe.notify("Fetch.fulfillRequest", {"requestId": params["requestId"], **_EMPTY_PAGE})
            return True
        if method == "Target.targetCreated" and self._held is not None:
            self._created.append(params["targetInfo"])
        return params.get("targetInfo", {}).get("targetId") in self.targets

    def deliver(self, message: bytes, root: bytes, send: Callable[[bytes], None]) -> None:
        """Send a client the browser's message, without what it says of the page."""
        if self._held is not None:
            self._held.append(partial(self.deliver, message, root, send))
        elif not any(target.encode() in message for target in self.targets):
            send(message)
        elif (fields := decode(message)).get("method") == "Target.attachedToTarget":
            # The page would wait for this client for ever.
            parent = fields.get("sessionId", root.decode())
            self._pipe.notify(
                "Target.detachFromTarget", {"sessionId": fields["params"]["sessionId"]}, session=parent
            )
        elif listed := fields.get("result", {}).get("targetInfos"):
            listed[:] = [info for info in listed if info["targetId"] not in self.targets]
            send(json.dumps(fields, separators=(",", ":")).encode())
        elif not fields.get("method", "").startswith("Target."):
            send(message)

    async def _open(self) -> str:
        call = partial(self._pipe.call, timeout_s=TIMEOUT_S)
        self._held, self._created = [], []
        try:  # the browser announces a target before it says which one it has made
            page = await call(
                "Target.createTarget", {"url": "about:blank", "hidden": True, "background": True}
            )
            self.targets.add(page["targetId"])
            for tab, info in zip(self._created, self._created[1:], strict=False):
                if info["targetId"] == page["targetId"] and tab["type"] == "tab":
                    self.targets.add(tab["targetId"])
        finally:
            held, self._held = self._held, None
            for deliver in held:
                deliver()
        session = await attach(self._pipe, page["targetId"], TIMEOUT_S)
        await call("Page.navigate", {"url": URL}, session=session)
        return session
