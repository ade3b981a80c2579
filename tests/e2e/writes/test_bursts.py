"""Under a burst things wait their turn, and a body of any size passes. Nothing is dropped in silence."""

import socket
import subprocess
import sys
import threading

import pytest

from examples.shop import Response
from tests.support.network.scripts import post
from tests.support.network.sink import MB, upload
from tests.support.product import stores
from tests.support.product.workers import Raised, decided, kill
from tests.support.waiting import until


def burst(count, url="/echo"):
    one = f"fetch('{url}', {{method: 'POST', body: n, mode: 'no-cors'}}).then(() => 1, () => 0)"
    return f"Promise.all(Array.from({{length: {count}}}, (_, n) => {one})).then(all => all.filter(Boolean).length)"


@pytest.mark.parametrize("count", [400, 1500])
def test_parallel_writes_all_arrive_and_a_checkpoint_accounts_for_them(count, begin, worker, shop):
    begin()
    assert worker.evaluate(burst(count)) == count
    worker.do("lease.checkpoint('sent')")
    kill(worker.id)

    assert sorted(int(request.body) for request in shop.requests if request.method == "POST") == [
        *range(count)
    ]
    assert decided("shop-1").outcome == "resume_pending"


def test_no_mark_passes_over_writes_that_chromium_dropped_from_a_crowded_page(begin, worker, shop):
    go_on = threading.Event()  # none is answered, and so makes room, before the page is crowded
    shop.routes["POST", "/slow"] = lambda request: go_on.wait(60) and Response()
    begin()
    worker.do("(step := lease.step('send')).__enter__()")
    assert worker.evaluate(f"window.sent = {burst(3000, '/slow')}; fetch('/').then(() => false, () => true)")
    go_on.set()
    assert worker.evaluate("sent") == sum(request.method == "POST" for request in shop.requests) < 3000
    for mark in ("step.__exit__(None, None, None)", "lease.checkpoint('sent')"):
        worker.do(f"try: said = {mark}\nexcept profilelease.ProfileLeaseError as error: said = str(error)")
        assert "its page sent too many requests at once" in worker.do("str(said)")
    kill(worker.id)

    assert decided("shop-1").outcome == "manual_review"


def test_the_end_of_a_lease_waits_for_a_burst_that_the_worker_did_not(begin, worker, shop):
    begin()
    worker.evaluate(f"{burst(600)}; null")
    until(lambda: len(shop.requests) > 300)
    worker.finish()

    assert sum(request.method == "POST" for request in shop.requests) == 600


def test_writes_that_never_get_their_turn_hold_up_no_other_site_and_the_worker_hears_of_them(begin, worker):
    begin()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        worker.evaluate(f"{burst(300, f'http://127.0.0.1:{silent.getsockname()[1]}/')}; null")
        assert worker.evaluate(post("/echo"))
        worker.do("try: lease.checkpoint('early')\nexcept profilelease.Busy as error: said = str(error)")
        assert "44 writes still wait" in worker.do("said")
        with pytest.raises(Raised, match=r"not recorded as done.*too many writes are waiting"):
            worker.finish()

    assert sum(e.detail["times"] for e in stores.trail("shop-1") if e.kind == "write_refused") == 44


def test_a_huge_body_arrives_whole_and_the_guard_stays_small(begin, worker):
    begin()
    arrived, peak_mb = upload(worker, 130 * MB)
    worker.finish()

    assert arrived
    assert peak_mb < 100
    assert [e.detail["status"] for e in stores.trail("shop-1") if e.kind == "answer"] == [204]


def test_a_worker_that_routes_requests_still_sees_a_large_body(begin, worker):
    begin()
    worker.do("page.route('**/echo', lambda route: route.fulfill(body=str(len(route.request.post_data))))")
    script = f"fetch('/echo', {{method: 'POST', body: 'a'.repeat({5 * MB})}}).then(answer => answer.text())"
    assert worker.evaluate(script) == str(5 * MB)


MARKS = """
import asyncio, profilelease.aio
async def main():
    async with profilelease.aio.acquire("shop-1", task="order-1") as lease:
        await asyncio.gather(*(lease.checkpoint(str(number)) for number in range(300)))
asyncio.run(main())
"""


def test_hundreds_of_marks_at_once_wait_their_turn(quick_browser):
    stores.add("shop-1")
    subprocess.run([sys.executable, "-c", MARKS], check=True, timeout=150)

    assert sum(event.kind == "checkpoint" for event in stores.trail("shop-1")) == 300
