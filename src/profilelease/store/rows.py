"""Between records and rows: the statements that write a `Change`."""

from typing import Any

import msgspec
from msgspec.structs import replace

from profilelease.core.change import Change
from profilelease.core.records import Profile
from profilelease.core.states import State
from profilelease.core.writes.approvals import Approval
from profilelease.store import task_rows
from profilelease.store.database import Statement

LOGIN_NOTICE = "login:"  # in the outbox, before a profile's version and name, where a review has its incident
APPROVALS_KEPT_S = 7 * 86_400  # after they expire. They tell a repeat, and a late answer what happened

_encode = msgspec.json.Encoder().encode

_PROFILE_COLUMNS = (
    "version",
    "token",
    "state",
    "directory",
    "account",
    "task",
    "incident",
    "host",
    "due_at",
    "body",
)
_INSERT_PROFILE = (
    f"INSERT INTO profiles ({', '.join(_PROFILE_COLUMNS)}, name) VALUES (?{', ?' * len(_PROFILE_COLUMNS)})"
)
_INSERT_EVENT = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_PUT_INCIDENT = """
    INSERT INTO incidents (id, profile, token, cause, outcome, opened_at, decided_at, body)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET cause = excluded.cause, outcome = excluded.outcome, decided_at = excluded.decided_at,
        body = excluded.body
"""
_PUT_JAR = "INSERT INTO jars VALUES (?, ?) ON CONFLICT (profile) DO UPDATE SET sealed = excluded.sealed"
_PUT_SCREENSHOT = (
    "INSERT INTO screenshots VALUES (?, ?, ?) "
    "ON CONFLICT (profile, token) DO UPDATE SET sealed = excluded.sealed"
)


def as_json(record: object) -> str:
    return _encode(record).decode()


def statements(change: Change, stamp: int) -> list[Statement]:
    """The profile's row comes first: its trigger is the compare-and-swap for all the rest."""
    old = change.before.profile
    new = replace(change.profile, version=old.version + 1)
    name = new.name
    result = [
        _profile(old, new),
        *_tags(old, new),
        *_out_of_use(old, new),
        *task_rows.statements(change),
        *_logout(change, new.version),
    ]
    if (i := change.incident) and i is not change.before.incident:
        outcome = i.outcome and i.outcome.value
        values = (i.id, name, i.token, i.cause.value, outcome, i.opened_at, i.decided_at, as_json(i))
        result.append((_PUT_INCIDENT, values))
    for ordinal, e in enumerate(change.events):
        result.append(
            (_INSERT_EVENT, (name, new.version, ordinal, stamp, e.at, e.kind, e.incident, as_json(e)))
        )
    if change.page_at:  # after the events, whose trigger fills the outbox
        incident_id, due_at = change.page_at
        sql = "UPDATE outbox SET due_at = ? WHERE incident = ? AND attempts = 0"
        result.append((sql, (due_at, incident_id)))
    result += _asked(change)
    if change.snapshot:
        result.append(
            ("INSERT INTO snapshots VALUES (?, ?, ?)", (name, new.version, as_json(change.snapshot)))
        )
    for number in change.dropped_snapshots:
        result.append(("DELETE FROM snapshots WHERE profile = ? AND version = ?", (name, number)))
    if change.jar == b"":
        result.append(("DELETE FROM jars WHERE profile = ?", (name,)))
    elif change.jar:
        result.append((_PUT_JAR, (name, change.jar)))
    if change.screenshot and not change.screenshot[1]:
        result.append(
            ("DELETE FROM screenshots WHERE profile = ? AND token = ?", (name, change.screenshot[0]))
        )
    elif change.screenshot:
        result.append((_PUT_SCREENSHOT, (name, *change.screenshot)))
    return result


def _columns(p: Profile) -> tuple[Any, ...]:
    state, directory = (None, None) if p.removed else (p.state.value, p.options.directory)
    host = p.lease.owner.host if p.lease else None
    return (p.version, p.token, state, directory, p.options.account, p.task, p.incident, host, p.due_at)


def _profile(old: Profile, new: Profile) -> Statement:
    values = (*_columns(new), as_json(new))
    if old.version == 0:
        return (_INSERT_PROFILE, (*values, new.name))
    # Naming a column rewrites its indexes, so only the changed ones are named.
    changed = {
        c: v for c, v, was in zip(_PROFILE_COLUMNS, values, (*_columns(old), ""), strict=True) if v != was
    }
    return (f"UPDATE profiles SET {' = ?, '.join(changed)} = ? WHERE name = ?", (*changed.values(), new.name))


def _pool_entry(p: Profile) -> tuple[str | None, float | None, float | None]:
    if not p.free:
        return None, None, None
    return p.copy.host if p.copy else None, max(p.rested_at, p.ready_at), p.ready_at or None


def _tags(old: Profile, new: Profile) -> list[Statement]:
    tags, entry = new.options.tags, _pool_entry(new)
    if tags != old.options.tags:
        inserts = [("INSERT INTO tags VALUES (?, ?, ?, ?, ?)", (new.name, tag, *entry)) for tag in tags]
        return [("DELETE FROM tags WHERE profile = ?", (new.name,)), *inserts]
    if tags and entry != _pool_entry(old):
        return [
            ("UPDATE tags SET host = ?, free_since = ?, ready_at = ? WHERE profile = ?", (*entry, new.name))
        ]
    return []


def _is_out_of_use(p: Profile) -> bool:
    return p.state is State.AVAILABLE and not (p.free or p.removed)


def _out_of_use(old: Profile, new: Profile) -> list[Statement]:
    if (is_out := _is_out_of_use(new)) == _is_out_of_use(old):
        return []
    sql = "INSERT INTO out_of_use VALUES (?)" if is_out else "DELETE FROM out_of_use WHERE profile = ?"
    return [
        (sql, (new.name,)),
        ("INSERT INTO tally_changes VALUES ('out_of_use', '', ?)", (1 if is_out else -1,)),
    ]


def _logout(change: Change, version: int) -> list[Statement]:
    name, since = change.profile.name, change.profile.login.logged_out_since
    result: list[Statement] = []
    if since != change.before.profile.login.logged_out_since:
        add: Statement = ("INSERT INTO logouts VALUES (?, ?)", (name, since))
        result += [
            add if since else ("DELETE FROM logouts WHERE profile = ?", (name,)),
            ("INSERT INTO tally_changes VALUES ('logouts', '', ?)", (1 if since else -1,)),
        ]
    if change.announces_login:
        result.append(
            ("INSERT INTO outbox (incident, due_at) VALUES (?, 0)", (f"{LOGIN_NOTICE}{version}:{name}",))
        )
    return result


def _asked(change: Change) -> list[Statement]:
    result: list[Statement] = []
    if change.asked:
        a, sealed = change.asked
        digest = a.digest if isinstance(a, Approval) else ""
        values = (
            a.id,
            a.profile,
            digest,
            a.status.value,
            a.asked_at,
            a.expires_at,
            as_json(a),
            sealed,
            a.kind,
        )
        old = "DELETE FROM approvals WHERE profile = ? AND expires_at < ? AND sealed IS NULL"
        result += [
            (old, (a.profile, change.now - APPROVALS_KEPT_S)),
            ("INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values),
            ("INSERT INTO outbox (incident, due_at) VALUES (?, 0)", (f"{a.kind}:{a.id}",)),
        ]
    if change.profile.clock and (lease := change.profile.lease):  # a step of the clock may have moved them
        move = "UPDATE approvals SET expires_at = ?, body = ? WHERE id = ? AND expires_at <> ?"
        result += [(move, (a.expires_at, as_json(a), a.id, a.expires_at)) for a in lease.waiting]
    for a in change.closed:
        close = "UPDATE approvals SET status = ?, body = ?, sealed = NULL WHERE id = ?"
        result += [
            (close, (a.status.value, as_json(a), a.id)),
            ("DELETE FROM outbox WHERE incident = ?", (f"{a.kind}:{a.id}",)),
            ("INSERT INTO tally_changes VALUES (?, ?, 1)", (f"{a.kind}s", a.status.value)),
        ]
    return result
