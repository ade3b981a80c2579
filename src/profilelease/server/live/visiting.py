"""The live browser's WebSocket. The lease lasts as long as its viewer, and then until the site has answered."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.websockets import WebSocket
from websockets.asyncio.client import ClientConnection

from profilelease.cdp.connection import Connection, open_socket
from profilelease.core import hints
from profilelease.core.kinds import MAX_LIVE_BROWSER_S
from profilelease.core.records import LoginStatus
from profilelease.core.writes.requests import redact
from profilelease.protocol.errors import ProfileLeaseError
from profilelease.server import request_checks
from profilelease.server.context import Name, Reviewer, TheFleet, TheVisits
from profilelease.server.live.controls import ControlledScreen
from profilelease.server.live.viewer import TheViewers, Viewer, first_of, running
from profilelease.server.visits import ANSWER_WAIT_S, Visit, Visits
from profilelease.services.context import Fleet

ASK_AGAIN_S = 0.25

_AFTER_CHECK = {
    LoginStatus.OK: "The account is logged in.",
    LoginStatus.LOGGED_OUT: "The account is not logged in.",
    LoginStatus.UNKNOWN: "The site did not show whether the account is logged in.",
}
_UNCHECKED = "What you did in it is saved. If you have logged in, the account can be used again."
# An error may name the server's folders, its proxies and its people.
_FOR_OUTSIDERS = "The browser cannot be used just now. Try again in a minute, or tell whoever sent the link."

router = APIRouter()


class Guest(NamedTuple):
    name: str
    is_admitted: Callable[[], object]  # asked again and again
    end_link: Callable[[], None] | None = None  # for one who has a login link, and no access token

    @property
    def outsider(self) -> bool:
        return self.end_link is not None


@router.websocket("/profiles/{name}/live")
async def live_browser(
    socket: WebSocket, me: Reviewer, name: Name, fleet: TheFleet, visits: TheVisits, viewers: TheViewers
) -> None:
    guest = Guest(me.name, partial(request_checks.identify, fleet, socket))
    key = (name, request_checks.credentials(fleet, socket))
    await viewers.serve(socket, key, partial(host, fleet, visits, name, guest))


async def host(fleet: Fleet, visits: Visits, name: str, guest: Guest, viewer: Viewer) -> None:
    """One visit, from the lease to the last word."""
    try:
        async with visits.begin(name, guest.name, outsider=guest.outsider) as visit:
            profile = (await run_in_threadpool(fleet.store.read, name)).profile
            was_shown = await _show(viewer, visit, guest)
            if was_shown and profile.options.has_check:
                needed = guest.outsider or profile.login.logged_out
                visit.checks_login = needed or await _is_worth_a_check(fleet, name, visit)
            doing = "Checking the login" if visit.checks_login else "Saving the cookies"
            viewer.tell("closing", text=f"{doing} and giving the profile back…")
        # With no check, only the person can say that they have logged in.
        on_trust = was_shown and viewer.is_done and guest.outsider and not profile.options.has_check
        viewer.last_word = await run_in_threadpool(_conclude, visit, guest, on_trust=on_trust)
    except ProfileLeaseError as error:
        if guest.outsider:
            logging.getLogger("profilelease").warning("A login link could not be served. %s", error)
        viewer.last_word = {
            "is": "failed",
            "text": _FOR_OUTSIDERS if guest.outsider else hints.for_console(str(error)),
        }


async def _is_worth_a_check(fleet: Fleet, name: str, visit: Visit) -> bool:
    """Without one, the status of a profile whose browser was used becomes `unknown`."""
    if visit.makes_way or visit.unanswered or visit.loading:
        return False
    lease = (await run_in_threadpool(fleet.store.read, name)).profile.lease
    return bool(lease and lease.reached_network)


def _conclude(visit: Visit, guest: Guest, *, on_trust: bool) -> dict[str, object]:
    """End a link that has done its work. Returns the last word: what has happened, and what to do next."""
    kind, sentences = "ended", [visit.why_over]
    if visit.login:
        kind = "checked"
        sentences.append(_AFTER_CHECK[LoginStatus(visit.login.status)])
    if visit.unanswered:
        kind = "failed"
        sentences.append(
            f"The site had not answered {visit.unanswered[0]}. See whether it took effect before you send it again."
        )
    elif visit.loading:
        sentences.append(f"{visit.loading[0]} was still loading, so a login that it brings was not saved.")
    elif on_trust:
        sentences.append(_UNCHECKED)

    status = visit.login.status if visit.login else None
    final = status == LoginStatus.OK or (on_trust and not (visit.unanswered or visit.loading))
    if final and guest.end_link:
        guest.end_link()
        sentences.append("This link has ended, and you can close the page.")
    elif guest.outsider and not guest.is_admitted():
        final = True
        sentences.append("Ask for a new link.")
    elif status == LoginStatus.LOGGED_OUT:
        sentences.append("Open the browser again to log in.")
    return {"is": kind, "text": " ".join(sentences), "final": final}


async def _show(viewer: Viewer, visit: Visit, guest: Guest) -> bool:
    """Returns whether the person stayed until the browser had started."""
    browser = await first_of(viewer.leaving.wait(), visit.over.wait(), open_socket(visit.cdp_url))
    if not isinstance(browser, ClientConnection):
        visit.stop("The browser is closed.")
        return False
    screen = ControlledScreen(Connection(browser, browser.send), viewer)
    async with browser, running(*screen.duties()) as duties:
        await first_of(
            asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED),
            _take_gestures(screen, visit),
            _keep_checking(viewer, guest, visit),
            visit.over.wait(),
        )
        visit.stop("The browser has ended by itself." if duties[0].done() else "The browser is closed.")
        screen.go_dark()
        viewer.leave()  # a page that opens now gets a new browser
        viewer.tell("closing", text="Closing the browser…")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(ANSWER_WAIT_S):
                await first_of(_wait_for_answers(viewer, screen, visit), asyncio.wait(duties[:1]))
    return True


async def _take_gestures(screen: ControlledScreen, visit: Visit) -> None:
    if why := await screen.take_gestures():
        visit.stop(why)


async def _keep_checking(viewer: Viewer, guest: Guest, visit: Visit) -> None:
    if await viewer.admitted(guest.is_admitted, MAX_LIVE_BROWSER_S):
        visit.stop(f"The browser was closed after {MAX_LIVE_BROWSER_S // 3600} hours.")
    else:
        why = "The link has ended" if guest.outsider else "You are signed out"
        visit.stop(f"{why}, so the browser was closed.")


async def _wait_for_answers(viewer: Viewer, screen: ControlledScreen, visit: Visit) -> None:
    """To cut a form off would leave its effect unknown, and any answer may bring the login's next cookie."""
    while True:
        was_loading, writes_open = visit.loading, await visit.look_for_unanswered()
        visit.loading = [redact(url) for url in screen.loading] + visit.reads
        if viewer.hurried.is_set() or not (writes_open or was_loading or visit.loading):
            return
        for awaited in (visit.unanswered or visit.loading)[:1]:
            viewer.tell("closing", text=f"Waiting for the site to answer {awaited}…", waits=True)
        await asyncio.sleep(ASK_AGAIN_S)
