import json
import re
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from profilelease.cli.commands import marks
from profilelease.cli.group import cli
from profilelease.guard.control.calls import Calls
from profilelease.protocol import calls, results, wire
from profilelease.protocol.calls import By
from profilelease.protocol.errors import InvalidInput, LeaseLost

ANYONE = ~By(0)


def test_the_guard_answers_every_call_but_the_server_s_own():
    assert set(Calls._handlers(Mock(), None)) == set(calls.made_by(~By.CONNECTION))


@pytest.mark.parametrize("kind", calls.made_by(~By.WORKER), ids=lambda kind: kind.method)
def test_a_call_is_unknown_to_whoever_may_not_make_it(kind):
    with pytest.raises(InvalidInput, match="ProfileLease has the methods") as refusal:
        calls.load(kind.method, {}, ~kind.by)
    assert kind.method not in re.findall(r"\w+", str(refusal.value))


@pytest.mark.parametrize("method", calls.CALLS)
def test_every_call_refuses_an_unknown_key(method):
    with pytest.raises(InvalidInput, match=f"{method} has no parameter 'sensitve'"):
        calls.load(method, {"sensitve": True}, ANYONE)


@pytest.mark.parametrize(
    "call",
    [
        calls.Checkpoint("cart", {"items": [1, None]}),
        calls.EndStep("pay"),
        calls.EndStep("pay", confirmed=False),
        calls.NextTask(None),
        calls.Upload(file="a", data="AAAA"),
        calls.Presence(1.5, ("helper",)),
        calls.RemoteMark("flag", None),
    ],
    ids=lambda call: call.method,
)
def test_a_call_arrives_as_it_was_sent(call):
    arrived = calls.load(call.method, json.loads(json.dumps(call.params())), ANYONE)
    assert (type(arrived), arrived) == (type(call), call)


@pytest.mark.parametrize(
    ("method", "params", "told"),
    [
        ("endStep", {"name": "pay", "confirmed": None}, "`confirmed` is null"),
        ("beginStep", {"name": "pay", "sensitive": "yes"}, "`sensitive` must be true or false"),
        ("beginStep", {}, "The step's name must be text"),
        ("resolve", {}, "resolve needs `went_through`"),
        ("nextTask", {}, "nextTask needs `task`"),
        ("flag", {"reason": " "}, "needs a reason"),
        ("rest", {"seconds": -1, "reason": "429"}, "Give a number of seconds"),
        ("ask", {"message": ""}, "needs a message"),
        ("ask", {"message": "a", "within": 1e9}, "Give a number of seconds"),
        ("getLease", [], "takes an object"),
    ],
)
def test_an_unclear_mark_is_refused(method, params, told):
    with pytest.raises(InvalidInput, match=told):
        calls.load(method, params, By.WORKER)


def test_a_reply_arrives_as_its_record_even_from_a_newer_guard():
    doubt = results.Doubt("i", "why", "pay", (results.SentWrite("POST", "https://a/", None, 504),))
    summary = results.Summary("p", "t", 3, 2, results.Checkpoint("cart", [1]), ("fill",), doubt)
    assert calls.GetLease().load_reply(json.loads(wire.encode(summary)) | {"newer": 1}) == summary


@pytest.mark.parametrize(
    "line",
    [
        "checkpoint a",
        "logged-out a",
        "rest 1 a",
        "next-task",
        "denials",
        "ask a",
        "step a -- true",
        "once a --check true -- true",
    ],
)
def test_every_shell_mark_exits_with_74_when_its_lease_is_lost(line, monkeypatch):
    monkeypatch.setattr(marks, "current", Mock(side_effect=LeaseLost("The lease is over.")))
    assert CliRunner().invoke(cli, line).exit_code == 74


def test_a_call_with_no_reply_gives_none():
    assert calls.Flag("why").load_reply({"warnings": ["a write was refused"]}) is None
