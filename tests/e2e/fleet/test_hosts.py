"""Losing a host in the middle of a task, as the shop sees it."""

import contextlib
import os
import time

import pytest

from profilelease.services.context import Fleet
from profilelease.store import queries
from tests.e2e.fleet.signatures import snapshots
from tests.support.product import stores
from tests.support.product.workers import NOBODY, Crew, Raised, stored
from tests.support.services.postgres import shared_server
from tests.support.systems.hosts import Host
from tests.support.waiting import until

BRIEF = {"ttl": 8, "grace": 2}
CHATTER = "void setInterval(() => fetch('/counter'), 100)"


@pytest.fixture
def start(shop):
    """Start a host with a worker on it."""
    with Crew() as crew, contextlib.ExitStack() as stack:

        def start(name, s3=None, **options):
            ports = [shared_server().port, shop.port, *([s3.port] if s3 else [])]
            host = stack.enter_context(Host(name, ports, **options))
            return host, crew.worker(host.prefix).start_playwright()

        yield start


def begin(worker, shop, who, **options):
    worker.enter("profilelease.acquire('p', **options)", "lease", options=options)
    worker.launch(shop, who)


def times(shop, who):
    return [request.time for request in shop.requests if request.who == who]


def shared_cookies():
    with Fleet() as fleet:
        sealed = queries.sealed_jar(fleet.store, "p")
        return [cookie["value"] for cookie in fleet.sealed_files(stored("p")).open_jar(sealed).cookies]


def newest_cookie(worker):
    return worker.do("context.cookies()")[0]["value"]


@pytest.mark.parametrize("fault", ["cut off", "cut off, clocks apart", "frozen", "destroyed"])
def test_the_next_host_goes_on_logged_in_and_alone(fault, request, start, shop):
    skew_s = 3600 if "clocks" in fault else 0
    s3 = None if skew_s else request.getfixturevalue("s3")  # S3 itself refuses a clock that is far out
    if skew_s:
        request.getfixturevalue("folder")
    (a, old), (b, new) = start("a", s3, clock_ahead_s=skew_s), start("b", s3, clock_ahead_s=-skew_s)
    assert round((old.do("time.time()") - new.do("time.time()")) / 3600) == skew_s / 1800
    stores.add("p", user_agent=NOBODY)
    begin(old, shop, "login")
    old.do("page.goto('/login?account=ann&cookie=session')")
    old.evaluate("localStorage.note = 'published'")
    old.finish()
    published = stored("p").snapshot

    begin(old, shop, "a", task="t", **BRIEF)
    assert old.account() == "ann"
    old.evaluate(f"localStorage.note = 'only on a'; {CHATTER}")
    old.do("lease.checkpoint('halfway')")
    if "cut off" in fault:
        a.cut_off(shared_server().port)
    old.evaluate("fetch('/account').then(answer => answer.status)")  # a new cookie, perhaps after the cut
    cookie = newest_cookie(old)
    if "cut off" not in fault:
        until(lambda: cookie in shared_cookies(), "the jar to reach the store")
        a.freeze() if fault == "frozen" else a.destroy()

    begin(new, shop, "b", task="t", wait=120)
    assert (new.do("lease.resume.name"), new.account()) == ("halfway", "ann")
    assert next(r.cookie for r in shop.requests if r.who == "b") == cookie
    assert new.evaluate("localStorage.note") == "only on a"
    incident = stores.profile("p").incident
    assert (incident.outcome, incident.evidence.stop) == ("resume_pending", "cut_off")
    assert 0 < incident.evidence.storage_went_back_s < 180

    if fault != "destroyed":
        a.wake() if fault == "frozen" else a.reconnect()
        with pytest.raises(Raised, match=r"LeaseLost|StoreUnavailable"):
            old.do("lease.checkpoint('late')")
        until(lambda: any(event.kind == "refused" for event in stores.trail("p")), "a refusal in the trail")
        assert stored("p").snapshot == published
    if "cut off" in fault:
        until(lambda: stores.profile("p").incident.cause == "partitioned", "the true cause")
        assert "partitioned" in a.cli("log", "p").stdout
    assert new.account() == "ann"
    new.evaluate("localStorage.note = 'from b'")
    new.finish()
    assert max(times(shop, "a")) < min(times(shop, "b"))
    assert [e.detail["name"] for e in stores.trail("p") if e.kind == "checkpoint"] == ["halfway"]

    if fault == "cut off":
        current = stored("p").snapshot
        a.cli("recover")
        assert ([each.side for each in snapshots()], stored("p").snapshot) == ([True, False, False], current)
        begin(old, shop, "a again")
        assert (old.account(), old.evaluate("localStorage.note")) == ("ann", "from b")
        old.finish()
    assert b.report("show", "p")["state"] == "available"


def test_traffic_waits_while_a_new_cookie_cannot_leave_the_host(s3, start, shop):
    a, worker = start("a", s3)
    stores.add("p", user_agent=NOBODY)
    begin(worker, shop, "a", ttl=170)
    worker.do("page.goto('/login?account=ann')")
    worker.evaluate(CHATTER)
    worker.do("lease.checkpoint('in')")
    a.cut_off(shared_server().port, s3.port)
    worker.evaluate("fetch('/account').then(answer => answer.status)")
    until(lambda: time.monotonic() > max(times(shop, "a")) + 3, "silence", timeout_s=45)
    heard = len(shop.requests)
    a.reconnect()
    until(lambda: len(shop.requests) > heard, "traffic to go on")
    assert worker.account() == "ann"
    worker.finish()
    assert stores.profile("p").incident is None


def test_a_host_lost_while_paying_leaves_a_picture_for_any_host(folder, start, shop):
    a, worker = start("a")
    stores.add("p", user_agent=NOBODY)
    begin(worker, shop, "a", task="t", **BRIEF)

    def has_screenshot():  # a screenshot is a best effort, and a busy machine misses some
        worker.do("page.goto(url)", url=f"/checkout?ref={os.urandom(4).hex()}")
        worker.do("with lease.step(page.url, sensitive=True): pass")
        with Fleet() as fleet:
            return queries.sealed_screenshot(fleet.store, "p", 1)

    until(has_screenshot, "a screenshot")
    worker.enter("lease.step('pay', sensitive=True)")
    worker.do("page.click('button')")
    a.destroy()
    with Host("b", [shared_server().port]) as b:
        b.cli("run", "p", "--task", "t", "--wait", 120, "--", "true", code=77)
        evidence = b.report("show", "p")["incident"]["evidence"]
        assert (evidence["last_step"], evidence["step_was_sensitive"]) == ("pay", True)
        assert evidence["screenshot_age_s"] > 0
        assert b.path(evidence["screenshot"]).read_bytes().startswith(b"\xff\xd8")
    assert len(shop.orders()) == 1
