"""A large store, made quickly."""

from profilelease.core.change import Situation
from profilelease.core.profiles import registry
from profilelease.core.records import Event, Options, Profile
from profilelease.core.states import State
from profilelease.store.rows import as_json

BATCH = 500
TAG = "pool"


def name_of(number):
    return f"p{number:06}"


def fill(fleet, profiles, events):
    """Add available profiles p000000, p000001, ..., all tagged "pool", with `events` spread over their trails.

    Each has at least the event of its own addition. None has a directory until its first lease.
    """
    store, now = fleet.store, fleet.store.now()
    each, with_one_more = divmod(max(events - profiles, 0), profiles)
    for start in range(0, profiles, BATCH):
        end = min(start + BATCH, profiles)
        blanks = (
            Situation(Profile(name=name_of(n), removed=True), None, None, now) for n in range(start, end)
        )
        if not store.commit([registry.add(blank, Options(tags=(TAG,))) for blank in blanks]):
            raise RuntimeError("the store has these profiles already")
        trails = [_one_event_each(start, end, ordinal, now) for ordinal in range(1, each + 1)]
        trails.append(_one_event_each(start, min(end, with_one_more), each + 1, now))
        store.database.commit(trails)
    if store.database.dialect == "postgres":
        store.database.commit([("ANALYZE", ())])  # as autovacuum would have, in a store that grew over time


def _one_event_each(start, end, ordinal, now):
    detail = {"name": f"page-{ordinal}"}
    event = Event(at=now, kind="checkpoint", token=0, state=State.AVAILABLE, task="earlier", detail=detail)
    sql = """INSERT INTO events (profile, version, ordinal, stamp, at, kind, body)
             SELECT name, version, ?, 0, ?, ?, ? FROM profiles WHERE name >= ? AND name <= ?"""
    return sql, (ordinal, now, event.kind, as_json(event), name_of(start), name_of(end - 1))
