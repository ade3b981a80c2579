"""Reading the store. Each query walks an index, so it costs the same in a fleet of any size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, TypeVar

import msgspec
from msgspec.json import Decoder

from profilelease.core.change import Situation
from profilelease.core.questions import Asked
from profilelease.core.records import Event, Incident, Snapshot
from profilelease.core.states import State
from profilelease.core.writes.approvals import Approval, ApprovalStatus, Repeat
from profilelease.store.rows import as_json
from profilelease.store.store import Store, decode_incident

A = TypeVar("A", bound=Asked)

PAGE = 1000

_decode_event = Decoder(Event).decode
_decode_snapshot = Decoder(Snapshot).decode

_SAME_MOMENT_S = 1e-5  # a receipt rounds it

MAX_REPEATS = 100

_decode_approval = msgspec.json.Decoder(Approval).decode
_WAITING = "FROM approvals WHERE sealed IS NOT NULL AND expires_at > ?"


def page_of_profiles(
    store: Store, *, state: State | None = None, tag: str | None = None, after: str = "", limit: int = PAGE
) -> list[Situation]:
    """Profiles in the order of their names, from the first one past `after`."""
    source, key = "profiles", "profiles.name"
    where, values = ["profiles.state IS NOT NULL"], list[Any]()
    if tag is not None:
        source, key = "tags JOIN profiles ON profiles.name = tags.profile", "tags.profile"
        where.append("tags.tag = ?")
        values.append(tag)
    if state is not None:
        where.append("profiles.state = ?")
        values.append(state.value)
    found = store.database.query(
        f"""SELECT profiles.body, tasks.body, incidents.body FROM {source}
            LEFT JOIN tasks ON tasks.id = profiles.task LEFT JOIN incidents ON incidents.id = profiles.incident
            WHERE {" AND ".join(where)} AND {key} > ? ORDER BY {key} LIMIT ?""",
        (*values, after, limit),
    )
    now = store.now()
    return [
        store.situation(profile, task and store.listed_task(task), incident, now)
        for profile, task, incident in found
    ]


def all_profiles(store: Store, *, state: State | None = None, tag: str | None = None) -> Iterator[Situation]:
    after = ""
    while page := page_of_profiles(store, state=state, tag=tag, after=after):
        yield from page
        after = page[-1].profile.name


def profile_in(store: Store, directory: str) -> str | None:
    return store.value("SELECT name FROM profiles WHERE directory = ?", directory)


def profile_inside(store: Store, directory: str) -> str | None:
    """Any profile whose directory lies below this one."""
    sql = "SELECT name FROM profiles WHERE directory > ? AND substr(directory, 1, ?) = ? AND directory < ? LIMIT 1"
    prefix = directory.rstrip("/") + "/"
    return store.value(sql, prefix, len(prefix), prefix, prefix + "\U0010ffff")


def profile_of(store: Store, account: str) -> str | None:
    return store.value("SELECT name FROM profiles WHERE account = ?", account)


def tag_exists(store: Store, tag: str) -> bool:
    return bool(store.column("SELECT 1 FROM tags WHERE tag = ? LIMIT 1", tag))


def free_in_pool(store: Store, tag: str, limit: int, host: str | None = None) -> list[str]:
    """Those that have been free longest, less any that rest; with `host`, only those whose newest files are there."""
    on_host, values = ("AND host = ?", (tag, host, limit)) if host else ("", (tag, limit))
    sql = f"""SELECT profile, ready_at FROM tags WHERE tag = ? {on_host} AND free_since IS NOT NULL
              ORDER BY free_since LIMIT ?"""
    found = store.database.query(sql, values)
    now = store.now() if any(ready_at for _, ready_at in found) else 0.0
    resting = {name for name, ready_at in found if (ready_at or 0.0) > now}
    if resting and (host_time := store.host_time()):  # the column knows of no step of the clock
        sql = """SELECT name FROM json_each(?) JOIN profiles ON name = value
                 WHERE json_extract(body, '$.ready_at') - json_extract(body, '$.clock.offset_s') <= ?"""
        resting -= set(store.column(sql, as_json(list(resting)), now - host_time[1].offset_s))
    return [name for name, _ in found if name not in resting]


def worth_checking(store: Store, host: str, tag: str | None = None, limit: int = 10_000) -> list[str]:
    """Profiles that are overdue, or whose lease is on this host, where a death shows sooner."""
    in_pool = "AND EXISTS (SELECT 1 FROM tags WHERE profile = name AND tag = ?)" if tag else ""
    sql = f"""SELECT name FROM profiles WHERE due_at IS NOT NULL AND (due_at <= ? OR host = ?) {in_pool}
              ORDER BY due_at LIMIT ?"""
    return store.column(sql, store.now(), host, *([tag] if tag else []), limit)


def events(store: Store, name: str, last: int | None = None) -> list[Event]:
    """A profile's trail, oldest first: all of it, or its `last` events."""
    sql = "SELECT body FROM events WHERE profile = ? ORDER BY version DESC, ordinal DESC LIMIT ?"
    return [_decode_event(body) for body in reversed(store.column(sql, name, last or 2**62))]


def last_site_reached(store: Store, name: str) -> str | None:
    """The first address of the profile's latest lease that reached one."""
    sql = """SELECT body FROM events WHERE profile = ? AND kind IN ('reached_network', 'removed')
             ORDER BY version DESC LIMIT 20"""
    since_added = takewhile(
        lambda event: event.kind != "removed", map(_decode_event, store.column(sql, name))
    )
    return next(filter(None, (event.detail.get("url") for event in since_added)), None)


def incident(store: Store, incident_id: str) -> Incident | None:
    found = store.column("SELECT body FROM incidents WHERE id = ?", incident_id)
    return decode_incident(found[0]) if found else None


def incident_of_lease(store: Store, name: str, token: int) -> Incident | None:
    sql = "SELECT body FROM incidents WHERE profile = ? AND token = ? ORDER BY opened_at LIMIT 1"
    found = store.column(sql, name, token)
    return decode_incident(found[0]) if found else None


def snapshots(store: Store, name: str) -> dict[int, Snapshot]:
    """Newest first, by the number under which each is stored."""
    sql = "SELECT version, body FROM snapshots WHERE profile = ? ORDER BY version DESC"
    return {number: _decode_snapshot(body) for number, body in store.database.query(sql, (name,))}


def sealed_jar(store: Store, name: str) -> bytes | None:
    return next(map(bytes, store.column("SELECT sealed FROM jars WHERE profile = ?", name)), None)


def sealed_screenshot(store: Store, name: str, token: int) -> bytes | None:
    sql = "SELECT sealed FROM screenshots WHERE profile = ? AND token = ?"
    return next(map(bytes, store.column(sql, name, token)), None)


def could_have_granted(store: Store, name: str, version: int, at: float) -> bool:
    """Is that commit in the trail, or from before the trail's old end was cut off?"""
    sql = "SELECT version, at FROM events WHERE profile = ? AND version <= ? ORDER BY version DESC LIMIT 1"
    found = store.database.query(sql, (name, version))
    return not found or (found[0][0] == version and abs(found[0][1] - at) < _SAME_MOMENT_S)


def written_off(store: Store, name: str) -> int:
    """The token up to which a person has accepted that leases are forgotten."""
    sql = "SELECT body FROM events WHERE profile = ? AND kind = 'caught_up' ORDER BY version DESC LIMIT 1"
    return _decode_event(body).token if (body := store.value(sql, name)) else 0


def asked(store: Store, kind: type[A], ids: Sequence[str]) -> list[A]:
    sql = f"SELECT body FROM approvals WHERE kind = ? AND id IN (?{', ?' * (len(ids) - 1)})"
    return [msgspec.json.decode(body, type=kind) for (body,) in store.database.query(sql, (kind.kind, *ids))]


def waiting(store: Store, kind: type[A], limit: int, profile: str | None = None) -> list[A]:
    """The oldest first."""
    only = (profile,) if profile else ()
    sql = f"SELECT body {_WAITING} AND kind = ?{' AND profile = ?' * len(only)} ORDER BY asked_at, id LIMIT ?"
    found = store.database.query(sql, (store.now(), kind.kind, *only, limit))
    return [msgspec.json.decode(body, type=kind) for (body,) in found]


def count_waiting(store: Store) -> Counter[str]:
    """By kind."""
    sql = f"SELECT kind, count(*) {_WAITING} GROUP BY kind"
    return Counter(dict(store.database.query(sql, (store.now(),))))


def sealed_approval(store: Store, approval_id: str) -> bytes | None:
    found = store.database.query(
        f"SELECT sealed {_WAITING} AND kind = 'approval' AND id = ?", (store.now(), approval_id)
    )
    return bytes(found[0][0]) if found else None


def approval_repeat(store: Store, digest: str) -> Repeat | None:
    sql = (
        "SELECT body FROM approvals WHERE digest = ? ORDER BY status = 'approved' DESC, asked_at DESC LIMIT ?"
    )
    earlier = [_decode_approval(body) for (body,) in store.database.query(sql, (digest, MAX_REPEATS))]
    if not earlier:
        return None
    first, approved = earlier[0], sum(each.status is ApprovalStatus.APPROVED for each in earlier)
    return Repeat(first.id, first.status, first.asked_at, first.by, approved, first.closed_at)
