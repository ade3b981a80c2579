"""Opens pages in a leased browser and does nothing, so that the trail shows what they send by themselves."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence

from profilelease.cdp.client import CdpError
from profilelease.cdp.connection import Connection, open_socket
from profilelease.cdp.frames import Fields, decode
from profilelease.core.writes.requests import redact
from profilelease.protocol.errors import BrowserUnavailable, InvalidInput
from profilelease.protocol.names import printable

DEFAULT_SECONDS = 70  # longer than the minute of a slow heartbeat
MAX_SECONDS = 600
MAX_PAGES = 10
LEAVE_TIMEOUT_S = 5
LAST_WORDS_S = 1.0  # what a page sends as it is left reaches the browser's network a moment later
LOOK_UP_S = 0.25  # to see whether it was interrupted

_WHERE = "[location.href, performance.getEntriesByType('navigation')[0]?.responseStatus ?? 0]"


def check(urls: Sequence[str], seconds: float) -> None:
    if not 0 < len(urls) <= MAX_PAGES:
        raise InvalidInput(f"Give from 1 to {MAX_PAGES} pages.")
    if not all(url.lower().startswith(("http://", "https://")) for url in urls):
        raise InvalidInput("Give URLs that start with http:// or https://.")
    if not 1 <= seconds <= MAX_SECONDS:
        raise InvalidInput(f"Give from 1 to {MAX_SECONDS} seconds.")


def watch_pages(
    cdp_url: str, urls: Sequence[str], seconds: float, interrupted: Callable[[], bool] = lambda: False
) -> list[str]:
    """Returns a notice for each page that did not load as it was asked to."""

    async def run() -> list[str]:
        async with await open_socket(cdp_url) as socket:
            browser = Connection(socket, socket.send)
            listening = asyncio.create_task(_answer_dialogs(browser))
            watching = asyncio.create_task(_watch(browser, urls, seconds, interrupted))
            await asyncio.wait([listening, watching], return_when=asyncio.FIRST_COMPLETED)
            if listening.done():
                watching.cancel()
                raise BrowserUnavailable("The browser stopped before the pages had been watched. Try again.")
            return watching.result()

    return asyncio.run(run())


async def _watch(
    browser: Connection, urls: Sequence[str], seconds: float, interrupted: Callable[[], bool]
) -> list[str]:
    async def reply(method: str, params: Fields, page: str, timeout_s: float | None) -> Fields | None:
        with contextlib.suppress(CdpError):
            return dict(decode(await browser.reply_to(method, params, page, timeout_s)))
        return None

    async def ask_all(method: str, **params: object) -> list[Fields | None]:
        return await asyncio.gather(*(reply(method, params, page, LEAVE_TIMEOUT_S) for page in pages))

    await browser.call("Browser.setDownloadBehavior", {"behavior": "deny"})
    pages = [await _open_window(browser) for _ in urls]
    loads = [
        asyncio.create_task(reply("Page.navigate", {"url": url}, page, None))
        for url, page in zip(urls, pages, strict=True)
    ]
    end_s = time.monotonic() + seconds
    while not interrupted() and (left_s := end_s - time.monotonic()) > 0:
        await asyncio.sleep(min(left_s, LOOK_UP_S))
    places = await ask_all("Runtime.evaluate", expression=_WHERE, returnByValue=True)
    notices = [
        _notice(url, load.result() if load.done() else None, place)
        for url, load, place in zip(urls, loads, places, strict=True)
    ]
    await ask_all("Page.navigate", url="about:blank")
    await asyncio.sleep(LAST_WORDS_S)
    return [printable(notice) for notice in notices if notice]


async def _open_window(browser: Connection) -> str:
    """A hidden tab has its timers slowed, and many pages go quiet in one. Returns its session."""
    window = {"url": "about:blank", "newWindow": True, "width": 1280, "height": 800}
    target = await browser.call("Target.createTarget", window)
    session: str = (await browser.call("Target.attachToTarget", {**target, "flatten": True}))["sessionId"]
    await browser.call("Page.enable", session=session)
    await browser.call("Emulation.setFocusEmulationEnabled", {"enabled": True}, session=session)
    return session


async def _answer_dialogs(browser: Connection) -> None:
    """Until the browser has gone."""
    async for message in browser.messages():
        if message.get("method") == "Page.javascriptDialogOpening":
            answer = {"accept": message["params"]["type"] == "beforeunload"}  # agree to nothing but leaving
            await browser.post("Page.handleJavaScriptDialog", answer, message["sessionId"])


def _notice(url: str, load: Fields | None, place: Fields | None) -> str | None:
    asked = redact(url)
    if load is None:
        return f"{asked} did not load: the site did not answer in that time."
    failure = load.get("error", {}).get("message") or load.get("result", {}).get("errorText")
    match (place or {}).get("result", {}).get("result", {}).get("value"):
        case [str(), int(status)] if status >= 400:
            return f"{asked} did not load: the site answered {status}."
        case [str(landed), _] if not failure and _page_of(landed) != _page_of(url):
            return f"{asked} led to {redact(landed)}. If that is a login page, log in and learn again."
    return f"{asked} did not load: {failure}." if failure else None


def _page_of(url: str) -> str:
    return redact(url).partition("?")[0].rstrip("/").lower()
