"""The database restarts or loses replies, and S3 is down, slow or wrongly set up."""

import contextlib
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import profilelease
from profilelease.protocol.errors import Busy, InvalidInput, StoreUnavailable
from tests.e2e.fleet.signatures import sign, visit
from tests.support.network.forwarders import Forwarder
from tests.support.network.loopback import free_port
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import Crew, Raised, decided, stored
from tests.support.services.postgres import new_key, shared_server
from tests.support.waiting import until


def test_a_commit_whose_reply_is_lost_counts_once(folder, monkeypatch):
    stores.add("p")
    kinds = ["granted", "step_began", "step_finished", "checkpoint", "done", "snapshot", "released"]
    port = shared_server().port
    with Forwarder(port) as link:
        url = os.environ["PROFILELEASE_DATABASE"].replace(f":{port}/", f":{link.port}/")
        monkeypatch.setenv("PROFILELEASE_DATABASE", url)
        for kind in kinds:
            link.lose_reply_to(f'"kind":"{kind}"'.encode())
        with profilelease.acquire("p", task="t") as lease:
            with lease.step("pay", sensitive=True):
                assert (lease.token, lease.attempt) == (1, 1)
            lease.checkpoint("paid")
        assert len(link.lost) == len(kinds)
        assert [event.kind for event in stores.trail("p")] == ["added", *kinds]


def test_a_short_restart_fails_no_task_and_a_long_one_ends_safely(folder, shop):
    server = shared_server()
    stores.add("p")
    with Crew() as crew:
        worker = crew.worker().start_playwright()

        def at_the_till(task, **terms):
            worker.acquire("p", task=task, **terms).launch(shop)
            worker.do("page.goto(url)", url=f"/checkout?ref={task}")
            worker.enter("lease.step('pay', sensitive=True)")

        at_the_till("short", ttl=120)
        with server.stopped(signal.SIGQUIT):
            worker.send("do", "page.click('button')")
            cli("list", code=1)
            assert not shop.orders()  # a write is held until it is recorded
        worker.reply()
        until(lambda: shop.orders(ref="short"), "the order")
        worker.finish()
        assert stores.profile("p").incident is None

        at_the_till("long", ttl=8, grace=1)
        with server.stopped(), pytest.raises(Raised):  # noqa: PT012
            worker.do("page.click('button')")
            worker.finish()
        incident = decided("p")
    assert (incident.cause, incident.outcome) == ("partitioned", "manual_review")
    assert Counter(order.ref for order in shop.orders()) == {"short": 1}


def test_taking_a_profile_that_this_host_used_last_downloads_nothing(s3, on, monkeypatch):
    stores.add("p")
    with Forwarder(s3.port) as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{link.port}")
        downloads = []
        for host in "aab":
            on(host)
            link.sent.clear()
            link.recording = True
            with profilelease.acquire("p") as lease:
                downloads.append(
                    link.sent.count(b"GET /snapshots/")
                )  # objects; a listing names the bucket alone
                sign(lease, host)
    assert downloads[:2] == [0, 0]
    assert downloads[2] > 0


def test_a_wrong_setting_is_named_at_acquire_and_loses_nothing(s3, on, monkeypatch):
    stores.add("p")
    on("a")
    visit("a")
    before = stored("p")
    on("b")
    for name, value, cause in (
        ("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}", "cannot be reached"),
        ("AWS_SECRET_ACCESS_KEY", "wrong", "refused the credentials"),
        ("PROFILELEASE_SNAPSHOTS", "s3://missing", "bucket does not exist"),
        ("PROFILELEASE_KEY", new_key(), "sealed with the key"),
    ):
        with monkeypatch.context() as wrong:
            wrong.setenv(name, value)
            with pytest.raises((StoreUnavailable, InvalidInput), match=cause):
                visit("b")
        assert stored("p") == before
    with monkeypatch.context() as wrong:
        wrong.setenv("PROFILELEASE_SNAPSHOTS", f"{s3.url}/another")
        with pytest.raises(InvalidInput, match="the same on every host"):
            visit("b")
    assert visit("b") == "a"


@pytest.mark.parametrize("fault", ["down", "frozen"])
def test_s3_fails_at_release_and_at_acquire(s3, on, monkeypatch, caplog, fault):
    for name in "pq":
        stores.add(name)
    on("a")
    with contextlib.ExitStack() as outage, ThreadPoolExecutor() as threads:
        link = outage.enter_context(Forwarder(s3.port))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{link.port}")
        with profilelease.acquire("p", task="t") as lease:
            sign(lease, "a")
            outage.close() if fault == "down" else outage.enter_context(s3.frozen())
            other = threads.submit(visit, "a", "q")
        with pytest.raises(
            StoreUnavailable, match="cannot be reached" if fault == "down" else "did not answer"
        ):
            other.result()
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.environment["AWS_ENDPOINT_URL"])
    assert caplog.text.count("No snapshot was taken") == 1
    assert (stored("p").state, stored("q").token) == ("available", 0)
    on("b")
    with pytest.raises(Busy, match="could not upload"):
        visit("b")
    on("a")
    cli("recover")
    on("b")
    assert visit("b") == "a"
