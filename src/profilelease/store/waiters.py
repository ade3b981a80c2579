"""The line of those who wait for a profile or a pool. It orders grants; it does not make them safe."""

from collections.abc import Sequence

import msgspec

from profilelease.core.processes import ProcessId
from profilelease.store.rows import as_json
from profilelease.store.store import Store

PLACE_KEPT_S = 9.0  # a silent waiter holds up the line for no longer than this
MAX_AHEAD = 100


def for_profile(name: str) -> str:
    return f"profile:{name}"


def for_tag(tag: str) -> str:
    return f"tag:{tag}"


def stand(store: Store, waiter: str, wants: str, process: ProcessId, since: float, now: float) -> None:
    """Join the line as one who arrived at `since`, or keep that place."""
    upsert = """INSERT INTO waiters VALUES (?, ?, ?, ?, ?)
                ON CONFLICT (id) DO UPDATE SET wants = excluded.wants, expires_at = excluded.expires_at"""
    store.database.commit(
        [
            ("DELETE FROM waiters WHERE wants = ? AND expires_at < ?", (wants, now - 10 * PLACE_KEPT_S)),
            (upsert, (waiter, wants, since, now + PLACE_KEPT_S, as_json(process))),
        ]
    )


def leave(store: Store, waiter: str) -> None:
    store.database.commit([("DELETE FROM waiters WHERE id = ?", (waiter,))])


def ahead(store: Store, wants: Sequence[str], since: float, now: float) -> list[ProcessId]:
    """Those who have waited for any of `wants` from before `since`. The latest are the likeliest to live."""
    found = store.database.query(
        f"""SELECT process FROM waiters WHERE wants IN (?{", ?" * (len(wants) - 1)})
            AND since < ? AND expires_at > ? ORDER BY since DESC LIMIT {MAX_AHEAD}""",
        (*wants, since, now),
    )
    return [msgspec.json.decode(process, type=ProcessId) for (process,) in found]


def count_ahead(store: Store, wants: str, since: float, now: float, limit: int) -> int:
    sql = "SELECT 1 FROM waiters WHERE wants = ? AND since < ? AND expires_at > ? LIMIT ?"
    return len(store.database.query(sql, (wants, since, now, limit)))
