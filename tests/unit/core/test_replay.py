"""What the replay keeps within its bounds, and where it opens."""

import json

import pytest

from profilelease.core.records import Evidence, Incident
from profilelease.core.recovery import replay, replay_timeline
from profilelease.core.recovery.replay import Action, Doing, Frame, Occasion
from profilelease.core.recovery.timeline import Entry
from profilelease.core.states import Cause
from profilelease.core.writes.ledger import Risk, Write


def kept(*occasions, size_bytes=1, done=()):
    """The times of those that stay. Each is taken a second after the last."""
    frames = ()
    for at, occasion in enumerate(occasions):
        new = Frame(at, Occasion(occasion), None, "", size_bytes)
        frames = replay.with_frame(frames, new, [each for each in done if each.at < at])
    return [frame.at for frame in frames]


def test_the_frames_of_an_order_outlast_any_browsing():
    assert kept("page", "write", "outcome", *["page"] * 100) == [1, 2, *range(93, 103)]


def test_the_latest_frames_outlast_any_orders():
    assert kept(*["write"] * 20, *["page"] * 10) == [*range(12, 20), *range(26, 30)]


def test_large_frames_are_fewer():
    assert kept(*["page"] * 10, size_bytes=replay.MAX_BYTES // 2) == [8, 9]


def test_waiting_keeps_one_frame_for_each_action():
    assert kept("page", *["later"] * 30, done=[Action(9.5, Doing.CLICK)]) == [0, 9, 30]


def test_actions_are_bounded():
    actions = ()
    for at in range(300):
        actions = replay.with_action(actions, Action(at, Doing.CLICK))
    assert [each.at for each in actions] == list(range(200, 300))


@pytest.mark.parametrize(
    ("method", "params", "doing"),
    [
        ("Input.dispatchMouseEvent", {"type": "mousePressed"}, "click"),
        ("Input.dispatchMouseEvent", {"type": "mouseMoved"}, None),
        ("Input.dispatchTouchEvent", {"type": "touchStart"}, "click"),
        ("Input.dispatchKeyEvent", {"type": "keyDown", "key": "a"}, "type"),
        ("Input.dispatchKeyEvent", {"type": "keyUp", "key": "a"}, None),
        ("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"}, "enter"),
        ("Input.dispatchKeyEvent", {"type": "keyUp", "key": "Enter"}, None),
        ("Input.insertText", {"text": "Enter"}, "type"),
        ("Runtime.evaluate", {"expression": "pay()"}, None),
    ],
)
def test_a_command_has_a_persons_word(method, params, doing):
    assert replay.doing_of(method, json.dumps(params).encode()) == doing


@pytest.mark.parametrize(
    ("order_at", "doubts_at", "number"),
    [(25, [15, 25, 35], 2), (None, [15, 35], 3), (None, [], 4), (5, [5], 1)],
    ids=["the order and not a later tag", "the last doubt", "no doubt", "a doubt older than the frames"],
)
def test_it_opens_at(order_at, doubts_at, number):
    order = Write(at=order_at, method="POST", url="/pay", risk=Risk.SENSITIVE, why="")
    evidence = Evidence(writes=(order,) if order_at else ())
    incident = Incident(
        id="i", profile="p", task=None, token=1, cause=Cause.WORKER_CRASHED, opened_at=50, evidence=evidence
    )
    entries = [Entry(at, "write", "POST", doubtful=True) for at in doubts_at]
    frames = [Frame(at, Occasion.PAGE, None, "", 1) for at in (10, 20, 30, 40)]
    assert replay_timeline.opening_frame(incident, entries, frames) == number
