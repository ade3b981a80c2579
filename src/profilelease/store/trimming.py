"""Deleting a profile's old rows. None of them is read by a lease or a decision, so this needs no token."""

from collections.abc import Sequence

from msgspec.structs import replace

from profilelease.core.profiles import retention
from profilelease.core.records import StoredCheckpoint
from profilelease.store import rows, task_rows
from profilelease.store.database import Statement
from profilelease.store.store import Store, decode_task_row

BATCH = 2000  # rows in one commit, so that no heartbeat waits long behind it
CHECKPOINTS_BATCH = 20  # each may have 1 MB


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
    statements = (
        task_rows.DELETE_CHECKPOINT,
        task_rows.DELETE_EARLIER_STEPS,
        "DELETE FROM tasks WHERE id = ? AND named = 0",
    )
    return _delete(store, statements, [(each,) for each in old])


def checkpoint_data(store: Store, name: str, *, before: float, most: int) -> int:
    """Of tasks that ended with a large checkpoint. Each keeps all else, with the checkpoint's name."""
    sql = """SELECT id, body, (SELECT length(data) FROM checkpoints WHERE task = id) FROM tasks
             WHERE profile = ? AND spare_since < ?
                 AND NOT EXISTS (SELECT 1 FROM profiles WHERE name = tasks.profile AND task = tasks.id)
             ORDER BY spare_since LIMIT ?"""
    # Both do nothing to a task that has changed meanwhile, as by `reopen`.
    update = "UPDATE tasks SET body = ?, spare_since = NULL WHERE id = ? AND body = ?"
    delete = f"{task_rows.DELETE_CHECKPOINT} AND EXISTS (SELECT 1 FROM tasks WHERE id = ? AND body = ?)"
    removed = 0
    for _ in range(0, most, CHECKPOINTS_BATCH):
        statements: list[Statement] = []
        for task_id, body, chars in store.database.query(sql, (name, before, CHECKPOINTS_BATCH)):
            task, new = decode_task_row(body), body
            if task.checkpoint and retention.is_spare(task, chars or len(task.checkpoint.data)):
                new = rows.as_json(replace(task, checkpoint=StoredCheckpoint(task.checkpoint.name)))
            statements.append((update, (new, task_id, body)))
            if new != body:
                statements.append((delete, (task_id, task_id, new)))
                removed += 1
        if not statements:
            break
        store.database.commit(statements)
    return removed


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
