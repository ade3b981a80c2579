"""The webhook's outbox. A row enters in the commit that opens a review, finds a logout or asks a person.

It ends with that. The id of a row that asks is like `approval:ID` or `question:ID`.
"""

import os

from profilelease.store import tallies
from profilelease.store.rows import LOGIN_NOTICE
from profilelease.store.store import Store

_DELETE = "DELETE FROM outbox WHERE incident = ?"
_QUIET_UNTIL = "webhook_quiet_until"


def next_due(store: Store) -> tuple[str, int] | None:
    """A row's id, and the attempts made so far."""
    sql = "SELECT incident, attempts FROM outbox WHERE due_at <= ? ORDER BY due_at LIMIT 1"
    due = store.database.query(sql, (now := store.now(),))
    return due[0] if due and now >= float(store.fact(_QUIET_UNTIL) or 0) else None


def keep_quiet(store: Store, for_s: float) -> None:
    """No sender sends any message meanwhile, since all go to one receiver."""
    store.replace_fact(_QUIET_UNTIL, store.fact(_QUIET_UNTIL), str(store.now() + for_s))


def logged_out_profile(row_id: str) -> str | None:
    """The profile whose logout the row announces. None if it announces something else."""
    return row_id.split(":", 2)[2] if row_id.startswith(LOGIN_NOTICE) else None


def reserve(store: Store, row_id: str, attempts: int, hold_s: float) -> bool:
    """Take the next attempt, unless another sender has. If we die, it is due again after `hold_s`."""
    sender = os.urandom(8).hex()
    sql = "UPDATE outbox SET attempts = attempts + 1, sender = ?, due_at = ? WHERE incident = ? AND attempts = ?"
    store.database.commit([(sql, (sender, store.now() + hold_s, row_id, attempts))])
    sql = "SELECT 1 FROM outbox WHERE incident = ? AND sender = ?"
    return bool(store.database.query(sql, (row_id, sender)))


def give_back(store: Store, row_id: str, attempts: int) -> None:
    """Undo `reserve`."""
    sql = "UPDATE outbox SET attempts = ?, due_at = ? WHERE incident = ?"
    store.database.commit([(sql, (attempts, store.now(), row_id)), tallies.one_more("webhook", "failed")])


def delivered(store: Store, row_id: str) -> None:
    store.database.commit([(_DELETE, (row_id,)), tallies.one_more("webhook", "delivered")])


def drop(store: Store, row_id: str) -> None:
    store.database.commit([(_DELETE, (row_id,))])


def failed(store: Store, row_id: str, again_in_s: float | None) -> None:
    """With None, there is no further attempt."""
    due_at, result = (None, "abandoned") if again_in_s is None else (store.now() + again_in_s, "failed")
    later = ("UPDATE outbox SET due_at = ? WHERE incident = ?", (due_at, row_id))
    store.database.commit([later, tallies.one_more("webhook", result)])
