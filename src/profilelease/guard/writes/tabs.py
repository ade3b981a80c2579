"""What the recorder asks of the tab that sent a write, and what it tells it."""

import asyncio
import contextlib
import json

from profilelease.guard.cdp_pipe import CdpError, Pipe, Refused, attached

MAX_TABS = 16
TIMEOUT_S = 10.0
ASK_S = 2.0  # a page whose navigation is held answers nothing


async def navigation_type(pipe: Pipe, frame: str) -> str | None:
    """Of the navigation that is under way. None if `frame` is not a tab's main frame."""
    with contextlib.suppress(Refused):
        async with attached(pipe, frame, TIMEOUT_S) as session:
            with pipe.events_of(session) as events:
                # The browser reports the navigation at once, but only the page, which waits, would reply.
                pipe.notify("Page.enable", session=session)
                await pipe.call("Target.getTargetInfo", session=session, timeout_s=TIMEOUT_S)
            for event in events:
                if event["method"] == "Page.frameStartedNavigating" and event["params"]["frameId"] == frame:
                    return str(event["params"]["navigationType"])
    return None


async def is_being_used(pipe: Pipe, tabs: list[str]) -> bool:
    """Has a person clicked or typed in one of these in the last few seconds? A window's input is no CDP call."""

    async def ask(tab: str) -> bool:
        with contextlib.suppress(CdpError):
            async with attached(pipe, tab, TIMEOUT_S) as session:
                call = {"expression": "navigator.userActivation.isActive"}
                reply = await pipe.call("Runtime.evaluate", call, session=session, timeout_s=ASK_S)
                return reply["result"].get("value") is True
        return False

    return any(await asyncio.gather(*map(ask, tabs[-MAX_TABS:])))


async def log_error(pipe: Pipe, frame: str, text: str) -> None:
    """To the console of the tab with that main frame, or else of every tab. Best effort.

    That is all that an agent with only a browser's tools can read. The site's own scripts cannot.
    """

    async def log_to(tab: str) -> None:
        with contextlib.suppress(CdpError):
            async with attached(pipe, tab, TIMEOUT_S) as session:
                apart = {"frameId": tab, "worldName": "profilelease"}
                world = await pipe.call("Page.createIsolatedWorld", apart, session=session)
                script = f"console.error({json.dumps(f'profilelease: {text}')})"
                call = {"expression": script, "contextId": world["executionContextId"]}
                await pipe.call("Runtime.evaluate", call, session=session)

    with contextlib.suppress(CdpError):
        targets = (await pipe.call("Target.getTargets"))["targetInfos"]
        tabs = [t["targetId"] for t in targets if t["type"] == "page" and t["url"].startswith("http")]
        await asyncio.gather(*map(log_to, [frame] if frame in tabs else tabs[:MAX_TABS]))
