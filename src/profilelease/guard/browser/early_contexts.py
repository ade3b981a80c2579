"""Bringing what the browser started by itself under the recorder.

`Fetch.enable` on the browser covers only the contexts that are made after it. The first tab, and the
workers and pages of extensions, may be older. All this happens while the gate is still shut.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from profilelease.browsers import chromium
from profilelease.guard.cdp_pipe import CALL_TIMEOUT_S, Pipe, Refused, attached

_DOCUMENTS = ("page", "iframe", "background_page", "webview", "other")


@contextlib.asynccontextmanager
async def covered(pipe: Pipe, patterns: list[dict[str, str]]) -> AsyncIterator[None]:
    """Enables `Fetch`. Inside the block, no context is older. After it, the extensions' workers run again."""
    # The browser takes calls in the order in which they are sent.
    _, listed = await asyncio.gather(
        pipe.call("Fetch.enable", {"patterns": patterns}), pipe.call("Target.getTargets")
    )
    targets = listed["targetInfos"]
    await asyncio.gather(*(_renew_loaders(pipe, t["targetId"]) for t in targets if t["type"] in _DOCUMENTS))
    workers = [t["url"] for t in targets if t["type"] == "service_worker"]
    extensions = list(filter(chromium.is_users_extension, workers))
    if not (extensions or any(url.startswith("http") for url in workers)):
        yield
        return
    async with _session_on_a_tab(pipe) as session:
        # Nothing renews the loaders of a running worker. A site's is started again by its next event.
        await pipe.call("ServiceWorker.enable", session=session)
        await pipe.call("ServiceWorker.stopAllWorkers", session=session)
        yield
        for url in extensions:
            scope = "/".join(url.split("/")[:3]) + "/"
            pipe.notify("ServiceWorker.startWorker", {"scopeURL": scope}, session=session)


async def _renew_loaders(pipe: Pipe, target: str) -> None:
    """A document gets new loaders when its own interception changes, and those obey the browser's too."""
    with contextlib.suppress(Refused):  # it has gone
        async with attached(pipe, target, CALL_TIMEOUT_S) as session:
            await pipe.call("Fetch.enable", {"patterns": []}, session=session)
            pipe.notify("Fetch.disable", session=session)


@contextlib.asynccontextmanager
async def _session_on_a_tab(pipe: Pipe) -> AsyncIterator[str]:
    """The browser's own session cannot reach service workers, and an extension may be up before any tab."""
    target = await pipe.call(
        "Target.createTarget", {"url": "about:blank", "hidden": True, "background": True}
    )
    try:
        async with attached(pipe, target["targetId"], CALL_TIMEOUT_S) as session:
            yield session
    finally:
        await pipe.call("Target.closeTarget", target)
