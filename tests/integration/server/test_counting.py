"""Counts, the review queue and search, against a plain reading of every profile."""

import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from benchmarks.filling import fill
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases, progress
from profilelease.core.records import Ruling
from profilelease.core.recovery import verdicts
from profilelease.core.states import State, Verdict
from profilelease.protocol.errors import LeaseLost
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from profilelease.store import console_queries, queries, tallies
from profilelease.store.console_queries import Group
from profilelease.store.rows import as_json
from tests.support.product import histories, stores


@pytest.fixture
def fleet(database):
    with Fleet() as fleet:
        yield fleet


def rule(fleet, name, verdict):
    fleet.store.update(name, lambda s: verdicts.resolve(s, Ruling(verdict=verdict, by="test"), None))


def counts(fleet):
    counted = +Counter(tallies.by_state(tallies.read(fleet.store)))
    assert counted == Counter(s.profile.state for s in queries.all_profiles(fleet.store))
    return counted


def test_counts_follow_every_move_and_outlive_the_trail(fleet):
    fill(fleet, 7, 100)
    assert fleet.store.database.query("SELECT count(*) FROM events") == [(100,)]
    histories.grant(fleet, "p000000")
    histories.resumable(fleet, "p000001", "a")
    first, second = (histories.in_review(fleet, name) for name in ("p000003", "p000002"))
    registration.remove(fleet, "p000004")
    assert counts(fleet) == {"held": 1, "resume_pending": 1, "manual_review": 2, "available": 2}

    visit = histories.grant(fleet, "p000003", kind=LeaseKind.WINDOW)
    assert counts(fleet)["held"] == 2
    histories.crash(fleet, "p000003", visit)  # a second incident, but the same review
    assert console_queries.reviews(fleet.store, after="", limit=9) == [first, second]
    assert console_queries.reviews(fleet.store, after=first.id, limit=9) == [second]
    with pytest.raises(LeaseLost):
        histories.apply(fleet, "p000003", visit, leases.heartbeat)
    rule(fleet, "p000003", Verdict.RESUME)
    stores.add("p000004")
    fleet.store.database.commit([("DELETE FROM events", ())])

    assert counts(fleet) == {"held": 1, "resume_pending": 2, "manual_review": 1, "available": 3}
    assert console_queries.reviews(fleet.store, after="", limit=9) == [second]
    totals = tallies.read(fleet.store)
    assert totals["incidents"] == {"worker_crashed manual_review": 3, "worker_crashed resume_pending": 1}
    assert (totals["refused"], totals["reviews"]) == ({"": 1}, {"": 1})
    for name, observed in (("decision", 4), ("review", 1)):
        assert sum(amount for label, amount in totals[name].items() if label != "sum") == observed


def test_a_plain_lease_touches_no_tally(postgres):
    with Fleet() as fleet:
        fill(fleet, 1, 1)
        tallies.read(fleet.store)
        token = histories.grant(fleet, "p000000")
        for step in (leases.heartbeat, progress.finish, leases.release):
            histories.apply(fleet, "p000000", token, step)
        assert fleet.store.database.query("SELECT * FROM tally_changes") == []


def test_changes_do_not_pile_up_where_nobody_reads_them(postgres):
    with Fleet() as fleet:
        database = fleet.store.database
        database.commit(
            [("INSERT INTO tally_changes SELECT 'refused', '', 1 FROM generate_series(1, 40000)", ())]
        )
        assert database.query("SELECT count(*) FROM tally_changes") == [(0,)]
        assert tallies.read(fleet.store)["refused"] == {"": 40_000}


def test_many_writers_and_readers_lose_no_count(fleet):
    fill(fleet, 4, 4)

    def work(number):
        with Fleet() as own:
            for _ in range(5):
                histories.in_review(own, f"p{number:06}")
                tallies.read(own.store)
                rule(own, f"p{number:06}", Verdict.DONE)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert counts(fleet) == {"available": 4}
    assert tallies.read(fleet.store)["incidents"] == {"worker_crashed manual_review": 20}


def test_an_older_store_is_counted_when_it_is_upgraded(database):
    with stores.in_the_first_format(), Fleet() as fleet:
        fill(fleet, 3, 3)
        waiting = [histories.in_review(fleet, name) for name in ("p000000", "p000001")]
        histories.grant(fleet, "p000001", kind=LeaseKind.WINDOW)
        for name in ("p000000", "p000002"):  # today's code would count them in a table that is not there yet
            old = fleet.store.read(name).profile
            new = replace(old, enabled=False, version=old.version + 1)
            sql = "UPDATE profiles SET version = ?, body = ? WHERE name = ?"
            fleet.store.database.commit([(sql, (new.version, as_json(new), name))])
    with Fleet() as fleet:
        assert counts(fleet) == {"manual_review": 1, "held": 1, "available": 1}
        assert console_queries.reviews(fleet.store, after="", limit=9) == waiting
        assert tallies.read(fleet.store)["out_of_use"] == {"": 1}
        registration.enable(fleet, "p000002", True, "ann")
        assert tallies.read(fleet.store)["out_of_use"] == {"": 0}
        assert len(console_queries.matching_names(fleet.store, start="P", limit=9)) == 3


def test_every_mix_of_filters_pages_through_each_match_once(fleet):
    accounts = {
        "Shop-1": "shop@a",
        "shop-2": None,
        "shop_3": "zed",
        "bank": "Shopper",
        "100%": "Élan",
        "gone": "shoo",
    }
    for number, (name, account) in enumerate(accounts.items()):
        stores.add(name, account="earlier", tags=["eu"] * (number % 2) + ["EU"] * (number % 3 == 0))
        registration.configure(fleet, name, {"account": account})
    registration.remove(fleet, "gone")
    for name in ("shop-2", "shop_3"):
        histories.in_review(fleet, name)
    for name in ("bank", "shop_3"):
        registration.enable(fleet, name, False, "ann")
    every = [s.profile for s in queries.all_profiles(fleet.store)]

    starts = (None, "SHO", "shop_", "z", "%", "100%", "Él", "earl")
    groups = {
        Group.IN_REVIEW: ("shop-2", "shop_3"),
        Group.OUT_OF_USE: ("bank", "shop_3"),
        Group.FREE: ("Shop-1", "100%"),
    }
    assert console_queries.tag_spellings(fleet.store, "Eu") == ["EU", "eu"]
    for state, tags, start in itertools.product(
        (None, State.AVAILABLE, State.MANUAL_REVIEW, *groups), ([], ["eu"], ["EU", "eu"]), starts
    ):
        found = [""]
        while page := console_queries.matching_names(
            fleet.store, among=state, tags=tags, start=start, after=found[-1]
        ):
            found.append(page[0])
            assert len(found) <= len(accounts)
        assert sorted(found[1:]) == sorted(
            p.name
            for p in every
            if (state in (None, p.state) or p.name in groups.get(state, ()))
            and (not tags or set(tags) & set(p.options.tags))
            and any(
                text.lower().startswith((start or "").lower()) for text in (p.name, p.options.account or "")
            )
        ), (state, tags, start)
