"""What the console and the API read and decide. The shapes here are public, like those of `views`."""

import re
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from profilelease.core.confirmations import Confirmed
from profilelease.core.questions import Question
from profilelease.core.records import Incident, Task
from profilelease.core.recovery import incidents, replay_timeline, timeline, verdicts
from profilelease.core.recovery.replay import Doing, Occasion, Replay
from profilelease.core.states import State, Verdict
from profilelease.core.writes.ledger import MAX_WRITES
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError, UnknownProfile
from profilelease.protocol.names import check_name
from profilelease.services import stored_replay, views
from profilelease.services.context import Fleet
from profilelease.services.views import EventView, IncidentView, ProfileView, TaskView
from profilelease.store import console_queries, queries, tallies
from profilelease.store.console_queries import Group

STORY_EVENTS = 500  # read on each side of a decision
TASK_INCIDENTS = 50
_FIRST_LOGOUT = (0.0, "")
_LATEST_TASK = (1e15, "")


class UnknownIncident(ProfileLeaseError):
    """No incident has that id."""


class FleetView(Struct, frozen=True):
    profiles: dict[State, int]
    reviews: int
    oldest_review_at: datetime | None
    logouts: int
    oldest_logout_at: datetime | None
    approvals: int  # writes that wait for one
    questions: int  # that tasks wait on
    out_of_use: int  # of the available profiles: those that are disabled or logged out


class ProfilePage(Struct, frozen=True):
    items: list[ProfileView]
    next: str | None


class IncidentPage(Struct, frozen=True):
    items: list[IncidentView]
    next: str | None


class TaskPage(Struct, frozen=True):
    items: list[TaskView]
    next: str | None


class EventPage(Struct, frozen=True):
    items: list[EventView]
    next: str | None


class FrameView(Struct, frozen=True):
    number: int
    at: datetime
    occasion: Occasion
    url: str | None
    image: str  # a path on the server


class ActionView(Struct, frozen=True):
    at: datetime
    doing: Doing
    url: str | None


class ReplayView(Struct, frozen=True):
    frames: list[FrameView]
    actions: list[ActionView]
    opens_at: int | None  # the number of the frame that shows the doubt


class Story(NamedTuple):
    entries: list[timeline.Entry]
    path: list[State]
    whole: bool  # does the trail that was read reach back to the lease's grant?
    crowded: bool  # may doubtful writes be missing from the evidence?
    replay: Replay
    opens_at: int | None


def summary(fleet: Fleet, totals: tallies.Totals | None = None) -> FleetView:
    totals = totals or tallies.read(fleet.store)
    oldest = [views.incident_view(each) for each in console_queries.reviews(fleet.store, after="", limit=1)]
    longest = console_queries.logouts(fleet.store, after=_FIRST_LOGOUT, limit=1)
    waiting = queries.count_waiting(fleet.store)
    return FleetView(
        profiles=tallies.by_state(totals),
        reviews=int(totals["reviews"][""]),
        oldest_review_at=oldest[0].decided_at if oldest else None,
        logouts=int(totals["logouts"].get("", 0)),
        oldest_logout_at=views.moment(longest[0][0]) if longest else None,
        approvals=waiting["approval"],
        questions=waiting["question"],
        out_of_use=int(totals["out_of_use"].get("", 0)),
    )


def reviews(fleet: Fleet, after: str, limit: int) -> IncidentPage:
    found = console_queries.reviews(fleet.store, after=after and check_name("cursor", after), limit=limit + 1)
    items = [views.incident_view(each) for each in found[:limit]]
    return IncidentPage(items, items[-1].id if len(found) > limit else None)


def _moment_and_name(cursor: str) -> tuple[float, str]:
    """Such a `next` holds its moment, because what it names may have left the list by the next page."""
    at, _, name = cursor.partition(":")
    if not re.fullmatch(r"[0-9]{1,15}\.[0-9]{1,20}", at):
        raise InvalidInput("That is not a place in the list. Pass the `next` of the page before.")
    return float(at), check_name("cursor", name)


def logouts(fleet: Fleet, after: str, limit: int) -> ProfilePage:
    place = _moment_and_name(after) if after else _FIRST_LOGOUT
    found = console_queries.logouts(fleet.store, after=place, limit=limit + 1)
    items = [views.profile_view(fleet, s) for _, s in found[:limit]]
    return ProfilePage(items, f"{found[limit - 1][0]!r}:{items[-1].name}" if len(found) > limit else None)


def latest_incidents(fleet: Fleet, name: str | None, after: str, limit: int) -> IncidentPage:
    found = console_queries.latest_incidents(
        fleet.store, name, limit + 1, after and incident(fleet, after).id
    )
    items = [views.incident_view(each) for each in found[:limit]]
    return IncidentPage(items, items[-1].id if len(found) > limit else None)


def other_incidents_of_task(fleet: Fleet, this: Incident) -> list[IncidentView]:
    """Oldest first. Their verdicts outlive the trail."""
    if this.task is None:
        return []
    found = console_queries.incidents_of_task(fleet.store, this.profile, this.task, TASK_INCIDENTS)
    return [views.incident_view(each) for each in reversed(found) if each.id != this.id]


def latest_tasks(fleet: Fleet, name: str, after: str, limit: int) -> TaskPage:
    place = _moment_and_name(after) if after else _LATEST_TASK
    found = console_queries.latest_tasks(fleet.store, name, after=place, limit=limit + 1)
    items = [views.task_view(task) for _, task in found[:limit]]
    return TaskPage(items, "{!r}:{.id}".format(*found[limit - 1]) if len(found) > limit else None)


def trail(fleet: Fleet, name: str, after: str, limit: int) -> EventPage:
    """Newest first."""
    place = console_queries.END_OF_TRAIL
    if after:
        version, _, ordinal = after.partition("-")
        if not all(part.isascii() and part.isdecimal() and len(part) < 18 for part in (version, ordinal)):
            raise InvalidInput("That is not a place in a trail. Pass the `next` of the page before.")
        place = (int(version), int(ordinal))
    found = console_queries.events_before(fleet.store, name, place, limit + 1)
    if not found:
        fleet.store.read(name)  # a removed profile keeps its trail; an unknown one is an error
    items = [views.event_view(event) for _, event in found[:limit]]
    return EventPage(items, "{}-{}".format(*found[limit - 1][0]) if len(found) > limit else None)


def incident(fleet: Fleet, incident_id: str) -> Incident:
    found = queries.incident(fleet.store, check_name("incident's id", incident_id))
    if found is None:
        raise UnknownIncident(
            f"There is no incident '{incident_id}'. Check the id; old ones may have been pruned."
        )
    return found


def story(fleet: Fleet, incident: Incident) -> Story:
    store, name = fleet.store, incident.profile
    place = (
        console_queries.place_of_decision(store, incident.id)
        if incident.outcome
        else console_queries.END_OF_TRAIL
    )
    events = []
    if place:
        earlier = (event for _, event in console_queries.events_before(store, name, place, STORY_EVENTS))
        events = timeline.leading_to(incident, earlier)
        events += timeline.following(incident, console_queries.events_from(store, name, place, STORY_EVENTS))
    whole = any(event.kind in timeline.BEGINNINGS and event.token == incident.token for event in events)
    crowded = len(incident.evidence.writes) >= MAX_WRITES
    entries = timeline.tell(incident, events)
    try:
        seen = stored_replay.read(fleet, incident)
    except InvalidInput:  # damaged frames must not keep a person from the verdict
        seen = Replay()
    opens_at = replay_timeline.opening_frame(incident, entries, seen.frames)
    return Story(
        replay_timeline.merged(entries, seen), timeline.path(incident, events), whole, crowded, seen, opens_at
    )


def replay_view(fleet: Fleet, incident: Incident, frames_path: str) -> ReplayView:
    told = story(fleet, incident)
    frames = [
        FrameView(number, views.moment(frame.at), frame.occasion, frame.url, f"{frames_path}/{number}")
        for number, frame in enumerate(told.replay.frames, 1)
    ]
    actions = [ActionView(views.moment(each.at), each.doing, each.url) for each in told.replay.actions]
    return ReplayView(frames, actions, told.opens_at)


def awaiting_verdict(fleet: Fleet, incident_id: str, verdict: Verdict, confirmed: Confirmed) -> Incident:
    """Says early, and in a reviewer's terms, what the verdict's own commit would refuse anyway."""
    found = incident(fleet, incident_id)
    task = _task_of(fleet, found)  # first, since a verdict that comes in between changes it
    if console_queries.open_review(fleet.store, found.profile) != found.id:
        found = incident(fleet, incident_id)
        why = (
            verdicts.already_decided(found)
            if found.ruling
            else f"Incident {found.id} does not wait for a verdict."
        )
        raise ProfileLeaseError(why, profile=found.profile)
    verdicts.check_confirmed(task, verdict, confirmed)
    return found


def verdict_warnings(fleet: Fleet, waiting: Incident) -> dict[Verdict, str]:
    """For the verdicts that would have to be confirmed."""
    task = _task_of(fleet, waiting)
    return {each: text for each in Verdict if (text := verdicts.finished_work_repeated(task, each))}


def _task_of(fleet: Fleet, found: Incident) -> Task | None:
    return fleet.store.task(found.task) if found.task else None


def origin(fleet: Fleet, found: Incident) -> IncidentView | None:
    """If nobody resumed its task: the incident in which the lease had ended."""
    first = incidents.was_not_resumed(found) and queries.incident_of_lease(
        fleet.store, found.profile, found.token
    )
    return views.incident_view(first) if first and first.id != found.id else None


def review_that_covers(fleet: Fleet, found: Incident) -> IncidentView | None:
    """The review that was open already when this incident happened."""
    covering = found.evidence.open_review and queries.incident(fleet.store, found.evidence.open_review)
    return views.incident_view(covering) if covering else None


def incident_after(fleet: Fleet, asked: views.ApprovalView | Question) -> IncidentView | None:
    """The one in which its task's attempt ended, or the review that this is part of."""
    found = asked.token and queries.incident_of_lease(fleet.store, asked.profile, asked.token)
    if not (found and found.task == asked.task):  # a lease may have gone on to other tasks
        return None
    return review_that_covers(fleet, found) or views.incident_view(found)


def tag_spellings(fleet: Fleet, tag: str) -> list[str]:
    return console_queries.tag_spellings(fleet.store, check_name("tag", tag))


def profile_of_task(fleet: Fleet, task_id: str) -> views.ProfileView | None:
    task = fleet.store.task(check_name("search", task_id))
    try:
        return views.profile_view(fleet, fleet.store.read(task.profile)) if task else None
    except UnknownProfile:
        return None


def find_profiles(
    fleet: Fleet,
    among: State | Group | None,
    tag: str,
    text: str,
    after: str,
    limit: int,
    *,
    every_spelling: bool = False,
) -> ProfilePage:
    names = find_names(fleet, among, tag, text, after, limit + 1, every_spelling=every_spelling)
    items = [views.profile_view(fleet, s) for s in console_queries.situations(fleet.store, names[:limit])]
    return ProfilePage(items, items[-1].name if len(names) > limit else None)


def find_names(
    fleet: Fleet,
    among: State | Group | None,
    tag: str,
    text: str,
    after: str,
    limit: int,
    *,
    every_spelling: bool,
) -> list[str]:
    """`text` is a task's id, whose profile comes first, or the start of a name or an account.

    A tag that exists as it is written names one pool, and only with `every_spelling` do the others count too.
    """
    store, text, after = (
        fleet.store,
        text and check_name("search", text),
        after and check_name("cursor", after),
    )
    tags = tag_spellings(fleet, tag) if tag else []
    if tag and (not tags or (check_name("tag", tag) in tags and not every_spelling)):
        tags = [check_name("tag", tag)]
    task = store.task(text) if text else None
    first = task.profile if task else None
    found = (
        console_queries.matching_names(store, among=among, tags=tags, name=first)
        if first and not after
        else []
    )
    rest = console_queries.matching_names(
        store, among=among, tags=tags, start=text, after="" if after == first else after, limit=limit + 1
    )
    return [*found, *(name for name in rest if name != first)][:limit]
