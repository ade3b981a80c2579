"""The console's lists in pieces: profiles by filter, open reviews, logouts, incidents, tasks and a trail."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, Literal, NamedTuple

from msgspec.json import Decoder, encode

from profilelease.core.change import Situation
from profilelease.core.records import Event, Incident, Task
from profilelease.core.states import State
from profilelease.store.store import Store, decode_incident

END_OF_TRAIL = (2**62, 0)

Place = tuple[int, int]  # of an event in its profile's trail: version and ordinal

_decode_event = Decoder(Event).decode

MAX_SPELLINGS = 32
MAX_COUNTED = 1000  # a list is counted this far, and so are a filter's matches, to find the narrowest
_LAST_CHARACTER = "\U0010ffff"


def situations(store: Store, names: list[str]) -> list[Situation]:
    if not names:
        return []
    rows = store.database.query(
        f"""SELECT name, profiles.body, (SELECT body FROM tasks WHERE id = profiles.task),
                   (SELECT body FROM incidents WHERE id = profiles.incident)
            FROM profiles WHERE name IN (?{", ?" * (len(names) - 1)})""",
        names,
    )
    now = store.now()
    found = {
        name: store.situation(profile, task and store.listed_task(task), incident, now)
        for name, profile, task, incident in rows
    }
    return [found[name] for name in names]


def reviews(store: Store, *, after: str, limit: int) -> list[Incident]:
    """The incidents that wait for a person, oldest first, from the one past the incident `after`."""
    known = store.database.query("SELECT decided_at, profile FROM incidents WHERE id = ?", (after,))
    since, profile = known[0] if known and known[0][0] else (0.0, "")
    sql = """SELECT (SELECT body FROM incidents WHERE id = incident) FROM reviews
             WHERE (since, profile) > (?, ?) ORDER BY since, profile LIMIT ?"""
    return [decode_incident(body) for (body,) in store.database.query(sql, (since, profile, limit))]


def logouts(store: Store, *, after: tuple[float, str], limit: int) -> list[tuple[float, Situation]]:
    """The profiles that are logged out and since when, longest first, past the moment and name in `after`."""
    sql = "SELECT since, profile FROM logouts WHERE (since, profile) > (?, ?) ORDER BY since, profile LIMIT ?"
    rows = store.database.query(sql, (*after, limit))
    return list(zip((since for since, _ in rows), situations(store, [name for _, name in rows]), strict=True))


def open_review(store: Store, name: str) -> str | None:
    return store.value("SELECT incident FROM reviews WHERE profile = ?", name)


def latest_incidents(store: Store, name: str | None, limit: int, after: str = "") -> list[Incident]:
    """Newest first, from the one past the incident `after`: one profile's, or the whole fleet's."""
    order = ["token", "opened_at", "id"] if name else ["opened_at", "id"]
    key = ", ".join(order)
    filters = {"profile = ?": name, f"({key}) < (SELECT {key} FROM incidents WHERE id = ?)": after}
    where = " AND ".join(condition for condition, value in filters.items() if value) or "TRUE"
    sql = f"SELECT body FROM incidents WHERE {where} ORDER BY {' DESC, '.join(order)} DESC LIMIT ?"
    found = store.database.query(sql, (*filter(None, filters.values()), limit))
    return [decode_incident(body) for (body,) in found]


def incidents_of_task(store: Store, name: str, task_id: str, limit: int) -> list[Incident]:
    """Newest first. The task has no column, but in a body its field cannot be mistaken: text has its quotes escaped."""
    sql = """SELECT body FROM incidents WHERE profile = ? AND replace(body, ?, '') <> body
             ORDER BY token DESC, opened_at DESC LIMIT ?"""
    found = store.database.query(sql, (name, f'"task":{encode(task_id).decode()},', limit))
    return [decode_incident(body) for (body,) in found]


def latest_tasks(
    store: Store, name: str, *, after: tuple[float, str], limit: int
) -> list[tuple[float, Task]]:
    """With when each was claimed, newest first, past the moment and id in `after`."""
    sql = """SELECT claimed_at, body FROM tasks WHERE profile = ? AND claimed_at <= ? AND (claimed_at, id) < (?, ?)
             ORDER BY claimed_at DESC, id DESC LIMIT ?"""
    return [
        (at, store.listed_task(body))
        for at, body in store.database.query(sql, (name, after[0], *after, limit))
    ]


def count(store: Store, table: Literal["incidents", "tasks", "events"], name: str | None) -> int:
    """One profile's rows, or the fleet's. More than `MAX_COUNTED` count as one more."""
    where, values = ("profile = ?", (name,)) if name else ("TRUE", ())
    return _count(store, table, where, (*values, MAX_COUNTED + 1))


def _count(store: Store, table: str, where: str, values: Sequence[Any]) -> int:
    sql = f"SELECT count(*) FROM (SELECT 1 FROM {table} WHERE {where} LIMIT ?) AS matches"
    return int(store.column(sql, *values)[0])


def place_of_decision(store: Store, incident_id: str) -> Place | None:
    sql = "SELECT version, ordinal FROM events WHERE incident = ? AND kind = 'decided'"
    return next(iter(store.database.query(sql, (incident_id,))), None)


def events_before(store: Store, name: str, place: Place, limit: int) -> list[tuple[Place, Event]]:
    """Newest first."""
    sql = """SELECT version, ordinal, body FROM events WHERE profile = ? AND (version, ordinal) < (?, ?)
             ORDER BY version DESC, ordinal DESC LIMIT ?"""
    rows = store.database.query(sql, (name, *place, limit))
    return [((version, ordinal), _decode_event(body)) for version, ordinal, body in rows]


def events_from(store: Store, name: str, place: Place, limit: int) -> list[Event]:
    """Oldest first."""
    sql = """SELECT body FROM events WHERE profile = ? AND (version, ordinal) >= (?, ?)
             ORDER BY version, ordinal LIMIT ?"""
    return [_decode_event(body) for (body,) in store.database.query(sql, (name, *place, limit))]


class Group(Enum):
    IN_REVIEW = auto()  # in whatever state, since a person may have it open
    FREE = auto()  # available, and neither disabled nor logged out
    OUT_OF_USE = auto()  # disabled or logged out, in whatever state


class _Filter(NamedTuple):
    table: str
    name: str  # the column with the profile's name
    condition: str
    values: tuple[Any, ...] = ()


_EVERY = _Filter("profiles", "profiles.name", "profiles.state IS NOT NULL")
# The table `out_of_use` has only the available ones. In a body the field cannot be mistaken, as for a task.
_TAKEN_AND_OUT_OF_USE = """profiles WHERE
    state IN ('held', 'suspected_stale', 'quarantined', 'inspected', 'resume_pending', 'manual_review')
    AND (replace(body, '"enabled":false', '') <> body OR (SELECT 1 FROM logouts WHERE profile = name) IS NOT NULL)"""
_GROUPS = {
    Group.IN_REVIEW: _Filter("reviews", "reviews.profile", "TRUE"),
    Group.OUT_OF_USE: _Filter(
        f"(SELECT profile FROM out_of_use UNION ALL SELECT name FROM {_TAKEN_AND_OUT_OF_USE}) AS unusable",
        "unusable.profile",
        "TRUE",
    ),
    Group.FREE: _EVERY._replace(
        condition="""profiles.state = 'available'
                     AND (SELECT 1 FROM out_of_use WHERE out_of_use.profile = profiles.name) IS NULL"""
    ),
}


def count_taken_and_out_of_use(store: Store) -> int:
    return int(store.column(f"SELECT count(*) FROM {_TAKEN_AND_OUT_OF_USE}")[0])


def tag_spellings(store: Store, tag: str) -> list[str]:
    """The tags that differ from it in letter case at most. They are followed through the index letter by letter."""
    starts = [""]
    probe = "SELECT (SELECT tag FROM tags WHERE tag >= ? ORDER BY tag LIMIT 1)"
    for letter in tag:
        tried = sorted(
            {start + case for start in starts for case in (letter, letter.lower(), letter.upper())}
        )
        nearest = {
            found for (found,) in store.database.query(" UNION ".join([probe] * len(tried)), tried) if found
        }
        starts = [start for start in tried if any(found.startswith(start) for found in nearest)][
            :MAX_SPELLINGS
        ]
        if not starts:
            return []
    return [start for start in starts if start in nearest]


def _tagged(tags: Sequence[str]) -> _Filter:
    """A profile that has several of them counts at the first, as in `_past_term`."""
    if len(tags) == 1:
        return _Filter("tags", "tags.profile", "tags.tag = ?", (*tags,))
    marks = ", ".join("?" * len(tags))
    condition = f"""tags.tag IN ({marks}) AND tags.tag <= (
        SELECT min(own.tag) FROM tags AS own WHERE own.profile = tags.profile AND own.tag IN ({marks}))"""
    return _Filter("tags", "tags.profile", condition, (*tags, *tags))


def matching_names(
    store: Store,
    *,
    among: State | Group | None = None,
    tags: Sequence[str] = (),
    start: str | None = None,
    name: str | None = None,
    after: str = "",
    limit: int = 1,
) -> list[str]:
    """Those past the one named `after`. With `start`, those whose name or account starts so, in its order."""
    own = _EVERY
    if isinstance(among, State):
        own = own._replace(condition="profiles.state = ?", values=(among.value,))
    elif among:
        own = _GROUPS[among]
    if name:
        own = own._replace(condition=f"{own.condition} AND {own.name} = ?", values=(*own.values, name))
    filters = [own]
    if tags:
        # Where both are wide, the tag is the better guess only against the commonest state.
        filters.insert(among not in (None, State.AVAILABLE, Group.FREE), _tagged(tags))
    if start:
        start = start.encode().lower().decode()  # ASCII only, as the triggers' lower() is
        condition = "term >= ? AND term < ?"
        filters.insert(
            0, _Filter("search_terms", "search_terms.profile", condition, (start, start + _LAST_CHARACTER))
        )
    if sum(each is not _EVERY for each in filters) > 1:
        filters.sort(key=lambda each: _width(store, each))
    first = filters[0].name
    order, past, values = _past_term(store, start, after) if start else (first, f"{first} > ?", (after,))
    # The narrowest filter is walked, and each of its rows looked up in the others. Given a join, a planner
    # may walk the widest. Only the search has to be joined, for its order.
    source, where = filters[0].table, [past, filters[0].condition]
    for each in filters[1:]:
        match = f"{each.name} = {first} AND {each.condition}"
        if each.table == "search_terms":
            source += " CROSS JOIN search_terms"
            where.append(match)
        else:
            where.append(f"(SELECT 1 FROM {each.table} WHERE {match}) IS NOT NULL")
    names = store.database.query(
        f"SELECT {first} FROM {source} WHERE {' AND '.join(where)} ORDER BY {order} LIMIT ?",
        (*values, *(value for each in filters for value in each.values), limit),
    )
    return [found for (found,) in names]


def _width(store: Store, each: _Filter) -> int:
    return (
        MAX_COUNTED
        if each is _EVERY
        else _count(store, each.table, each.condition, (*each.values, MAX_COUNTED))
    )


def _past_term(store: Store, start: str, after: str) -> tuple[str, str, tuple[str, ...]]:
    """The order of a search, and where it goes on. A profile that matches twice counts at its first term."""
    sql = "SELECT coalesce(min(term), ?) FROM search_terms WHERE profile = ? AND term >= ?"
    term = store.database.query(sql, (start, after, start))[0][0]
    # With `=`, PostgreSQL expects so few matches, and so long a search, that it first compiles the query.
    past = """(term, search_terms.profile) > (?, ?) AND term <= (
        SELECT min(own.term) FROM search_terms AS own
        WHERE own.profile = search_terms.profile AND own.term >= ?)"""
    return "term, search_terms.profile", past, (term, after, start)
