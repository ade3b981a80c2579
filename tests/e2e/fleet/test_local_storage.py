"""A login that rotates in localStorage leaves a host with the cookie jar, and so outlives the host."""

import pytest

from examples.shop import Response
from tests.e2e.fleet.test_roaming import recover_after
from tests.support import stores
from tests.support.workers import kill

pytestmark = pytest.mark.usefixtures("folder", "quick_browser")

APP = """<script>const atStart = {...localStorage}
const ready = navigator.serviceWorker.register('/sw.js').then(() => navigator.serviceWorker.ready).then(() => 1)
</script>"""
SERVICE_WORKER = "onfetch = event => event.respondWith(fetch('/app'))"


@pytest.fixture
def work_on(on, crew, shop):
    stores.add("p")
    shop.serve("/app", APP)
    shop.routes["GET", "/sw.js"] = lambda _: Response(
        body=SERVICE_WORKER, headers={"Content-Type": "text/javascript"}
    )

    def work_on(host, **terms):
        on(host)
        worker = crew.worker().acquire("p", wait=60, **terms).launch(shop)
        worker.do("page.goto('/app')")
        return worker

    return work_on


def lose(worker, next_host, on):
    worker.do("lease.checkpoint('rotated')")
    kill(*worker.all_processes())
    on(next_host)
    return recover_after(700).decided


def test_the_changes_as_of_a_checkpoint_outlive_one_host_after_another(work_on, on, shop):
    first = work_on("a")
    first.evaluate("Object.assign(localStorage, {refresh: 'one', old: 'x', kept: 'y'}); ready")
    first.finish()

    second = work_on("a", task="t", ttl=3)
    second.evaluate("localStorage.refresh = 'two'; localStorage.removeItem('old')")
    assert lose(second, "b", on).outcome == "resume_pending"

    third = work_on("b", task="t", ttl=3)
    assert third.evaluate("atStart") == {"refresh": "two", "kept": "y"}
    third.evaluate("localStorage.more = 'z'")
    lose(third, "c", on)

    last = work_on("c", task="t")
    assert last.evaluate("atStart") == {"refresh": "two", "kept": "y", "more": "z"}
    last.do("lease.checkpoint('again')")
    last.evaluate("localStorage.refresh = 'three'")  # after the last mark, so only the snapshot has it
    last.finish()

    assert work_on("a").evaluate("atStart.refresh") == "three"
    assert {r.path for r in shop.requests} <= {"/app", "/sw.js", "/favicon.ico"}


def test_a_person_is_asked_if_the_changes_did_not_fit(work_on, on):
    worker = work_on("a", task="t", ttl=3)
    worker.evaluate("localStorage.state = 'x'.repeat(300_000); null")
    incident = lose(worker, "b", on)

    assert (incident.outcome, "storage went back" in incident.reason) == ("manual_review", True)
