"""One profile's storage hangs. That holds up no other profile, and keeps no lease alive for ever."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from profilelease.core.leasing import phases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.terms import Terms
from profilelease.services import rounds, snapshotting
from profilelease.services.context import Fleet, new_id
from profilelease.services.leasing import acquiring, maintenance, prepare
from profilelease.services.profiles import registration
from profilelease.services.recovery import lapsed_leases
from tests.support.waiting import until

SHORT = Terms(ttl_s=0.5, grace_s=0)


@pytest.fixture
def fleet():
    with Fleet() as opened:
        for name in ("slow", "quick"):
            registration.add(opened, name, {})
        yield opened


@pytest.fixture
def background(fleet):
    with ThreadPoolExecutor() as threads:
        yield threads.submit


@pytest.fixture
def hang(fleet, background, monkeypatch):
    """Storing anything of the profile `slow` waits until `over` is set."""
    put, reached, over = fleet.blobs.put, threading.Event(), threading.Event()

    def hanging_put(path, data):
        if path.startswith("slow-"):
            reached.set()
            over.wait()
        put(path, data)

    monkeypatch.setattr(fleet.blobs, "put", hanging_put)
    yield reached, over
    over.set()


def use(holder):
    (holder.directory / "Default").mkdir()
    (holder.directory / "Default/Preferences").write_text("{}")
    (holder.directory / "Local State").write_text("{}")


def let_lapse(fleet, name):
    request = LeaseRequest(id=new_id(), owner=fleet.owner(), terms=SHORT)
    with acquiring.Search(fleet, request, name, None, lambda _: prepare.lock_and_update).run(0) as holder:
        use(holder)
    until(lambda: is_overdue(fleet, name) or fleet.store.read(name).profile.token > holder.token)


def is_overdue(fleet, name):
    s = fleet.store.read(name)
    return s.profile.due_at is not None and s.now > s.profile.due_at


def test_a_slow_recovery_holds_up_no_other(fleet, background, hang):
    reached, over = hang
    let_lapse(fleet, "slow")
    decisions = rounds.decisions(fleet, None, print)
    first = background(next, decisions)
    assert reached.wait(60)
    let_lapse(fleet, "quick")

    assert first.result(30).profile == "quick"
    over.set()
    assert next(decisions).profile == "slow"


def test_a_recoverer_that_makes_no_progress_is_replaced(fleet, background, hang, monkeypatch):
    monkeypatch.setattr(phases, "RECOVERY_S", 1)
    monkeypatch.setattr("profilelease.services.recovery.gather_evidence.STAGE_S", 0.1)
    reached, over = hang
    let_lapse(fleet, "slow")
    hung = background(lapsed_leases.recover, fleet, "slow")
    assert reached.wait(60)

    incident = until(lambda: lapsed_leases.recover(fleet, "slow").decided, "a decision", timeout_s=30)
    assert incident.outcome == "manual_review"  # the first recoverer still has the directory lock
    over.set()
    assert hung.result(60).waiting == "Another recoverer has taken over."


@pytest.fixture
def short_maintenance(monkeypatch):
    monkeypatch.setattr(phases, "RECOVERY_S", 1)
    monkeypatch.setattr(maintenance, "LeaseRequest", partial(LeaseRequest, terms=SHORT))


def test_maintenance_that_makes_no_progress_lets_its_lease_lapse(fleet, background, hang, short_maintenance):
    def take_a_snapshot():
        with maintenance.prepared_lease(fleet, "slow") as holder:
            use(holder)
            snapshotting.take(holder, "a test", clean=True)

    background(take_a_snapshot)
    assert hang[0].wait(60)

    def long_overdue():
        s = fleet.store.read("slow")
        return s.now > s.profile.lease.forfeits_at + 2

    until(long_overdue, "the lease to lapse", timeout_s=30)


def test_maintenance_that_is_slow_but_moving_keeps_its_lease(fleet, short_maintenance):
    with maintenance.prepared_lease(fleet, "slow") as holder:
        for number in range(30):
            (holder.directory / f"file-{number}").write_text(str(number))
        wanted = []

        def crawl(done, total):
            wanted.append(holder.heartbeat.wanted())
            time.sleep(phases.RECOVERY_S / 15)

        snapshotting.take(holder, "a test", clean=True, progress=crawl)

    assert len(wanted) >= 30
    assert all(wanted)


def test_a_holder_that_is_held_up_as_its_heartbeat_starts_is_renewed(fleet, short_maintenance, monkeypatch):
    start, renewals = threading.Thread.start, []

    def version():
        return fleet.store.read("slow").profile.version

    def start_and_fall_behind(thread):
        granted = version()
        start(thread)
        if thread.name == "profilelease-heartbeat":
            until(lambda: version() > granted or not thread.is_alive(), "a beat")
            renewals.append(version() > granted)

    monkeypatch.setattr(threading.Thread, "start", start_and_fall_behind)
    with maintenance.prepared_lease(fleet, "slow"):
        assert renewals == [True]
