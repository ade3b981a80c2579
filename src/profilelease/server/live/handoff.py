"""A person in the tab that a task has offered. The guard sees to the rest: see guard/control/questions.py."""

import asyncio
from functools import partial

from fastapi import APIRouter
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.websockets import WebSocket

from profilelease.cdp.connection import Connection
from profilelease.core.leasing import asking
from profilelease.core.questions import Question
from profilelease.protocol.calls import MAX_ANSWER_WITHIN_S, USED_TAB
from profilelease.protocol.errors import Busy, ProfileLeaseError
from profilelease.protocol.options import TakeTab
from profilelease.server import rendering, request_checks
from profilelease.server.context import Reviewer, TheFleet
from profilelease.server.live.controls import ControlledScreen
from profilelease.server.live.screen import Tab
from profilelease.server.live.viewer import TheViewers, Viewer, first_of, running
from profilelease.server.live.visiting import Guest
from profilelease.server.live.watching import GUARD_TIMEOUT_S, reach_guard
from profilelease.services import questions
from profilelease.services.context import Fleet

_LAST_WORDS = {
    "answered": "The question is answered, and the task has its tab back. You can close this page.",
    "declined": "The question was declined, so the task has its tab back.",
    "expired": "The time is up, so the task has its tab back.",
    "withdrawn": "The task no longer waits for an answer.",
}
_LINK_ENDED = "This link has ended. Ask for a new link."
# An error may name the server's folders, its hosts and its people.
_FOR_OUTSIDERS = "The tab cannot be had just now. Someone else may have it. Try again in a minute."

router = APIRouter(prefix="/questions/{question}", include_in_schema=False)


class TasksScreen(ControlledScreen):
    """It begins at the tab that the worker was in."""

    def __init__(self, cdp: Connection, viewer: Viewer) -> None:
        super().__init__(cdp, viewer)
        self._first = ""

    async def _begin(self) -> None:
        self._first = (await self._call(USED_TAB)).get("targetId", "")
        await super()._begin()
        self._first = ""

    def _update(self, tab: Tab, url: str, *, is_new: bool) -> bool:
        return is_new and self._first in ("", tab.id)


@router.get("/live.js")
def script() -> Response:
    return rendering.script("live.js")


@router.websocket("/live")
async def take_tab(
    socket: WebSocket, me: Reviewer, fleet: TheFleet, viewers: TheViewers, question: str
) -> None:
    guest = Guest(me.name, partial(request_checks.identify, fleet, socket))
    key = (question, request_checks.credentials(fleet, socket))
    await viewers.serve(socket, key, partial(host, fleet, TakeTab(question, me.name), guest))


async def host(fleet: Fleet, wanted: TakeTab, guest: Guest, viewer: Viewer) -> None:
    """One person's turn, up to the last word."""
    kind, question = "ended", None
    try:
        try:
            why = await _show(fleet, wanted, guest, viewer)
        finally:
            question = await run_in_threadpool(questions.find, fleet, wanted.question)
    except ProfileLeaseError as error:
        kind, why = "failed", _FOR_OUTSIDERS if guest.outsider else str(error)
    if question and not question.waits:
        viewer.last_word = {"is": "ended", "text": _LAST_WORDS[question.status], "final": True}
    else:
        viewer.last_word = {"is": kind, "text": why, "final": why == _LINK_ENDED}


async def _show(fleet: Fleet, wanted: TakeTab, guest: Guest, viewer: Viewer) -> str:
    """Returns why the turn is over, should the question still wait."""
    question = await run_in_threadpool(questions.find, fleet, wanted.question)
    lease = (await run_in_threadpool(fleet.store.read, question.profile)).profile.lease
    if lease is None or question.reply or not question.waits:
        raise asking.tab_is_gone()
    if question.host != fleet.host:
        raise Busy(f"The tab is on another host: {question.owner} has it. Open this page on a server there.")
    try:
        async with reach_guard(fleet, lease, wanted) as cdp:
            assert cdp
            screen = TasksScreen(cdp, viewer)
            async with running(*screen.duties()) as duties:
                gone = asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
                why = await first_of(screen.take_gestures(), _while_admitted(viewer, guest), gone)
                screen.go_dark()
                if viewer.is_done and why == "":
                    why = await _answer(fleet, question, guest)
                    # The last click may be on its way still, and would go with its session.
                    await asyncio.wait(duties[:1], timeout=0 if why else GUARD_TIMEOUT_S)
                if isinstance(why, str):
                    return why or "You have left the tab. The question still waits."
    except OSError:
        raise Busy("The lease's guard does not answer. Try again.") from None
    return await _why_cut_off(fleet, question)


async def _while_admitted(viewer: Viewer, guest: Guest) -> str:
    await viewer.admitted(guest.is_admitted, MAX_ANSWER_WITHIN_S)
    return _LINK_ENDED if guest.outsider else "You are signed out."


async def _answer(fleet: Fleet, question: Question, guest: Guest) -> str:
    """Returns why not."""
    if any(view.sent_by for view, _ in await run_in_threadpool(questions.held_writes, fleet, question)):
        return "Something that this tab wants to send still waits. Approve or deny it, and then press Done again."
    await run_in_threadpool(questions.answer, fleet, question.id, by=guest.name)
    return ""


async def _why_cut_off(fleet: Fleet, question: Question) -> str:
    """The guard takes the tab back first, and records why afterwards."""
    for _ in range(2 * GUARD_TIMEOUT_S):
        if not (await run_in_threadpool(questions.find, fleet, question.id)).waits:
            break
        await asyncio.sleep(0.5)
    return "The tab was opened in another page, or its task has stopped."
