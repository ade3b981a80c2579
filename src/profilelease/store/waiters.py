"""The line of those who wait for a profile or a pool. It orders grants; it does not make them safe."""

from collections.abc import Sequence

import msgspec

from profilelease.core.processes import ProcessId
from profilelease.store.rows import as_json
from profilelease.store.store import Store

PLACE_KEPT_S = 6.0  # a silent waiter holds up the line for no longer than this
MAX_AHEAD = 100


def stand(store: Store, waiter: str, wants: str, process: ProcessId, since: float | None) -> float:
    """Join the line, or keep the place taken at `since`. Returns that moment."""
    now = store.now()
    since = now if since is None else since
    upsert = """INSERT INTO waiters VALUES (?, ?, ?, ?, ?)
                ON CONFLICT (id) DO UPDATE SET wants = excluded.wants, expires_at = excluded.expires_at"""
    store.database.commit(
        [
            ("DELETE FROM waiters WHERE wants = ? AND expires_at < ?", (wants, now - 10 * PLACE_KEPT_S)),
            (upsert, (waiter, wants, since, now + PLACE_KEPT_S, as_json(process))),
        ]
    )
    return since


def leave(store: Store, waiter: str) -> None:
    store.database.commit([("DELETE FROM waiters WHERE id = ?", (waiter,))])


def ahead(store: Store, wants: Sequence[str], since: float | None, now: float) -> list[tuple[str, ProcessId]]:
    """What each earlier waiter for any of `wants` asks for, and who it is."""
    found = store.database.query(
        f"""SELECT wants, process FROM waiters WHERE wants IN (?{", ?" * (len(wants) - 1)})
            AND since < ? AND expires_at > ? ORDER BY since LIMIT {MAX_AHEAD}""",
        (*wants, now + 1 if since is None else since, now),
    )
    return [(wanted, msgspec.json.decode(process, type=ProcessId)) for wanted, process in found]
