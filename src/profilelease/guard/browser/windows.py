"""Noticing that a person has closed the browser, and whether it is safe to close it for them."""

import contextlib

from profilelease.guard.browser.process import BrowserProcess
from profilelease.guard.cdp_pipe import CdpError

LOOK_EVERY_S = 1.0
EMPTY_LOOKS = 3  # in a row: a browser that is quitting by itself is left to do so


async def all_closed(running: BrowserProcess) -> None:
    """Return when it has exited, or stays without a window. On macOS it does not quit with its last one."""
    empty_looks = 0
    while empty_looks < EMPTY_LOOKS and not await running.ended_within(LOOK_EVERY_S):
        with contextlib.suppress(CdpError):
            targets = (await running.pipe.call("Target.getTargets"))["targetInfos"]
            pages = {each["targetId"] for each in targets if each["type"] == "page"}
            empty_looks = 0 if pages.difference(running.scratch.targets) else empty_looks + 1


async def is_loading(running: BrowserProcess | None) -> bool:
    with contextlib.suppress(CdpError):
        return bool(running and await running.pages.any_loading())
    return False
