"""Pools and the line of waiters, with real workers and guards. No browser starts unless a test says so."""

import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from profilelease import AlreadyDone, BrowserUnavailable, Busy, NeedsReview, UnknownProfile, acquire
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.host import process
from profilelease.services.context import Fleet, new_id
from profilelease.services.leasing import acquiring, prepare, waiting
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.tiers import BASIC
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _browser(monkeypatch):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium-headless-shell"))


def pool(*names, **options):
    for name in names:
        stores.add(name, tags=["pool"], **options)


def take(**options):
    with acquire(**{"tag": "pool"} | options) as lease:
        return lease.profile


def crash(act=lambda lease: None, **options):
    with suppress(ZeroDivisionError), acquire(**{"tag": "pool"} | options) as lease:
        act(lease)
        raise ZeroDivisionError
    return lease.profile


def in_line(fleet):
    return fleet.store.database.query("SELECT count(*) FROM waiters")[0][0]


@BASIC
def test_the_profile_that_has_rested_longest_is_next():
    pool("a", "b", "c")
    stores.add("outsider")
    take(profile="a", tag=None)
    assert [take() for _ in range(4)] == ["b", "c", "a", "b"]


@BASIC
def test_a_full_pool_is_busy_and_an_unknown_tag_is_not():
    pool("a", "disabled")
    cli("disable", "disabled")
    with acquire(tag="pool"), pytest.raises(Busy, match="No profile tagged 'pool' is free"):
        take()
    with pytest.raises(UnknownProfile, match="No profile has the tag 'polo'"):
        take(tag="polo", wait=None)


@BASIC
def test_a_redelivered_task_returns_to_its_own_profile_which_is_kept_for_it():
    pool("a", "b")
    assert crash(lambda lease: lease.checkpoint("half", 1), task="t") == "a"
    assert [take(), take()] == ["b", "b"]
    with acquire(tag="pool", task="t") as lease:
        assert (lease.profile, lease.attempt, lease.resume.name) == ("a", 2, "half")
    with pytest.raises(AlreadyDone):
        take(task="t")


def test_a_pool_request_needs_review_only_for_its_own_task():
    pool("a")
    crash(task="innocent")
    crash(lambda lease: lease.flag("a security prompt"), task="flagged")
    with pytest.raises(NeedsReview):
        take(task="flagged")
    with pytest.raises(Busy, match="has to wait for its profile"):
        take(task="innocent")
    with pytest.raises(Busy):
        take(task="new")


def test_one_task_id_is_granted_once_when_two_workers_have_each_found_a_profile():
    pool("a", "b")
    both_have_looked = threading.Barrier(2, timeout=60)

    def deliver(name, tag):
        def preflight(profile):
            both_have_looked.wait()
            return prepare.lock_and_update

        fleet = Fleet()
        wanted = LeaseRequest(id=new_id(), owner=fleet.owner(), task="t")
        return acquiring.Search(fleet, wanted, name, tag, preflight).run(0)

    stores.add("c", tags=["other"])
    with ThreadPoolExecutor() as threads:
        deliveries = [threads.submit(deliver, None, tag) for tag in ("pool", "other")]
    (winner,) = [each.result() for each in deliveries if not each.exception()]
    (refusal,) = [each.exception() for each in deliveries if each.exception()]
    winner.close()
    assert isinstance(refusal, Busy)
    assert refusal.profile == winner.name
    assert [name for name in "abc" if stores.profile(name).state == "held"] == [winner.name]


@BASIC
def test_of_many_deliveries_at_once_one_runs_and_the_others_learn_that_it_is_done():
    pool("a", "b", "c", "d")
    with ThreadPoolExecutor(4) as threads:
        deliveries = [threads.submit(take, task="t", wait=120) for _ in range(4)]
    outcomes = sorted(type(each.exception()).__name__ for each in deliveries)
    assert outcomes == ["AlreadyDone"] * 3 + ["NoneType"]


def test_unusable_members_do_not_block_the_pool(tmp_path, start):
    for name in ("damaged", "stranger", "replaced"):
        pool(name, directory=str(tmp_path / name))
    pool("dead-proxy", proxy="http://127.0.0.1:1")
    pool("sound")
    (tmp_path / "damaged/Default").mkdir()
    (tmp_path / "damaged/Default/Cookies").write_bytes(b"not a database" * 100)
    (tmp_path / "replaced").rename(tmp_path / "moved")
    (tmp_path / "replaced").touch()
    (tmp_path / "stranger/Default").mkdir()
    hold = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    stranger = start([sys.executable, "-c", hold, tmp_path / "stranger/Default/History"], **pipes)
    stranger.stdout.readline()

    with acquire(tag="pool", task="t") as lease:
        assert (lease.profile, lease.attempt) == ("sound", 1)
        with pytest.raises(Busy, match="was passed over"):
            take()
    assert stores.profile("damaged").state == "manual_review"
    assert stranger.poll() is None


def test_a_waiter_is_not_sent_away_by_another_member_s_dead_proxy(fleet):
    pool("dead", proxy="http://127.0.0.1:1")
    with pytest.raises(BrowserUnavailable, match=r"127\.0\.0\.1:1"):
        take(wait=None)
    pool("sound")
    with ThreadPoolExecutor() as threads, acquire("sound"):
        waiter = threads.submit(take, wait=120)
        until(lambda: in_line(fleet) or waiter.done())
    assert waiter.result() == "sound"


def test_later_callers_do_not_pay_for_a_bad_proxy_again():
    with socket.create_server(("127.0.0.1", 0)) as proxy, ThreadPoolExecutor() as threads:
        pool("bad", proxy=f"socks5://127.0.0.1:{proxy.getsockname()[1]}")
        pool("sound")
        proxy.settimeout(60)
        threads.submit(lambda: proxy.accept()[0].close())
        assert [take(), take()] == ["sound", "sound"]
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_a_sound_member_is_found_behind_many_bad_ones():
    pool(*map(str, range(waiting.FIRST_FEW + 2)), proxy="http://127.0.0.1:1")
    pool("sound")
    assert take() == "sound"


# The site is the judge: two owners at once would lose an update.
RACER = """
import sys, urllib.request as web, profilelease
url, kind, name = sys.argv[1:]
with profilelease.acquire(**{kind: name}, wait=170):
    seen = int(web.urlopen(url).read())
    web.urlopen(url, b"value=%d" % (seen + 1)).read()
print(seen)
"""


def racer(start, shop, number=0):
    wants = ("tag", "pool") if number % 2 else ("profile", "a")
    return start([sys.executable, "-c", RACER, f"{shop.url}/counter", *wants], stdout=subprocess.PIPE)


def test_sixteen_racing_processes_never_overlap(start, shop):
    pool("a")
    racers = [racer(start, shop, number) for number in range(16)]
    assert sorted(int(each.stdout.read()) for each in racers) == list(range(16))
    assert [request.method for request in shop.requests] == ["GET", "POST"] * 16


def test_sixteen_waiters_are_served_in_order_whether_they_ask_by_name_or_by_tag(start, shop, fleet):
    pool("a")
    waiters = []
    with acquire("a"):
        for number in range(16):
            waiters.append(racer(start, shop, number))
            until(lambda: in_line(fleet) == len(waiters))
    with pytest.raises(Busy):
        take()  # a newcomer does not jump the line
    assert [int(each.stdout.read()) for each in waiters] == list(range(16))
    assert in_line(fleet) == 0


def test_waiters_that_died_or_froze_get_no_lease_and_hold_nobody_up(start, shop, fleet):
    pool("a")
    with ExitStack() as cleanup:
        with acquire("a"):
            for number, fate in enumerate((signal.SIGKILL, signal.SIGSTOP), start=1):
                worker = racer(start, shop)
                until(lambda: in_line(fleet) == number)  # noqa: B023
                with open(f"/proc/{worker.pid}/task/{worker.pid}/children") as children:
                    guard = process.identify(int(children.read()))
                cleanup.callback(process.send_signal, guard, signal.SIGKILL)
                with fleet.store.database._turn():  # so that it is not frozen inside a write
                    process.send_signal(guard, fate)
            abandoned = racer(start, shop)
            until(lambda: in_line(fleet) == 3)
            abandoned.kill()
            until(lambda: in_line(fleet) == 2)
        assert take() == "a"
    assert [event.kind for event in stores.trail("a")].count("granted") == 2


FORKER = """
import os, sys, profilelease
with profilelease.acquire("a", task="parent") as lease:
    if os.fork() == 0:
        with profilelease.acquire("b", task="child"):
            lease.checkpoint("marked by the child")
        sys.exit(0)  # through the parent's `with` block
    assert os.wait()[1] == 0
    with lease.step("pay", sensitive=True):
        if os.fork() == 0:
            sys.stdin.read()  # it outlives its parent, and has all its sockets
            os._exit(0)
        os.kill(os.getpid(), 9)
"""


def test_a_forked_child_neither_ends_its_parent_s_lease_nor_keeps_it_alive(start):
    pool("a", "b")
    parent = start([sys.executable, "-c", FORKER], stdin=subprocess.PIPE)
    with parent.stdin:
        assert parent.wait(120) == -signal.SIGKILL
        until(lambda: stores.profile("a").state == "manual_review")
    incident = stores.profile("a").incident
    assert (incident.cause, incident.evidence.checkpoint) == ("worker_crashed", "marked by the child")
    with pytest.raises(AlreadyDone):
        take(task="child")
