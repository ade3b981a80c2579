"""Deleting a profile's old rows. None of them is read by a lease or a decision, so this needs no token."""

from collections.abc import Sequence

from profilelease.store import rows
from profilelease.store.store import Store

BATCH = 2000  # rows in one commit, so that no heartbeat waits long behind it


def _version_of_newest(store: Store, name: str, nth: int) -> int:
    sql = "SELECT version FROM events WHERE profile = ? ORDER BY version DESC LIMIT 1 OFFSET ?"
    return store.value(sql, name, nth - 1) or 0


def events(store: Store, name: str, *, before: float, fewest: int, most: int, needed_since: float) -> int:
    """Cut off the trail's old end, but not the attempt that ran at `needed_since`. Returns how many went."""
    cut = _version_of_newest(store, name, fewest)
    sql = "SELECT version FROM events WHERE profile = ? AND at >= ? ORDER BY version LIMIT 1"
    if cut and (recent := store.value(sql, name, before)):
        cut = min(cut, max(recent, _version_of_newest(store, name, most)))
    if cut:
        sql = """SELECT version FROM events WHERE profile = ? AND kind IN ('granted', 'next_task')
                 AND at <= ? ORDER BY version DESC LIMIT 1"""
        cut = min(cut, store.value(sql, name, needed_since) or 0)
    sql = "SELECT version FROM events WHERE profile = ? AND version < ? ORDER BY version LIMIT ?"
    count_sql = "SELECT count(*) FROM events WHERE profile = ? AND version <= ?"
    removed = 0
    while batch := store.database.query(sql, (name, cut, BATCH)):
        last = (name, batch[-1][0])
        removed += store.column(count_sql, *last)[0]
        store.database.commit([("DELETE FROM events WHERE profile = ? AND version <= ?", last)])
    return removed


def unnamed_tasks(store: Store, name: str, *, before: float, most: int, among: int, but: str | None) -> int:
    """Only the newest `among` tasks are looked at: those with an id stay for good, and may be millions."""
    sql = "SELECT id, named, claimed_at FROM tasks WHERE profile = ? ORDER BY claimed_at DESC LIMIT ?"
    old = [
        task_id
        for rank, (task_id, named, claimed_at) in enumerate(store.database.query(sql, (name, among)))
        if not named and task_id != but and (rank >= most or claimed_at < before)
    ]
    statements = (rows.DELETE_CHECKPOINT, "DELETE FROM tasks WHERE id = ? AND named = 0")
    return _delete(store, statements, [(each,) for each in old])


def incident_tokens(store: Store, name: str, *, since: float, most: int) -> set[int]:
    sql = "SELECT token, opened_at FROM incidents WHERE profile = ? ORDER BY token DESC LIMIT ?"
    return {token for token, opened_at in store.database.query(sql, (name, most)) if opened_at >= since}


def screenshots(store: Store, name: str, *, below_token: int, but: set[int]) -> int:
    sql = "SELECT token FROM screenshots WHERE profile = ? AND token < ?"
    old = [token for token in store.column(sql, name, below_token) if token not in but]
    return _delete(
        store, ["DELETE FROM screenshots WHERE profile = ? AND token = ?"], [(name, each) for each in old]
    )


def task_began_at(store: Store, task_id: str) -> float | None:
    return store.value("SELECT claimed_at FROM tasks WHERE id = ?", task_id)


def _delete(store: Store, statements: Sequence[str], keys: Sequence[Sequence[object]]) -> int:
    for start in range(0, len(keys), BATCH):
        store.database.commit([(sql, key) for key in keys[start : start + BATCH] for sql in statements])
    return len(keys)
