"""The store: read a profile, let a rule of `core` compute the change, commit it by compare-and-swap."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import ValidationError, json
from msgspec.json import Decoder

from profilelease.core import clock_steps, hints
from profilelease.core.change import Change, Situation
from profilelease.core.kinds import LeaseKind, Purpose
from profilelease.core.records import Incident, Profile, Task, WallClock
from profilelease.host import process
from profilelease.host.clock import uptime_s, wall_and_uptime_s
from profilelease.protocol.errors import StoreUnavailable, UnknownProfile
from profilelease.store import rows, task_rows
from profilelease.store.database import Conflict, Database, upgrade

MAX_CONFLICTS = 200  # each means that another writer made progress
RETRY_PAUSE_S = 0.1
FIND_OUT_S = 5.0  # the least time spent finding out whether an unanswered commit went through

T = TypeVar("T")
_decode_profile = Decoder(Profile).decode
decode_task_row = Decoder(Task).decode  # without what lies beside the row
decode_incident = Decoder(Incident).decode

# Subqueries, because PostgreSQL plans them faster than joins, and plans each message anew.
_SITUATION = """
    SELECT body, (SELECT body FROM tasks WHERE id = profiles.task),
        (SELECT body FROM incidents WHERE id = profiles.incident), now_s(), {}
    FROM profiles WHERE name = ?
"""
_WITHOUT_CHECKPOINT = _SITUATION.format("NULL")
_WITH_CHECKPOINT = _SITUATION.format("(SELECT data FROM checkpoints WHERE task = profiles.task)")

# An earlier release stored the purpose alone. Where two kinds share one, this kind's policy is what it meant.
_KIND_OF_PURPOSE = {
    Purpose.TASK: LeaseKind.TASK,
    Purpose.VISIT: LeaseKind.WINDOW,
    Purpose.LOGIN: LeaseKind.LOGIN_COMMAND,
    Purpose.LEARNING: LeaseKind.LEARN,
    Purpose.MAINTENANCE: LeaseKind.MAINTENANCE,
}


def decode_profile(body: str) -> Profile:
    try:
        return _decode_profile(body)
    except ValidationError:
        stored = json.decode(body)
        if (lease := stored.get("lease")) and lease.get("purpose") in _KIND_OF_PURPOSE:
            lease.setdefault("kind", _KIND_OF_PURPOSE[lease["purpose"]])
        return _decode_profile(json.encode(stored))


class Store:
    def __init__(self, database: Database, clock: Callable[[], float] | None = None) -> None:
        """`clock` replaces the database's own, for simulation."""
        self.database = database
        self._clock = clock
        self._last_checkpoint = ("", "")  # the digest and the data that were read last
        self._last_steps: tuple[str, dict[str, bool]] = ("", {})  # likewise
        upgrade(database)

    def close(self) -> None:
        self.database.close()

    def column(self, sql: str, *values: Any) -> list[Any]:
        return [row[0] for row in self.database.query(sql, values)]

    def value(self, sql: str, *values: Any) -> Any | None:
        """The first of the first row. None if there is no row."""
        return next(iter(self.column(sql, *values)), None)

    def now(self) -> float:
        return self._clock() if self._clock else float(self.column("SELECT now_s()")[0])

    def host_time(self) -> tuple[float, WallClock] | None:
        """The time and how its clock is set, if the store goes by this host's."""
        if self._clock or self.database.shared:
            return None
        now, up_s = wall_and_uptime_s()
        return now, WallClock(process.uptime_id(), round(now - up_s, 2))

    def read(self, name: str, *, or_blank: bool = False) -> Situation:
        """With `or_blank`, a name that is not registered reads as a removed profile."""
        s = self._read(name, _WITHOUT_CHECKPOINT)
        if s.profile.removed and not or_blank:
            raise UnknownProfile(
                f"There is no profile '{name}'. See `profilelease list`, or add it: {hints.command('add', name)}",
                profile=name,
            )
        return s

    def _read(self, name: str, sql: str) -> Situation:
        if not (found := self.database.query(sql, (name,))):
            return Situation(Profile(name=name, removed=True), None, None, self.now())
        profile, task_body, incident, now, data = found[0]
        task = decode_task_row(task_body) if task_body else None
        if task and not (task := self._with_all_steps(task)):
            return self._read(name, sql)
        if task and task.checkpoint and task.checkpoint.digest and sql is _WITHOUT_CHECKPOINT:
            digest, data = self._last_checkpoint
            if digest != task.checkpoint.digest:  # all again, since the task may have moved on
                return self._read(name, _WITH_CHECKPOINT)
        return self.situation(profile, task and self._whole_task(task, data), incident, now)

    def situation(self, profile_body: str, task: Task | None, incident: str | None, now: float) -> Situation:
        """From a profile's row and its incident's, which were read at `now`."""
        profile = decode_profile(profile_body)
        if host_time := self.host_time():
            now, profile = host_time[0], clock_steps.follow(profile, host_time[1])
        return Situation(
            profile,
            task,
            decode_incident(incident) if incident else None,
            self._clock() if self._clock else now,
        )

    def update(self, name: str, rule: Callable[[Situation], Change], *, patience_s: float = 0) -> Change:
        """Apply `rule` once, retrying through an outage of up to `patience_s`.

        After `StoreUnavailable` the change may or may not be in the store.
        """
        deadline_s = uptime_s() + patience_s
        for _ in range(MAX_CONFLICTS):
            change = _patiently(lambda: rule(self.read(name)), deadline_s)
            if change.empty or self._commit_once([change], deadline_s):
                if change.refusal:
                    raise change.refusal
                return change
        raise StoreUnavailable(
            f"Profile '{name}' is changing too fast to be written. Try again.", profile=name
        )

    def commit(self, changes: Sequence[Change]) -> bool:
        """All or none. False if a profile has changed since it was read, or a unique value is taken."""
        return self._commit_once(changes, 0)

    def _commit_once(self, changes: Sequence[Change], deadline_s: float) -> bool:
        stamp = int.from_bytes(os.urandom(7))
        statements = [statement for change in changes for statement in rows.statements(change, stamp)]
        try:
            self.database.commit(statements)
        except Conflict:
            return False
        except StoreUnavailable:
            first = changes[0]
            if not first.events and uptime_s() >= deadline_s:
                raise  # a change without events can be made twice, so its caller need not know
        else:
            return True

        def again() -> bool:
            # Only reading could miss a commit that is still on its way. Sent again, at most one lands.
            try:
                self.database.commit(statements)
            except Conflict:
                sql = "SELECT 1 FROM events WHERE profile = ? AND version = ? AND stamp = ?"
                return bool(self.value(sql, first.profile.name, first.before.profile.version + 1, stamp))
            return True

        return _patiently(again, max(deadline_s, uptime_s() + FIND_OUT_S * self.database.shared))

    def task(self, task_id: str) -> Task | None:
        sql = "SELECT body, (SELECT data FROM checkpoints WHERE task = id) FROM tasks WHERE id = ?"
        if not (found := self.database.query(sql, (task_id,))):
            return None
        task = self._with_all_steps(decode_task_row(found[0][0]))
        return self._whole_task(task, found[0][1]) if task else self.task(task_id)

    def listed_task(self, body: str) -> Task:
        """From its row, to be shown. It may lack its checkpoint's data."""
        task = decode_task_row(body)
        return self._with_all_steps(task) or self.task(task.id) or task

    def _with_all_steps(self, task: Task) -> Task | None:
        """None if it has moved on since its row was read."""
        if task.earlier_steps is None:
            return task
        digest, steps = self._last_steps
        if digest != task.earlier_steps.digest:
            sql = "SELECT body, (SELECT data FROM earlier_steps WHERE task = id) FROM tasks WHERE id = ?"
            found = self.database.query(sql, (task.id,))
            if not found or decode_task_row(found[0][0]).earlier_steps != task.earlier_steps:
                return None
            steps = task_rows.decode_steps(found[0][1])
            self._last_steps = (task.earlier_steps.digest, steps)
        return task_rows.with_earlier_steps(task, steps)

    def _whole_task(self, task: Task, data: str | None) -> Task:
        task = task_rows.with_checkpoint_data(task, data)
        if task.checkpoint and task.checkpoint.digest:
            self._last_checkpoint = (task.checkpoint.digest, task.checkpoint.data)
        return task

    def fact(self, name: str) -> str | None:
        return self.value("SELECT value FROM facts WHERE name = ?", name)

    def establish(self, name: str, value: str) -> str:
        """Set a fact about the store unless it is set, and return what it is."""
        if (known := self.fact(name)) is None:
            self.database.commit([("INSERT INTO facts VALUES (?, ?) ON CONFLICT DO NOTHING", (name, value))])
            known = self.fact(name)
        return str(known)

    def replace_fact(self, name: str, old: str | None, new: str) -> str:
        """Unless someone else has changed it from `old`. Returns what it is."""
        if old is not None:
            self.database.commit(
                [("UPDATE facts SET value = ? WHERE name = ? AND value = ?", (new, name, old))]
            )
        return self.establish(name, new)


def _patiently(action: Callable[[], T], deadline_s: float) -> T:
    while True:
        try:
            return action()
        except StoreUnavailable:
            if uptime_s() >= deadline_s:
                raise
        time.sleep(RETRY_PAUSE_S)
