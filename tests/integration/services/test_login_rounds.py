"""The schedule of `check --every`, on a real store with a clock of the test's own."""

import itertools
from collections import defaultdict

from profilelease.core.change import Change
from profilelease.core.logins import login_status
from profilelease.core.logins.login_check import Finding
from profilelease.core.profiles import registry
from profilelease.core.records import LoginStatus, Options
from profilelease.logins import rounds
from profilelease.logins.keeper import TURN_START_S, Turns
from profilelease.logins.rounds import Schedule, Selection
from profilelease.services.context import Fleet

CHECKED = Options(check_url="https://shop.example/me", logged_in="#me")


def found(status):
    def rule(s):
        login_status.record(change := Change(s), status, "")
        return change

    return rule


def add(store, count):
    names = [f"shop-{n:04}" for n in range(count)]
    assert store.commit([registry.add(store.read(name, or_blank=True), CHECKED) for name in names])
    return names


def test_checks_are_spread_out_and_each_comes_once_in_a_period(monkeypatch):
    now, every_s, times = 1000.0, 600, defaultdict(list)
    monkeypatch.setattr(rounds, "uptime_s", lambda: now)
    with Fleet(clock=lambda: now) as fleet:
        names = add(fleet.store, 1100)  # more than a page
        schedule = Schedule(Selection(fleet.store, (), None), every_s, repairs=False)
        while (now := now + 0.1) < 1000 + 2.3 * every_s:
            if name := schedule.next():
                times[name].append(now)
                fleet.store.update(name, found(LoginStatus.OK))

    assert all(len(times[name]) >= 2 for name in names)
    gaps = [b - a for each in times.values() for a, b in itertools.pairwise(each)]
    assert every_s <= min(gaps) <= max(gaps) < 1.3 * every_s
    starts = sorted(itertools.chain(*times.values()))
    assert min(b - a for a, b in itertools.pairwise(starts)) > 0.4


def test_every_logged_out_profile_is_reached_long_before_its_period_ends(monkeypatch):
    now, reached = 1000.0, set()
    monkeypatch.setattr(rounds, "uptime_s", lambda: now)
    with Fleet(clock=lambda: now) as fleet:
        disabled, *names = add(fleet.store, 250)
        for name in (disabled, *names):
            fleet.store.update(name, found(LoginStatus.LOGGED_OUT))
        fleet.store.update(disabled, lambda s: registry.enable(s, False))
        schedule = Schedule(Selection(fleet.store, (), None), 3600, repairs=True)
        while (now := now + 1) < 1005:
            reached.update(iter(schedule.next, None))

    assert reached == set(names)


def test_without_a_login_page_only_one_is_due_until_the_check_passes_somewhere():
    now = 1000.0

    def change(name, rule, *arguments):
        def apply(s):
            rule(made := Change(s), *arguments)
            return made

        store.update(name, apply)

    def due():
        return [name for name in names if schedule.is_due(store.read(name))]

    with Fleet(clock=lambda: now) as fleet:
        store = fleet.store
        names = first, second, asked = add(store, 3)
        for name in names:
            change(
                name, login_status.record_check, Finding(LoginStatus.LOGGED_OUT, "", inferred=name != asked)
            )
        schedule = Schedule(Selection(store, (), None), 3600, repairs=True)
        turns = Turns(store, store.read(first).profile)
        assert [turns.take(store.read(name)) for name in (first, second)] == [None, first]
        assert due() == [first, asked]
        now += TURN_START_S  # its process has died
        assert due() == names

        for _ in range(login_status.MAX_ATTEMPTS):  # its password is wrong
            change(first, login_status.begin_attempt)
            change(first, login_status.record_check, Finding(LoginStatus.LOGGED_OUT, "", inferred=True))
        assert due() == [asked]
        turns.note_pass()
        assert due() == [second, asked]
