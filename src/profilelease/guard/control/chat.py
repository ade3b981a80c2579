"""The marks of an agent's chat: its beginning, that of a call, and the report after each call."""

import asyncio

from profilelease.core.leasing import chatting
from profilelease.core.recovery import incidents
from profilelease.core.writes.chats import Chat
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.chat import ChatLog
from profilelease.guard.context import Guard
from profilelease.protocol import calls
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import clip
from profilelease.protocol.results import Report, ReportedWrite

MAX_TABS = 10  # that a report names


class ChatMarks:
    def __init__(self, guard: Guard, browser: Browser) -> None:
        self._guard, self._holder = guard, guard.holder
        self._browser, self._recorder = browser, browser.recorder

    async def begin(self, call: calls.BeginChat) -> None:
        guard = self._guard
        if guard.chat:
            raise InvalidInput("This lease has its chat already. Take a new lease for another.")
        await guard.store_writer.commit(chatting.begin, Chat(call.id, call.idle))
        earlier = self._holder.profile.sent_by_chats
        guard.chat = ChatLog(earlier, self._recorder.moment, guard.store_writer, guard.lifetime)

    async def begin_call(self, call: calls.BeginCall) -> Report:
        self._log.begin_call(self._recorder.moment)
        return self._with_state([], 0, self._log)

    async def report(self, call: calls.GetReport) -> Report:
        log = self._log
        if call.peek:
            return self._with_state([], 0, log)
        await self._let_call_finish(log)
        if not self._guard.lifetime.is_working:  # nobody is left to read it
            raise incidents.lease_lost(self._holder.name, None, None)
        guard, left_out, has_recorded = self._guard, log.left_out, log.has_recorded
        news, ended = log.take(self._recorder.moment)
        # As at a checkpoint: what the pages send until the agent acts again is their own.
        guard.task.checkpoint_at = log.told_at
        guard.task.restart_clock(self._holder.lease)
        guard.forget_unwatched()
        report, task = self._with_state(news, left_out, log), self._holder.task
        if has_recorded or (task and any(not write.accounted for write in task.ledger.writes)):
            await asyncio.sleep(0)  # a write that was just judged is recorded first
            await guard.store_writer.commit(chatting.reported, ended)
        return report

    @property
    def _log(self) -> ChatLog:
        if self._guard.chat is None:
            raise InvalidInput("This lease has no chat. Call beginChat first.")
        return self._guard.chat

    async def _let_call_finish(self, log: ChatLog) -> None:
        """A key press returns before its page has sent anything. A page whose form waits cannot catch up."""
        now = self._recorder.moment
        may_send = now.inputs > log.told_at.inputs or (log.is_acting and now.loads == log.called_at.loads)
        if may_send and not (log.awaits_answer or self._recorder.held_writes.any_is_work):
            await self._browser.catch_up()
        await log.wait_for_answers()

    def _with_state(self, news: list[ReportedWrite], left_out: int, log: ChatLog) -> Report:
        held = [
            ReportedWrite(
                "held", each.write.label, f"waits for a person, as approval {each.id}.", each.write.weighty
            )
            for each in self._recorder.held_writes.work
        ]
        tabs = tuple(map(clip, self._recorder.activity.urls[-MAX_TABS:]))
        return Report((*news, *held), left_out, log.awaits_answer, tabs)
