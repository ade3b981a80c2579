"""What the store keeps beside a task's row: its earlier steps, and its checkpoint until that is spare."""

import json
import random
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from profilelease.core.change import Change
from profilelease.core.leasing import leases, progress
from profilelease.core.profiles import registry
from profilelease.core.records import Options, Status, StoredCheckpoint, Task
from profilelease.core.writes.ledger import Ledger, Step
from profilelease.protocol.errors import AlreadyDone, StepAlreadyDone
from profilelease.services import history, trail_retention
from profilelease.services.context import Fleet
from profilelease.services.recovery import review
from profilelease.store import console_queries, queries, rows, task_rows
from profilelease.store.database import migration_files
from tests.support.product.histories import apply, crash, grant

DAY_S = 86_400
LARGE, SMALL = "x" * 2000, "order 1042"


@pytest.fixture
def clock():
    return [1e9]


@pytest.fixture
def fleet(database, clock):
    with Fleet(clock=lambda: clock[0]) as fleet:
        assert fleet.store.commit([registry.add(fleet.store.read("p", or_blank=True), Options())])
        yield fleet


def set_finished(fleet, finished):
    def rule(s):
        change = Change(s)
        change.set_task(ledger=replace(s.task.ledger, finished=dict(finished)))
        return change

    fleet.store.update("p", rule)


def many(count):
    return {f"step-{number}": True for number in range(count)}


def step(fleet, token, name):
    apply(fleet, "p", token, progress.begin_step, Step(name, sensitive=True))
    apply(fleet, "p", token, progress.end_step, name, True)


def finish(fleet, task, data, steps=0):
    token = grant(fleet, "p", task)
    set_finished(fleet, many(steps))
    apply(fleet, "p", token, progress.checkpoint, StoredCheckpoint("last", json.dumps(data)))
    apply(fleet, "p", token, progress.finish)
    apply(fleet, "p", token, leases.release)


def told(fleet, task):
    with pytest.raises(AlreadyDone) as done:
        grant(fleet, "p", task)
    return tuple(done.value.checkpoint)


def count(fleet, table):
    return fleet.store.value(f"SELECT count(*) FROM {table}")


def test_every_reader_finds_the_steps_in_order_after_any_change(fleet, monkeypatch):
    monkeypatch.setattr(task_rows, "MAX_STEPS_IN_ROW", 3)
    grant(fleet, "p", "t")
    finished, dice = {}, random.Random(1)
    with Fleet() as other:
        for _ in range(300):
            for _ in range(dice.choice([1, 1, 1, 2, 5])):
                name, roll = f"é{dice.randrange(40)}", dice.random()
                if roll < 0.2:
                    finished.pop(name, None)
                elif roll < 0.22:
                    finished.clear()
                else:
                    finished[name] = dice.random() < 0.5
            set_finished(fleet, finished)
            for task in (
                fleet.store.read("p").task,
                other.store.task("t"),
                queries.page_of_profiles(other.store)[0].task,
                console_queries.situations(other.store, ["p"])[0].task,
                console_queries.latest_tasks(other.store, "p", after=(2e9, ""), limit=1)[0][1],
            ):
                assert list(task.ledger.finished.items()) == list(finished.items())
            assert count(fleet, "earlier_steps") == bool(task.earlier_steps)


def test_a_late_step_writes_little_and_an_early_one_stays_finished(fleet):
    token = grant(fleet, "p", "t")
    set_finished(fleet, many(9000))
    with patch.object(fleet.store.database, "commit", wraps=fleet.store.database.commit) as commit:
        for number in range(120):
            step(fleet, token, f"late-{number}")
    assert sum(len(str(call)) > 10_000 for call in commit.call_args_list) == 1
    with Fleet(clock=fleet.store.now) as other:
        for name in ("step-0", "late-0", "late-119"):
            with pytest.raises(StepAlreadyDone):
                step(other, token, name)


def test_a_reader_that_is_overtaken_reads_again(fleet):
    grant(fleet, "p", "t")
    set_finished(fleet, many(200))
    with Fleet(clock=fleet.store.now) as reader:
        query = reader.store.database.query

        def overtaken(sql, values=()):
            if "earlier_steps" in sql and len(fleet.store.task("t").ledger.finished) == 200:
                set_finished(fleet, many(150))
            return query(sql, values)

        with patch.object(reader.store.database, "query", overtaken):
            assert reader.store.read("p").profile == fleet.store.read("p").profile
        assert reader.store.read("p").task.ledger.finished == many(150)


def test_steps_go_with_their_task(fleet):
    finish(fleet, "t", SMALL, steps=200)
    finish(fleet, None, SMALL, steps=200)
    assert count(fleet, "earlier_steps") == 2
    assert "step-0" in review.reopen(fleet, "t", "a test", "").warning
    assert trail_retention.trim(fleet, "p", -1).tasks == 1
    assert count(fleet, "earlier_steps") == 0


def test_a_large_checkpoint_goes_90_days_after_its_task_ended_and_the_task_stays_done(fleet, clock):
    finish(fleet, "large", LARGE, steps=200)
    finish(fleet, "small", SMALL)
    token = grant(fleet, "p", "slow")
    apply(fleet, "p", token, progress.checkpoint, StoredCheckpoint("half", json.dumps(LARGE)))
    crash(fleet, "p", token)
    clock[0] += 89 * DAY_S
    assert history.prune(fleet, None, 90).checkpoints == 0
    finish(fleet, "slow", LARGE)
    clock[0] += 2 * DAY_S
    assert [history.prune(fleet, None, 90).checkpoints for _ in range(2)] == [1, 0]
    assert [told(fleet, task)[1] for task in ("large", "small", "slow")] == [None, SMALL, LARGE]
    assert (count(fleet, "checkpoints"), fleet.store.task("large").ledger.finished) == (2, many(200))


def test_a_done_task_keeps_its_checkpoint_while_its_profile_has_it(fleet):
    token = grant(fleet, "p", "t")
    apply(fleet, "p", token, progress.checkpoint, StoredCheckpoint("last", json.dumps(LARGE)))
    apply(fleet, "p", token, progress.finish)
    assert trail_retention.trim(fleet, "p", -1).checkpoints == 0
    apply(fleet, "p", token, leases.release)
    assert trail_retention.trim(fleet, "p", -1).checkpoints == 1


def test_a_task_that_is_reopened_during_a_prune_keeps_its_new_checkpoint(fleet):
    finish(fleet, "t", LARGE)
    with Fleet(clock=fleet.store.now) as pruner:
        commit = pruner.store.database.commit

        def late(statements):
            if fleet.store.task("t").status is Status.DONE:
                review.reopen(fleet, "t", "a test", "")
                token = grant(fleet, "p", "t")
                apply(fleet, "p", token, progress.checkpoint, StoredCheckpoint("new", json.dumps(LARGE)))
            commit(statements)

        with patch.object(pruner.store.database, "commit", late):
            trail_retention.trim(pruner, "p", -1)
    task = fleet.store.task("t")
    assert (task.status, json.loads(task.checkpoint.data)) == (Status.OPEN, LARGE)


def test_the_tasks_of_earlier_formats_keep_their_meaning(database):
    def row(name, data, digest="", status=Status.DONE):
        mark = StoredCheckpoint("last", "" if digest else json.dumps(data), digest)
        task = Task(id=name, profile="p", status=status, checkpoint=mark, ledger=Ledger(finished=many(300)))
        beside = [("INSERT INTO checkpoints VALUES (?, ?, ?)", (name, digest, json.dumps(data)))]
        return [
            ("INSERT INTO tasks VALUES (?, 'p', 1, 0, ?)", (name, rows.as_json(task))),
            *beside * bool(digest),
        ]

    earlier = migration_files()[:3]
    with patch("profilelease.store.database.migration_files", lambda: earlier), Fleet() as fleet:
        fleet.store.commit([registry.add(fleet.store.read("p", or_blank=True), Options())])
        fleet.store.database.commit(
            row("2", LARGE)
            + row("3", LARGE, "a")
            + row("small-2", SMALL)
            + row("small-3", SMALL, "b")
            + row("open", LARGE, status=Status.OPEN)
        )
    with Fleet() as fleet:
        assert told(fleet, "2") == told(fleet, "3") == ("last", LARGE)
        assert history.prune(fleet, None, 90).checkpoints == 2
        assert told(fleet, "2") == told(fleet, "3") == ("last", None)
        assert told(fleet, "small-2") == told(fleet, "small-3") == ("last", SMALL)
        step(fleet, grant(fleet, "p", "open"), "next")
        task = fleet.store.task("open")
        assert (task.ledger.finished, json.loads(task.checkpoint.data)) == (many(300) | {"next": True}, LARGE)
