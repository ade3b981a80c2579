"""Recovery ends the right processes and no others, whatever happens to the recoverer."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from profilelease.browsers.layout import lock_path
from profilelease.core.leasing import leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.processes import Liveness
from profilelease.host import process
from profilelease.host.locks import FileLock
from profilelease.host.process import is_alive
from profilelease.services.context import Fleet
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.product.workers import (
    Raised,
    between_writes,
    decided,
    freeze,
    jar_values,
    kill,
    send,
    stored,
    thaw,
)
from tests.support.tiers import BASIC
from tests.support.waiting import until

SUBREAPER = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(36, 1, 0, 0, 0); os.execv(sys.argv[1], sys.argv[1:])"
)


def kinds():
    return [event.kind for event in stores.trail("shop-1")]


def lapsed_lease(crew, **terms):
    """A lease with a checkpoint, whose worker and guard are dead."""
    stores.add("shop-1")
    dead = crew.worker().acquire("shop-1", task="order-1", **terms)
    dead.do("lease.checkpoint('half-way')")
    kill(*dead.all_processes())
    return dead


def recoverer():
    return subprocess.Popen([*PROFILELEASE, "recover", "shop-1"], stdout=subprocess.DEVNULL)


def open_by_hand(person):
    """Open the profile's directory outside any lease."""
    person.do(
        "page = playwright.chromium.launch_persistent_context(path, executable_path=program).pages[0]",
        path=stores.profile("shop-1").directory,
        program=need("chromium"),
    )


@BASIC
def test_a_dead_workers_browser_gives_its_evidence_and_is_closed_cleanly(crew, worker, shop):
    stores.add("shop-1")
    first = crew.worker().start_playwright().acquire("shop-1", task="order-1")
    first.do("page = playwright.chromium.connect_over_cdp(lease.cdp_url).contexts[0].pages[0]")
    first.do("page.goto(url)", url=f"{shop.url}/login?account=ann&cookie=session")
    first.evaluate("localStorage.note = 'kept'")
    kill(first.id)

    evidence = decided("shop-1").evidence
    assert (evidence.browser_was_running, evidence.stop, evidence.directory) == (True, "proven", "free")
    assert evidence.last_url == f"{shop.url}/login?account=&cookie="
    assert evidence.screenshot_age_s is not None
    crew.assert_nothing_left()
    assert worker.acquire("shop-1").launch(shop).account() == "ann"
    assert worker.evaluate("localStorage.note") == "kept"


def test_stopping_the_whole_service_loses_no_login(crew, worker, shop):
    """A service manager sends SIGTERM to every process, and on that Chromium drops its recent cookies."""
    stores.add("shop-1")
    first = crew.worker().acquire("shop-1", task="order-1").launch(shop)
    first.do("page.goto('/login?account=ann')")
    until(lambda: shop.newest_cookie in jar_values("shop-1"))
    send(signal.SIGTERM, *first.all_processes())

    assert worker.acquire("shop-1", task="order-1", wait=60).launch(shop).account() == "ann"
    worker.finish()
    assert decided("shop-1").outcome == "retry"
    crew.assert_nothing_left()


@pytest.mark.usefixtures("quick_browser")
def test_a_frozen_orphan_is_found_though_a_subreaper_has_adopted_it(crew, shop):
    stores.add("shop-1")
    first = crew.worker([sys.executable, "-c", SUBREAPER]).acquire("shop-1", task="order-1").launch(shop)
    orphans = first.browser_processes()
    freeze(*orphans)
    kill(first.guard)
    freeze(*orphans)  # again, as the kernel wakes a process group that loses its parent
    cli("recover", "shop-1")

    assert not any(map(is_alive, orphans))
    assert (decided("shop-1").evidence.stop, decided("shop-1").outcome) == ("proven", "available")


def test_a_pid_reused_after_a_reboot_gets_no_signal():
    stores.add("shop-1")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as bystander:
        now = process.identify(bystander.pid)
        freeze(now)  # a SIGCONT would show, and any other signal stays pending
        then = replace(now, boot_id="an earlier boot")
        try:
            with Fleet() as fleet:
                wanted = LeaseRequest(
                    id="old", owner=replace(fleet.owner(), worker=then, guard=then), task="order-1"
                )
                token = fleet.store.update("shop-1", lambda s: leases.grant(s, wanted, None)).profile.token
                fleet.store.update("shop-1", lambda s: leases.record_browser(s, token, then, "Chromium"))
            cli("recover", "shop-1")
            assert process.liveness(now) is Liveness.STOPPED
        finally:
            thaw(now)

    assert bystander.returncode == 0
    assert (decided("shop-1").cause, decided("shop-1").outcome) == ("host_restarted", "available")


def test_a_browser_opened_by_hand_is_named_and_never_ended(crew, worker):
    lapsed_lease(crew)
    open_by_hand(person := crew.worker().start_playwright())
    with pytest.raises(Raised, match=r"NeedsReview.*outside the lease holds the directory"):
        worker.acquire("shop-1", task="order-1", wait=60)
    assert "stays in review" in cli("resolve", "shop-1", "--as", "retry", code=1).stderr
    assert person.evaluate("1 + 1") == 2

    person.do("page.context.close()")
    cli("resolve", "shop-1", "--as", "retry")
    open_by_hand(person)
    with pytest.raises(Raised, match=r"Busy.*chrom.*\(pid \d+\)"):
        worker.acquire("shop-1", task="order-1")
    assert person.evaluate("1 + 1") == 2
    person.do("page.context.close()")


@BASIC
def test_racing_recoverers_reach_one_decision(crew):
    lapsed_lease(crew)
    racers = [recoverer() for _ in range(4)]

    assert [racer.wait() for racer in racers] == [0] * 4
    assert [kinds().count(kind) for kind in ("quarantined", "taken_over", "decided")] == [1, 0, 1]
    assert stores.profile("shop-1").state == "resume_pending"
    crew.assert_nothing_left()


@pytest.mark.parametrize("hurt", [kill, freeze])
def test_a_recoverer_that_dies_or_freezes_is_replaced(hurt, crew, worker):
    lapsed_lease(crew, ttl=2)
    with FileLock(lock_path(Path(stores.profile("shop-1").directory))) as lock:
        assert lock.acquire(10)  # so that the first recoverer cannot finish
        first = recoverer()
        try:
            until(lambda: stored("shop-1").recoverer, "the quarantine")
            with between_writes():
                hurt(stored("shop-1").recoverer.process)
            lock.release()
            worker.acquire("shop-1", task="order-1", wait=60)
        finally:
            first.send_signal(signal.SIGCONT)
            first.wait()

    assert worker.do("lease.resume.name") == "half-way"
    worker.finish()
    assert [kinds().count(kind) for kind in ("quarantined", "taken_over", "decided")] == [1, 1, 1]
    assert ("refused" in kinds()) == (hurt is freeze)
    assert stores.profile("shop-1").state == "available"
