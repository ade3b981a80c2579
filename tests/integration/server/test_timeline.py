"""The timeline names each write's operation, and the reason that excused it."""

import pytest
from msgspec.structs import replace

from profilelease.core.leasing import leases, progress
from profilelease.core.leasing.progress import Count
from profilelease.core.records import Event, StoredCheckpoint
from profilelease.core.recovery import timeline
from profilelease.core.states import State
from profilelease.core.writes.ledger import Excuse, Risk, Write
from profilelease.core.writes.refusals import Refusal
from profilelease.services import console_views
from profilelease.services.context import Fleet
from tests.support.product import histories, stores

AJAX = Write(method="POST", url="https://blog.example/ajax", risk=Risk.PLAIN, why="an ordinary write")


def write(operation, **fields):
    return replace(AJAX, operations=(operation,), **fields)


@pytest.fixture
def fleet():
    stores.add("blog")
    with Fleet() as fleet:
        yield fleet


def test_every_write_has_its_operation_and_its_reason(fleet):
    token = histories.grant(fleet, "blog", "reply-1")
    beat = write("heartbeat", risk=Risk.HARMLESS, excuse=Excuse.RULE)
    for rule, *arguments in [
        (progress.count, [Count(beat, None, 2)]),
        (progress.request, write("draft", id="a")),
        (progress.answer, "a", 200),
        (progress.checkpoint, StoredCheckpoint("drafted")),
        (progress.request, write("poll", id="b")),
        (progress.never_sent, "b"),
        (
            progress.count,
            [Count(replace(beat, unprompted=True), None, 5), Count(write("like"), Refusal.READ_ONLY, 3)],
        ),
        (progress.request, write("reply", id="c")),
        (leases.record_event, "repeat_refused", {"url": "https://blog.example/old"}),
    ]:
        histories.apply(fleet, "blog", token, rule, *arguments)
    entries = console_views.story(fleet, histories.crash(fleet, "blog", token)).entries
    assert [
        (e.operation, e.times, e.remark, e.doubtful, bool(e.markable)) for e in entries if e.operation
    ] == [
        ("heartbeat", 7, "excused: a harmless rule", False, False),
        (
            "draft",
            1,
            "it was accepted (answered 200), an ordinary write; excused: the worker's word",
            False,
            False,
        ),
        ("poll", 1, "an ordinary write; excused: never sent", False, False),
        ("like", 3, "refused and never sent, because the lease is read-only", False, False),
        ("reply", 1, "no answer seen, an ordinary write", True, True),
    ]
    assert [e.subject for e in entries if e.kind == "repeat_refused"] == ["https://blog.example/old"]


@pytest.mark.parametrize(("by", "title"), [("task order-1", "The task's own verdict"), ("ann", "Verdict")])
def test_a_tasks_own_verdict_is_told_from_a_persons(fleet, by, title):
    incident = histories.in_review(fleet, "blog", "order-1")
    detail = {"verdict": "resume", "by": by, "step_done": True}
    event = Event(
        at=2e9, kind="verdict", token=3, state=State.HELD, task="order-1", incident=incident.id, detail=detail
    )
    entry = timeline.tell(incident, [event])[-1]
    assert (entry.title, entry.remark) == (title, f"by {by}: the step went through")
