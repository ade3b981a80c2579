"""A login that rotates in localStorage or IndexedDB leaves a host with the cookie jar, and so outlives the host."""

import pytest

from examples.shop import Response
from tests.e2e.fleet.test_roaming import recover_after
from tests.support.product import stores
from tests.support.product.workers import kill

pytestmark = pytest.mark.usefixtures("folder", "quick_browser")

APP = """<script>const atStart = {...localStorage}
const ready = navigator.serviceWorker.register('/sw.js').then(() => navigator.serviceWorker.ready).then(() => 1)
const inDatabase = act => new Promise(done => Object.assign(indexedDB.open('auth'), {
    onupgradeneeded: ({target}) => target.result.createObjectStore('login'),
    onsuccess: ({target}) => {
        const transaction = target.result.transaction('login', 'readwrite')
        const request = act(transaction.objectStore('login'))
        transaction.oncomplete = () => done(request.result)
    },
}))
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


def test_indexed_db_outlives_one_host_after_another(work_on, on):
    def rotate(worker, new):
        old = worker.evaluate("inDatabase(login => login.get('refresh'))")
        worker.evaluate(f"inDatabase(login => login.put('{new}', 'refresh'))")
        return old

    first = work_on("a")
    rotate(first, "one")
    first.finish()

    for host, old, new, next_host in [("a", "one", "two", "b"), ("b", "two", "three", "c")]:
        worker = work_on(host, task="t", ttl=3)
        assert rotate(worker, new) == old
        assert lose(worker, next_host, on).outcome == "resume_pending"

    last = work_on("c", task="t")
    last.do("lease.checkpoint('again')")
    assert rotate(last, "four") == "three"  # after the last mark, so only the snapshot has it
    last.finish()
    assert rotate(work_on("a"), "five") == "four"


TOO_MUCH = {
    "localStorage": "localStorage.state = 'x'.repeat(300_000); null",
    "IndexedDB": """inDatabase(login => {
        for (let n = 0; n < 10; n++) login.put(crypto.getRandomValues(new Uint8Array(50_000)), n)
        return login.put('two', 'token')
    })""",
}


@pytest.mark.parametrize("place", TOO_MUCH)
def test_a_person_is_asked_if_the_changes_did_not_fit(work_on, on, place):
    worker = work_on("a", task="t", ttl=3)
    worker.evaluate(TOO_MUCH[place])
    incident = lose(worker, "b", on)

    assert (incident.outcome, "storage went back" in incident.reason) == ("manual_review", True)
