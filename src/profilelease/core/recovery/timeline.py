"""An incident's part of the trail, told as a story with its doubts marked."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from profilelease.core.kinds import Purpose
from profilelease.core.logins import login_status
from profilelease.core.records import Event, Incident, LoginStatus
from profilelease.core.recovery import incidents
from profilelease.core.states import CAUSES, STATE_AFTER, Cause, State
from profilelease.core.writes import offers, outcomes
from profilelease.core.writes.classes import REASONS
from profilelease.core.writes.ledger import Excuse, Write, WriteOutcome
from profilelease.core.writes.refusals import REFUSALS
from profilelease.core.writes.requests import UNWATCHED

# Kind of event -> what to call it, and the detail that it is about. Other kinds are only in the trail.
TOLD = {
    "granted": ("Leased to", "owner"),
    "next_task": ("The lease went on from its last task", ""),
    "reached_network": ("First request", "url"),
    "checkpoint": ("Checkpoint", "name"),
    "step_began": ("Step began", "name"),
    "step_finished": ("Step finished", "name"),
    "step_failed": ("Step failed", "name"),
    "step_refused": ("Refused to repeat the step", "name"),
    "repeat_refused": ("Refused to repeat a write", "url"),
    "flagged": ("Flagged", "reason"),
    "ended_incomplete": ("Ended normally, and not recorded as done", ""),
    "done": ("Recorded as done", ""),
    "refused": ("Refused the old owner's late", "write"),
    "taken_over": ("Another recoverer took over", ""),
    "decided": ("Decided", "outcome"),
    "verdict": ("Verdict", "verdict"),
}
# These leases have no worker and no task, of which the causes speak.
_CUT_SHORT = {
    Purpose.VISIT: "A person's visit was cut short",
    Purpose.LOGIN: "A check or repair of the login was cut short",
    Purpose.LEARNING: "The learning of rules was cut short",
    Purpose.MAINTENANCE: "Work on the profile's files was cut short",
}
BEGINNINGS = ("granted", "next_task")  # of an attempt
_ABOUT_A_WRITE = ("write", "excused", "write_refused", "repeat_refused")
LOGIN_WORDS = {
    LoginStatus.OK: "logged in",
    LoginStatus.LOGGED_OUT: "logged out",
    LoginStatus.UNKNOWN: "unknown",
}
# Kind of event -> its detail in words. Other kinds list their fields.
_GISTS: dict[str, Callable[[dict[str, Any]], str]] = {
    "login": lambda detail: f"{LOGIN_WORDS[detail['status']]}: {detail['reason']}",
    "approval_asked": lambda detail: (
        f"{detail['write']}; id={detail['id']}"
        + (f", a repeat of {detail['repeats']}" if detail["repeats"] else "")
    ),
    "approval": lambda detail: f"{detail['write']}: {_answer(detail)}",
    "question_asked": lambda detail: f"“{detail['message']}”; id={detail['id']}",
    "tab_taken": lambda detail: f"by {detail['by']}; id={detail['id']}",
    "question": lambda detail: _answer(detail),
    "login_attempt": lambda detail: f"attempt {detail['attempt']} of {login_status.MAX_ATTEMPTS} to log in",
    "reopened": lambda detail: f"task '{detail['id']}', which was {detail['was']}, {_remark(detail)}",
    "rest": lambda detail: f"for {detail['seconds']:.10g} s: {detail['reason']}",
    "task_moved": lambda detail: "its task left nothing here, and may go to another member of the pool",
}


class Entry(Struct, frozen=True):
    at: float
    kind: str
    title: str
    subject: str = ""
    remark: str = ""
    doubtful: bool = False
    operation: str | None = None
    markable: Write | None = None  # a doubted write that a harmless rule could have excused
    times: int = 1


def title_of(incident: Incident) -> str:
    if incidents.was_not_resumed(incident):
        return "Nobody resumed the task"
    return _ending(incident.cause, incident.purpose)


def _ending(cause: Cause, purpose: Purpose) -> str:
    if purpose not in _CUT_SHORT or cause is Cause.FLAGGED:
        return CAUSES[cause]
    return f"{_CUT_SHORT[purpose]}: {re.sub('the (worker|task)', 'its program', CAUSES[cause].lower())}"


def leading_to(incident: Incident, earlier: Iterable[Event]) -> list[Event]:
    """Of the events before its decision, newest first, those of its lease and its task. Oldest first."""
    kept, past_grant = [], False
    for event in earlier:
        if past_grant and incident.task is None:
            break
        if past_grant and event.task != incident.task:
            continue  # other tasks may have run between two of its attempts
        kept.append(event)
        past_grant = past_grant or (event.kind in BEGINNINGS and event.token <= incident.token)
    return kept[::-1]


def following(incident: Incident, later: Iterable[Event]) -> Iterator[Event]:
    """Of the events from its decision on, those about it, and what people did during its review."""
    in_review = False
    for event in later:
        own = event.incident == incident.id
        if own or in_review or (event.kind == "refused" and event.token == incident.token):
            yield event
        # A crash during a review opens a new incident, but the verdict names the first.
        if (own and event.kind == "decided") or ((own or in_review) and event.kind == "verdict"):
            in_review = event.state is State.MANUAL_REVIEW


def path(incident: Incident, events: Sequence[Event]) -> list[State]:
    """The states from the incident's lease to its decision, and after its verdict."""
    states: list[State] = []
    for event in events:
        if event.kind in BEGINNINGS and event.token == incident.token:
            states.clear()
        states.append(event.state)
        if event.kind == "decided" and event.incident == incident.id:
            break
    review = incident.evidence.open_review or incident.id
    states += [e.state for e in events if e.kind == "verdict" and e.incident == review]
    if not states and incident.outcome:  # the trail has been pruned
        states = [STATE_AFTER[incident.outcome]]
    return [state for state, _ in groupby(states)]


def reasons(incident: Incident) -> list[str]:
    return incident.reason.removesuffix(".").split("; ") if incident.reason else []


def write_of(event: Event) -> Write | None:
    """The write that the event records or counts, if any."""
    write = _write_in(event.kind, event.detail)
    return write and replace(write, at=event.at)


def _write_in(kind: str, detail: dict[str, Any]) -> Write | None:
    # Older refusals hold only a URL.
    return msgspec.convert(detail, Write) if kind in _ABOUT_A_WRITE and "risk" in detail else None


def times_of(event: Event) -> int:
    return int(event.detail.get("times", 1))


def gist(kind: str, detail: dict[str, Any]) -> str:
    """An event's detail as one line of the trail."""
    if write := _write_in(kind, detail):
        if kind == "write":
            return f"{offers.label(write)}: {write.risk}, {write.why}{_sender(write)}; id={write.id}"
        return f"{offers.label(write)}: {_count_remark(detail, write)}; times={detail['times']}"
    if kind == "answer" and "outcome" in detail:
        return f"the write {outcomes.in_words(WriteOutcome(detail['outcome']), detail['status'])}; id={detail['id']}"
    if kind in _GISTS:
        return _GISTS[kind](detail)
    return " ".join(
        f"{key}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for key, value in detail.items()
        if value not in (None, False, "")
    )


def about(write: Write) -> str:
    """What became of a write that was recorded before it left, and why it has its class."""
    if write.method == UNWATCHED:
        return f"unwatched traffic, {write.why}"
    if write.outcome and write.status is not None:
        return f"it {outcomes.in_words(write.outcome, write.status)}, {write.why}"
    unanswered = "cut off to stop a resend" if write.cut else "no answer seen"
    return f"{unanswered if write.status is None else f'answered {write.status}'}, {write.why}"


def tell(incident: Incident, events: Sequence[Event]) -> list[Entry]:
    evidence = incident.evidence
    doubted = {write.id: write for write in evidence.writes}
    answers = {e.detail["id"]: e.detail for e in events if e.kind == "answer"}
    excuses = {each: Excuse(e.detail["excuse"]) for e in events for each in e.detail.get("writes", ())}
    began = {e.detail["name"]: e for e in events if e.kind == "step_began"}  # the latest of each name
    in_trail = {e.detail["id"] for e in events if e.kind == "write"}

    entries = [_doubted(write) for write in evidence.writes if write.id not in in_trail]
    purpose = Purpose.TASK  # of the latest lease
    counts: dict[tuple[int, Entry], int] = {}  # where each sort of a lease is among the entries
    for event in events:
        detail, write = event.detail, write_of(event)
        if event.kind == "granted":
            purpose = detail.get("purpose", Purpose.TASK)
        if write and event.kind != "write":
            entry = _entry(write, event.kind, _count_remark(detail, write))
            place = counts.setdefault((event.token, replace(entry, at=0)), len(entries))
            if place == len(entries):
                entries.append(replace(entry, times=0))
            entries[place] = replace(entries[place], times=entries[place].times + times_of(event))
        elif write and write.id in doubted:
            entries.append(_doubted(doubted[write.id]))
        elif write:
            answer = answers.get(write.id, {})
            outcome = WriteOutcome(answer["outcome"]) if "outcome" in answer else None
            write = replace(write, status=answer.get("status"), outcome=outcome)
            entries.append(_settled(write, excuses.get(write.id)))
        elif event.kind == "quarantined":
            title = _ending(Cause(detail["cause"]), purpose)
            entries.append(Entry(event.at, event.kind, title, remark=detail["why"]))
        elif event.kind in _GISTS:
            title = event.kind.replace("_", " ").capitalize()
            entries.append(Entry(event.at, event.kind, title, remark=gist(event.kind, detail)))
        elif event.kind in TOLD:
            title, key = TOLD[event.kind]
            if event.kind == "verdict" and detail["by"] == f"task {incident.task}":
                title = "The task's own verdict"
            entry = Entry(event.at, event.kind, title, str(detail.get(key) or ""), _remark(detail))
            latest = event.kind == "step_began" and began[entry.subject] is event
            if latest and entry.subject in evidence.unfinished_steps:
                entry = replace(entry, remark="sensitive, never finished", doubtful=True)
            elif latest and entry.subject in evidence.recent_sensitive_steps:
                entry = replace(entry, remark="sensitive, and its task could not skip it", doubtful=True)
            entries.append(entry)
    return _without_repeats(sorted(entries, key=lambda entry: entry.at))


def _entry(write: Write, kind: str, remark: str) -> Entry:
    title = "WebSocket" if write.websocket else write.method
    return Entry(write.at, kind, title, write.url, remark + _sender(write), operation=write.operation)


def _doubted(write: Write) -> Entry:
    markable = (
        replace(write, id="", at=0, unprompted=False, replayable=None) if offers.is_ordinary(write) else None
    )
    return replace(_entry(write, "write", about(write)), doubtful=True, markable=markable)


def _settled(write: Write, excuse: Excuse | None) -> Entry:
    if excuse is None:
        return _entry(write, "write", about(write))
    known = write.why if excuse is Excuse.NEVER_SENT else about(write)
    return _entry(write, "write", f"{known}; excused: {REASONS[excuse].name}")


def _count_remark(detail: dict[str, Any], write: Write) -> str:
    if refusal := detail.get("refusal"):
        return f"refused and never sent, because {REFUSALS[refusal].why}"
    return f"excused: {REASONS[write.excuse].name if write.excuse else write.why}"


def _answer(detail: dict[str, Any]) -> str:
    by, note = detail["by"], detail["note"]
    return f"{detail['status']}{f' by {by}' if by else ''}{f' ({note})' if note else ''}; id={detail['id']}"


def _sender(write: Write) -> str:
    return f", sent by {write.by}" if write.by else ""


def _remark(detail: dict[str, Any]) -> str:
    if "by" in detail:
        tick = ": the step went through" if detail.get("step_done") else ""
        return f"by {detail['by']}{tick}" + (
            f", with the note “{detail['note']}”" if detail.get("note") else ""
        )
    if detail.get("confirmed"):
        return "sensitive, and confirmed at the site"
    return "sensitive" if detail.get("sensitive") else ""


def _without_repeats(entries: Sequence[Entry]) -> list[Entry]:
    runs = (list(run) for _, run in groupby(entries, key=lambda entry: replace(entry, at=0)))
    return [replace(run[0], times=sum(entry.times for entry in run)) for run in runs]
