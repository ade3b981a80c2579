import time

import pytest

import profilelease
from profilelease.core.leasing import leases, progress
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.profiles import retention
from profilelease.core.records import Ruling
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause, Verdict
from profilelease.services import history, snapshotting, trail_retention
from profilelease.services.context import Fleet, new_id, slug
from profilelease.services.leasing import acquiring, prepare
from profilelease.services.recovery import lapsed_leases, review
from profilelease.store import queries
from tests.support.files.directories import listed, save
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.tiers import BASIC

DAY_S = 86400


class Clock:
    def __init__(self):
        self.now = time.time()

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def fleet(database, clock, tmp_path):
    stores.add("p", directory=str(tmp_path / "profile"))
    with Fleet(clock=clock) as fleet:
        yield fleet


def begin(fleet, task=None):
    """A lease as a guard takes it, which changes a file and leaves a screenshot."""
    wanted = LeaseRequest(id=new_id(), owner=fleet.owner(), task=task)
    holder = acquiring.Search(fleet, wanted, "p", None, lambda profile: prepare.lock_and_update).run(0)
    (holder.directory / "Local State").write_text(f'{{"token": {holder.token}}}')
    holder.commit(leases.save_screenshot, holder.token, b"sealed")
    return holder


def work(fleet, task=None):
    with begin(fleet, task) as holder:
        holder.commit(progress.finish)
        assert snapshotting.take_if_possible(holder, "after a lease", clean=True) is None
        holder.release()


def count(fleet, table):
    return fleet.store.database.query(f"SELECT count(*) FROM {table}")[0][0]


def test_disk_use_stays_bounded_with_nobody_pruning(fleet, clock, home):
    work(fleet, "order-1")
    for _ in range(5 * trail_retention.EVERY_TOKENS):
        clock.now += 30 * DAY_S
        work(fleet)
    turn = trail_retention.EVERY_TOKENS
    assert count(fleet, "events") < retention.FEWEST_EVENTS + turn
    assert max(count(fleet, "screenshots"), count(fleet, "tasks")) < turn
    assert len(list(home.glob("snapshots/*/*.manifest.age"))) <= retention.NEWEST + snapshotting.SLACK
    with pytest.raises(profilelease.AlreadyDone):
        begin(fleet, "order-1")


def test_a_busy_profile_is_bounded_by_number_too(fleet):
    def chatter(s):
        change = leases.Change(s)
        for _ in range(1000):
            change.note("chatter")
        return change

    for _ in range(13):
        fleet.store.update("p", chatter)
    work(fleet)
    before = count(fleet, "events")
    assert history.prune(fleet, None, 90).events == before - count(fleet, "events") > 2000
    assert count(fleet, "events") >= retention.MOST_EVENTS


@BASIC
def test_an_open_incident_keeps_all_that_it_needs(fleet, clock, home):
    for _ in range(7):
        clock.now += DAY_S
        work(fleet)
    clock.now += 1
    with begin(fleet, "order-1") as holder:
        holder.commit(progress.flag, "logged out")
    lapsed_leases.finish(lapsed_leases.quarantine(fleet, "p", holder.token, Ending(Cause.TASK_FAILED)))
    choice = {each.id for each in listed("p")[:7]}
    screenshots = [
        home / f"screenshots/{slug('p')}-{each}.jpg" for each in (1, fleet.store.read("p").incident.id)
    ]
    screenshots[0].parent.mkdir()
    for screenshot in screenshots:
        screenshot.touch()

    for visit in range(40):
        clock.now += 10 * DAY_S
        save(fleet, "p", visit)
    assert history.prune(fleet, None, 0).snapshots > 20
    assert choice <= {each.id for each in listed("p")}
    for each in listed("p"):
        fleet.snapshots("p").verify(each.id)
    first = queries.events(fleet.store, "p")[0]
    assert (first.kind, first.task) == ("granted", "order-1")
    assert queries.sealed_screenshot(fleet.store, "p", holder.token)
    assert [screenshot.exists() for screenshot in screenshots] == [False, True]

    review.resolve(fleet, "p", Ruling(verdict=Verdict.CANCEL, by="a test"))
    history.prune(fleet, "p", 0)
    assert not choice & {each.id for each in listed("p")}


@BASIC
def test_prune_beside_a_running_lease(tmp_path):
    stores.add("p", directory=str(tmp_path))
    with Fleet() as fleet:
        for text in range(12):
            save(fleet, "p", text)
    with profilelease.acquire("p") as lease:
        pruned = report("prune", "--days", 0)
        assert (pruned["busy"], pruned["snapshots"], pruned["tasks"]) == (["p"], 0, 0)
        lease.checkpoint("still mine")
    assert stores.profile("p").incident is None
    assert "tasks without an id 1" in cli("prune", "p", "--days", 0).stdout
    assert len(listed("p")) <= retention.NEWEST + 1
    cli("prune", "nobody", code=2)
