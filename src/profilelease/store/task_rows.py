"""A task's rows. Each mark rewrites its own, so what is large lies beside that: checkpoint data and earlier steps."""

import hashlib
import itertools
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from profilelease.core.change import Change
from profilelease.core.profiles import retention
from profilelease.core.records import EarlierSteps, Task
from profilelease.store.database import Statement

MAX_STEPS_IN_ROW = 100  # with one more, all go beside it

_PUT = "INSERT INTO {} VALUES (?, ?, ?) ON CONFLICT (task) DO UPDATE SET digest = excluded.digest, data = excluded.data"
_INSERT_TASK = "INSERT INTO tasks (id, profile, named, claimed_at, body) VALUES (?, ?, ?, ?, ?)"
DELETE_CHECKPOINT = "DELETE FROM checkpoints WHERE task = ?"
DELETE_EARLIER_STEPS = "DELETE FROM earlier_steps WHERE task = ?"

_encode = msgspec.json.Encoder().encode
decode_steps = msgspec.json.Decoder(dict[str, bool]).decode


def statements(change: Change) -> list[Statement]:
    task, before = change.task, change.before.task
    if ended := change.ended_task:
        return _put(change, ended, before) + (_put(change, task, None, change.claims_task) if task else [])
    if task is None or task is before:
        return []
    if change.drops_task:
        beside = [(DELETE_EARLIER_STEPS, (task.id,))] if task.earlier_steps else []
        return [("DELETE FROM tasks WHERE id = ?", (task.id,)), *beside]
    return _put(change, task, before, change.claims_task)


def _put(change: Change, task: Task, before: Task | None, claims: bool = False) -> list[Statement]:
    row, checkpoint = _split_checkpoint(task, before)
    row, steps = _split_steps(row, before)
    body = _encode(row).decode()
    own: Statement = ("UPDATE tasks SET body = ? WHERE id = ?", (body, task.id))
    if claims:
        own = (_INSERT_TASK, (task.id, task.profile, int(task.named), change.now, body))
    elif task.checkpoint and retention.is_spare(task, len(task.checkpoint.data)):
        own = ("UPDATE tasks SET body = ?, spare_since = ? WHERE id = ?", (body, change.now, task.id))
    return [own, *checkpoint, *steps]


def _split_checkpoint(task: Task, before: Task | None) -> tuple[Task, list[Statement]]:
    """The task as its row holds it, and what has to be written beside that."""
    checkpoint = task.checkpoint
    if checkpoint is None:
        had_one = before is not None and before.checkpoint is not None
        return task, [(DELETE_CHECKPOINT, (task.id,))] if had_one else []
    digest, beside = (
        (checkpoint.digest, []) if checkpoint.digest else _beside("checkpoints", task, checkpoint.data)
    )
    return replace(task, checkpoint=replace(checkpoint, data="", digest=digest)), beside


def _split_steps(task: Task, before: Task | None) -> tuple[Task, list[Statement]]:
    """Likewise."""
    finished = task.ledger.finished
    if before and (earlier := before.earlier_steps) and before.id == task.id:
        count = len(finished) - earlier.count
        if 0 <= count <= MAX_STEPS_IN_ROW and _begin_alike(finished, before.ledger.finished, earlier.count):
            newest_first = list(itertools.islice(reversed(finished.items()), count))
            return _with_steps(task, dict(reversed(newest_first)), earlier), []
    if len(finished) > MAX_STEPS_IN_ROW:
        digest, beside = _beside("earlier_steps", task, _encode(finished).decode())
        return _with_steps(task, {}, EarlierSteps(len(finished), digest)), beside
    if task.earlier_steps:
        return _with_steps(task, finished, None), [(DELETE_EARLIER_STEPS, (task.id,))]
    return task, []


def _begin_alike(one: dict[str, bool], other: dict[str, bool], count: int) -> bool:
    def first(steps: Iterable[object]) -> list[object]:
        found = list(steps)
        del found[count:]
        return found

    return one is other or (first(one) == first(other) and first(one.values()) == first(other.values()))


def _beside(table: str, task: Task, data: str) -> tuple[str, list[Statement]]:
    digest = hashlib.sha256(data.encode()).hexdigest()
    return digest, [(_PUT.format(table), (task.id, digest, data))]


def _with_steps(task: Task, finished: dict[str, bool], earlier: EarlierSteps | None) -> Task:
    return replace(task, ledger=replace(task.ledger, finished=finished), earlier_steps=earlier)


def with_earlier_steps(task: Task, steps: dict[str, bool]) -> Task:
    return _with_steps(task, steps | task.ledger.finished, task.earlier_steps)


def with_checkpoint_data(task: Task, data: str | None) -> Task:
    """A row that format 2 wrote has no digest, and holds its data itself."""
    if task.checkpoint and task.checkpoint.digest:
        assert data is not None, "one statement has read both"
        return replace(task, checkpoint=replace(task.checkpoint, data=data))
    return task
