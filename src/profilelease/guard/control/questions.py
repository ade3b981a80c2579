"""`ask`: the worker waits for a person, who types a reply or takes the task's tab."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from profilelease.core.leasing import asking
from profilelease.core.questions import MAX_QUESTIONS, Question, QuestionStatus
from profilelease.core.recovery import incidents
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.browser.process import BrowserProcess
from profilelease.guard.context import Guard
from profilelease.guard.lifetime import spawn
from profilelease.guard.relay.clients import Relay, RelayClient
from profilelease.guard.relay.policies import PersonPolicy
from profilelease.guard.task_state import Caller
from profilelease.guard.writes.held_writes import LOOK_EVERY_S
from profilelease.protocol import calls
from profilelease.protocol.errors import Busy, InvalidInput, NoAnswer, StoreUnavailable
from profilelease.protocol.options import TakeTab
from profilelease.protocol.results import Answer, SentWrite
from profilelease.services.context import new_id
from profilelease.store import queries

STOPPED = "its worker stopped waiting"
AT_THE_WINDOW = "whoever was at the window"


class Questions:
    """A lease has one at a time."""

    def __init__(self, guard: Guard, browser: Browser, relay: Relay) -> None:
        self._guard, self._holder, self._commit = guard, guard.holder, guard.store_writer.commit
        self._browser, self._relay = browser, relay
        self._stop: asyncio.Event | None = None  # while one is being asked
        self._offer: tuple[str, BrowserProcess] | None = None  # its id, while its tab can be had
        self._driver: RelayClient | None = None
        self._taking = asyncio.Lock()

    async def ask(self, call: calls.Ask, caller: Caller) -> Answer:
        task, running = self._guard.task, None if call.reply else self._browser.running
        self._check(call)
        question = Question(id=new_id(), message=call.message, reply=call.reply)
        task.questions, task.persons_writes, self._stop = task.questions + 1, {}, asyncio.Event()
        try:
            with task.runtime_paused():
                self._offer = (question.id, running) if running else None
                try:
                    if running and self._browser.recorder.activity.has_window:
                        self._hand_off(AT_THE_WINDOW)
                    await self._commit(asking.ask, question, call.within)
                    why = await self._wait(question.id, call.within, caller, self._stop, running)
                finally:
                    self._send_person_away()
                question = await self._close(question.id, why)
                if task.person:
                    await self._finish_hand_off(answered=question.status is QuestionStatus.ANSWERED)
        finally:
            self._take_tab_back()
            self._stop = None
        if question.status is not QuestionStatus.ANSWERED:
            raise NoAnswer(f"The question {question.outcome}.", by=question.by, note=question.note)
        writes = (SentWrite(w.method, w.url, w.operation, w.status) for w in task.persons_writes.values())
        return Answer(str(question.by), await self._take_reply() if call.reply else None, tuple(writes))

    async def stop_asking(self, call: calls.StopAsking) -> None:
        if self._stop:
            self._stop.set()

    async def admit(
        self, wanted: TakeTab, send: Callable[[bytes], None], hang_up: Callable[[], None]
    ) -> RelayClient:
        """The one driver. A person who comes again takes their own place, since a phone loses its connection."""
        task = self._guard.task
        async with self._taking:
            if self._driver in self._relay.clients and task.person != wanted.by:
                raise Busy(f"{task.person} has the tab. Wait until they have answered, or have left it.")
            self._offered(wanted.question)
            if task.person != wanted.by:
                await self._commit(asking.take_tab, wanted.question, wanted.by)
            running = self._offered(wanted.question)
            if self._driver:
                self._driver.leave()
            self._open_gate_for(wanted)
            self._hand_off(wanted.by)
            self._driver = await self._relay.admit(running, send, hang_up, attached=False, kind=PersonPolicy)
            if not (self._offer and self._offer[0] == wanted.question):  # it ended during that wait
                self._driver.leave()
                raise asking.tab_is_gone()
            return self._driver

    def _check(self, call: calls.Ask) -> None:
        if self._stop:
            raise Busy("Another question of this lease is waiting. Ask one at a time.")
        if self._guard.task.questions >= MAX_QUESTIONS:
            raise InvalidInput(
                f"A task may ask {MAX_QUESTIONS} questions in one attempt. Let it fail instead."
            )
        if not (call.reply or self._browser.is_open):
            raise InvalidInput(
                "There is no tab to hand to a person, since the guard runs no browser just now. Open the page "
                "first, or ask for a reply."
            )

    async def _wait(
        self,
        question_id: str,
        within_s: float,
        caller: Caller,
        stop: asyncio.Event,
        tab: BrowserProcess | None,
    ) -> str | None:
        """Returns why to withdraw it. No wait for the store may keep a person in the tab."""

        async def follow() -> None:
            while caller():
                await asyncio.sleep(LOOK_EVERY_S)
                with contextlib.suppress(StoreUnavailable):  # if it stays away, the lease ends
                    if not (await self._read(question_id)).waits:
                        return

        ends: dict[asyncio.Future[Any], str] = {
            spawn(follow()): STOPPED,  # or it has its answer, which then stands
            spawn(stop.wait()): STOPPED,
            spawn(self._guard.lifetime.ending()): "its lease ended",
        }
        if tab:
            for closing in (tab.cut_off.wait(), asyncio.wait([tab.exited])):
                ends[spawn(closing)] = "its browser was closed"
        done, _ = await asyncio.wait(ends, timeout=within_s, return_when=asyncio.FIRST_COMPLETED)
        for each in ends:
            each.cancel()
        return next((why for each, why in ends.items() if each in done), None)

    async def _close(self, question_id: str, why: str | None) -> Question:
        if not self._guard.lifetime.is_working:  # the commit that ends the lease withdraws it
            raise incidents.lease_lost(self._holder.name, None, None)
        if why:
            await self._commit(asking.withdraw, question_id, why)
        else:
            await self._commit(asking.expire, question_id)
        return await self._read(question_id)

    async def _read(self, question_id: str) -> Question:
        return (await asyncio.to_thread(queries.asked, self._holder.fleet.store, Question, [question_id]))[0]

    async def _take_reply(self) -> str:
        lease = (await asyncio.to_thread(self._holder.fleet.store.read, self._holder.name)).profile.lease
        await self._commit(asking.forget_reply)  # which raises if the lease has ended, and its reply with it
        sealed = lease.sealed_reply if lease else None
        assert sealed
        self._guard.typed.note_reply(reply := self._holder.fleet.key.open(sealed).decode())
        return reply

    # The hand-off lasts from the first person's arrival to the question's end, whoever comes and goes meanwhile.
    # Nothing tells of an arrival at the browser's own window, so with one it begins at once.

    def _offered(self, question_id: str) -> BrowserProcess:
        if not (self._offer and self._offer[0] == question_id):
            raise asking.tab_is_gone()
        return self._offer[1]

    def _hand_off(self, person: str) -> None:
        self._guard.task.person = person
        self._guard.forget_unwatched()  # what was excused as repeatable no longer is
        self._relay.hand_off(self._guard.typed)

    def _open_gate_for(self, wanted: TakeTab) -> None:
        guard, terms = self._guard, self._holder.lease.terms
        guard.task.tab_is_taken = True
        guard.gate.terms = replace(
            terms,
            outsider=terms.outsider or wanted.outsider,
            public_only=terms.public_only or wanted.public_only,
        )

    def _send_person_away(self) -> None:
        self._offer = None
        if self._driver:
            self._driver.leave()

    async def _finish_hand_off(self, *, answered: bool) -> None:
        """What the person has set in motion is theirs, and the worker must know of it before it goes on."""
        browser = self._browser
        await asyncio.sleep(browser.recorder.activity.input_may_act_s)
        if not answered:
            browser.recorder.held_writes.withdraw_all("the question had no answer", only_work=True)
        await browser.wait_for_work()
        await browser.save_login()
        if browser.running:
            await browser.running.pages.clear_consoles()

    def _take_tab_back(self) -> None:
        guard = self._guard
        if guard.task.person:
            guard.task.person, guard.task.tab_is_taken = None, False
            guard.gate.terms = self._holder.lease.terms
            running = self._browser.running
            self._browser.recorder.off_list.hold_again(running.pipe if running else None)
            self._relay.take_back()
