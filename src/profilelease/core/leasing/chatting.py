"""The commits of a lease that an agent's chat holds."""

from collections.abc import Collection

from msgspec.structs import replace

from profilelease.core.change import Change
from profilelease.core.leasing import progress
from profilelease.core.leasing.leases import fenced
from profilelease.core.records import Task
from profilelease.core.writes import chats, ledger
from profilelease.core.writes.chats import Chat, Sent
from profilelease.protocol.errors import InvalidInput


def _task_without_id(change: Change) -> Task:
    """One with an id would be delivered again after a crash, and repeat what its agent was told of."""
    if (task := progress.open_task(change)).named:
        raise InvalidInput("A chat's lease has no task id. Take one without, or mark the task's steps.")
    return task


@fenced
def begin(change: Change, chat: Chat) -> None:
    _task_without_id(change)
    change.set_lease(chat=chat)
    change.note("chat_began", chat=chat.id)


@fenced
def sent(change: Change, write: Sent) -> None:
    change.set(sent_by_chats=chats.remember(change.profile.sent_by_chats, replace(write, at=change.now)))


@fenced
def reported(change: Change, write_ids: Collection[str]) -> None:
    """The agent has been told what became of those writes, and no other run of its work will come."""
    book = ledger.reported(_task_without_id(change).ledger, write_ids)
    if excused := progress.give_word(change, book):
        change.note("reported", **excused)
