"""What a guard keeps for an agent's chat: what it has sent before, and what it has yet to be told."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from profilelease.core.leasing import chatting
from profilelease.core.writes import chats, outcomes
from profilelease.core.writes.chats import Sent
from profilelease.core.writes.duplicates import Attempt, Moment
from profilelease.core.writes.ledger import Write, WriteOutcome
from profilelease.guard.lifetime import Lifetime
from profilelease.guard.store_writer import StoreWriter
from profilelease.protocol.results import ReportedWrite

MAX_UNTOLD = 100  # weighty writes, and as many others. The trail has them all
WEIGHTY_WAIT_S = 3.0
PLAIN_WAIT_S = 0.3  # it may be a long poll


@dataclass
class _Followed:
    write: Write
    is_news: bool = True
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class ChatLog:
    def __init__(
        self, earlier: tuple[Sent, ...], began_at: Moment, store_writer: StoreWriter, lifetime: Lifetime
    ) -> None:
        self.called_at = self.told_at = began_at
        self.is_acting = False  # a call that does more than look is under way
        self.left_out = 0
        self.has_recorded = False  # a write, since the last report
        self._sent = {each.id: each for each in earlier}  # ahead of the store
        self._pages_own: set[str] = set()  # digests of the sensitive writes that pages send by themselves
        self._store_writer, self._lifetime = store_writer, lifetime
        self._followed: dict[str, _Followed] = {}  # by the write's id
        self._unsent: dict[ReportedWrite, None] = {}

    def earlier(self, digest: str) -> list[Sent]:
        """The same writes of this chat that may have taken effect, the latest last."""
        return [each for each in self._sent.values() if each.digest == digest]

    def begin_call(self, now: Moment) -> None:
        self.is_acting, self.called_at = True, now

    def leaves(self, attempt: Attempt) -> None:
        write, submission = attempt.write, attempt.submission
        self.has_recorded |= not write.excuse
        by_script, digest = chats.follows_script(attempt, self.called_at), attempt.digest
        if digest and (chats.is_remembered(attempt) or (by_script and digest not in self._pages_own)):
            self._remember(Sent(write.id, digest))
        elif digest and len(self._pages_own) < chats.MAX_KEPT:
            self._pages_own.add(digest)
        if write.own and (write.weighty or submission.after_input or by_script) and self._has_room(write):
            self._followed[write.id] = _Followed(write)

    def ended(self, write: Write) -> None:
        """It has its outcome, or a later hop has changed that."""
        if sent := self._sent.get(write.id):
            self._remember(Sent(write.id, sent.digest, sent.at, write.outcome, write.status))
        never_sent = write.outcome is WriteOutcome.NEVER_SENT and not write.unprompted
        if (
            write.id not in self._followed
            and write.own
            and (write.weighty or never_sent)
            and self._has_room(write)
        ):
            self._followed[write.id] = _Followed(write)
        if followed := self._followed.get(write.id):
            followed.write, followed.is_news = write, True
            followed.ended.set()

    def not_sent(self, write: Write, outcome: str, message: str) -> None:
        """It was refused or denied. A third party's tag is no news."""
        told = ReportedWrite(outcome, write.label, message.removeprefix(write.label).strip(), write.weighty)
        is_work = write.weighty or not (write.is_tag or write.unprompted)
        if is_work and told not in self._unsent and self._has_room(write):
            self._unsent[told] = None

    @property
    def awaits_answer(self) -> bool:
        return any(each.write.weighty and not each.ended.is_set() for each in self._followed.values())

    async def wait_for_answers(self) -> None:
        """Briefly, and once for each write."""

        async def wait(followed: _Followed) -> None:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WEIGHTY_WAIT_S if followed.write.weighty else PLAIN_WAIT_S):
                    await followed.ended.wait()

        open_ones = [each for each in self._followed.values() if each.is_news and not each.ended.is_set()]
        await asyncio.gather(*map(wait, open_ones))

    def take(self, now: Moment) -> tuple[list[ReportedWrite], set[str]]:
        """What is news, and the ids of those in it that have their outcome."""
        news = [each.write for each in self._followed.values() if each.is_news]
        told = [*map(_reported, news), *self._unsent]
        self._followed = {
            write_id: _Followed(each.write, False, each.ended)
            for write_id, each in self._followed.items()
            if not each.ended.is_set()
        }
        self._unsent, self.told_at, self.left_out, self.has_recorded = {}, now, 0, False
        self.is_acting = False
        return told, {write.id for write in news if write.outcome}

    def _has_room(self, write: Write) -> bool:
        untold = [each.write.weighty for each in self._followed.values()] + [
            each.weighty for each in self._unsent
        ]
        full = untold.count(write.weighty) >= MAX_UNTOLD
        self.left_out += full
        return not full

    def _remember(self, sent: Sent) -> None:
        self._sent = {each.id: each for each in chats.remember(list(self._sent.values()), sent)}
        self._lifetime.spawn(self._store_writer.commit_with_others(chatting.sent, sent))


def _reported(write: Write) -> ReportedWrite:
    if write.outcome is None:
        return ReportedWrite(
            WriteOutcome.UNKNOWN, write.label, "was sent, and has no answer yet.", write.weighty
        )
    words = outcomes.in_words(write.outcome, write.status)
    return ReportedWrite(write.outcome, write.label, f"{words}.", write.weighty)
