"""A small chaos run, and proof that its judge can fail. `make chaos` is the real one."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.proof.chaos import judge
from tests.proof.chaos.judge import Strike
from tests.support.needs import ROOT, need


@pytest.mark.timeout(600)
def test_a_few_faults_break_no_promise():
    need("chromium-headless-shell")
    options = "--faults=4 --profiles=2 --database=sqlite --pauses=0 --seed=1"
    command = [sys.executable, "-m", "tests.proof.chaos", *options.split()]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=590)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Every promise was kept." in done.stdout


def seen(time, who, path="/echo", cookie=None, user="ann"):
    return SimpleNamespace(time=time, who=who, method="GET", path=path, cookie=cookie, user=user, fields={})


def test_the_judge_sees_an_old_owner_after_a_new_one():
    assert not judge.overlaps([seen(0, "a:9"), seen(1, "b:2"), seen(2, "a:10")])
    assert judge.overlaps([seen(0, "a:9"), seen(1, "a:10"), seen(2, "a:9")])


def test_the_judge_counts_lost_updates():
    update = SimpleNamespace(method="POST", path="/counter", fields={"value": "1"})
    assert judge.lost_updates(SimpleNamespace(requests=[update, seen(0, "a:1"), update], counter=1)) == (2, 1)


def test_the_judge_counts_orders():
    orders = [SimpleNamespace(ref=ref) for ref in "aab"]
    shop = SimpleNamespace(orders=lambda ref=None: [each for each in orders if ref in (None, each.ref)])
    assert judge.duplicate_orders(shop) == ["2 orders for a"]
    assert judge.missing_orders(shop, "abc") == ["no order for the finished task c"]


@pytest.mark.parametrize(("fault_at", "broken"), [(1.05, False), (1.15, True), (-3, True), (None, True)])
def test_the_judge_excuses_a_lost_login_only_within_a_second_of_the_fault(fault_at, broken):
    requests = [
        seen(0.0, "a:1", "/account", cookie="old"),
        seen(0.1, "a:1", cookie="new"),
        seen(5.0, "a:3", "/account", cookie="old", user=None),
    ]
    strikes = [Strike(fault_at, "killed", "a:1")] if fault_at else []
    assert bool(judge.logins(requests, strikes)[0]) == broken
