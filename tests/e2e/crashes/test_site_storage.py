"""A login that is kept in localStorage, IndexedDB or sessionStorage reaches the next owner."""

import contextlib
import json
import signal
import time
from pathlib import Path

import pytest

import profilelease
from examples.shop import Response
from profilelease.host.process import is_alive
from profilelease.services.context import Fleet
from tests.support.clients.tools import add, cdp
from tests.support.product import stores
from tests.support.product.workers import decided, kill, send
from tests.support.tiers import BASIC
from tests.support.waiting import until

BROWSERS = pytest.mark.parametrize("browser", ["chromium-headless-shell", "chromium"])
APP = """<script>
const atStart = {...sessionStorage}
const done = request => new Promise(ok => request.onsuccess = request.oncomplete = () => ok(request.result))
const opening = indexedDB.open('app')
opening.onupgradeneeded = () => opening.result.createObjectStore('login')
const database = done(opening)
async function rotate(token) {
    const transaction = (await database).transaction('login', 'readwrite')
    transaction.objectStore('login').put(token, 'token')
    await done(transaction)
    localStorage.token = sessionStorage.token = token
}
async function tokens() {
    const stored = await done((await database).transaction('login').objectStore('login').get('token'))
    return [localStorage.token, stored, atStart.token]
}
</script>"""


@pytest.fixture
def app(shop):
    return shop.serve("/app", APP)


def open_app(worker, shop, **terms):
    worker.acquire("shop-1", wait=60, **terms).launch(shop).do("page.goto('/app')")
    return worker


def saved_session_storage():
    with Fleet() as fleet:
        return fleet.sealed_files(fleet.store.read("shop-1").profile).jar().session_storage


@BASIC
@pytest.mark.parametrize(
    ("browser", "mark"),
    [
        ("chromium-headless-shell", "checkpoint"),
        ("chromium-headless-shell", "step"),
        ("chromium", "checkpoint"),
    ],
)
def test_the_token_as_of_a_mark_survives_a_kill_at_once(browser, mark, crew, worker, shop, app):
    add(browser=browser)
    first = open_app(crew.worker(), shop, task="order-1")
    first.evaluate("rotate('old')")
    first.do("lease.checkpoint('begun')")
    doomed = first.all_processes()
    if mark == "step":
        first.enter("lease.step('pay', sensitive=True)")
        first.evaluate("fetch('/echo', {method: 'POST'}).then(() => rotate('new'))")
        first.leave()
    else:
        first.do("page.evaluate('rotate(`new`)'), lease.checkpoint('rotated')")
    kill(*doomed)

    assert open_app(worker, shop, task="order-1").evaluate("tokens()") == ["new"] * 3


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@BROWSERS
def test_a_busy_pages_token_survives_a_kill_with_no_mark(browser, number, crew, worker, shop, app):
    add(browser=browser)
    first = open_app(crew.worker(), shop)
    first.evaluate(
        "setInterval(() => localStorage.cache = String(Math.random()).repeat(5000), 50); rotate('old')"
    )
    doomed = first.all_processes()
    time.sleep(1)
    first.evaluate("rotate('new')")
    time.sleep(3)  # the promise itself, with room for a busy machine, so nothing is awaited
    # The youngest first, or the browser may have time to make its storage process write.
    send(number, *sorted(doomed, key=lambda each: -each.start_ticks))
    until(lambda: not any(map(is_alive, doomed)), timeout_s=60)

    assert open_app(worker, shop).evaluate("tokens()") == ["new"] * 3


@BROWSERS
def test_session_storage_goes_to_the_first_tab_on_its_origin_and_is_sealed(browser, worker, shop, app):
    add(browser=browser)
    odd = "'a secret \\ud800\\0\"</script>%s'"
    open_app(worker, shop).evaluate(f"sessionStorage.setItem('__proto__', sessionStorage.token = {odd})")
    worker.do("private = context.browser.new_page(); private.goto(url)", url=app)
    worker.do("private.evaluate('sessionStorage.token = `a guest`')")
    worker.do("page.goto(url); page.close()", url=f"http://localhost:{shop.port}/app")
    worker.finish()
    own_files = Path(stores.profile("shop-1").directory, ".profilelease")
    assert not [path for path in own_files.glob("*.age") if b"a secret" in path.read_bytes()]

    worker.acquire("shop-1", wait=60).launch(shop).do(
        "page.goto(url)", url=f"http://localhost:{shop.port}/app"
    )
    assert worker.evaluate("atStart") == {}
    worker.finish()  # a lease that does not go there keeps it for the next

    worker.acquire("shop-1", wait=60).launch(shop)
    worker.do("private = context.browser.new_page(); private.goto(url)", url=app)
    assert worker.do("private.evaluate('atStart')") == {}
    worker.do("blank, page = page, context.new_page(); page.goto('/app')")
    assert (
        worker.evaluate(f"[atStart.token, sessionStorage.getItem('__proto__')].map(t => t === {odd})")
        == [True] * 2
    )
    worker.do("page = blank; page.goto('/app')")
    assert worker.evaluate("atStart") == {}


def test_session_storage_is_put_back_though_the_first_visit_failed(worker, shop, app, quick_browser):
    stores.add("shop-1")
    open_app(worker, shop).evaluate("rotate('one')")
    worker.finish()
    worker.acquire("shop-1", wait=60).launch(shop)
    worker.do("page.route('**/app', lambda route: route.abort('connectionrefused'), times=1)")
    worker.do("with page.expect_event('framenavigated'):\n try: page.goto('/app')\n except Exception: pass")
    assert worker.do("page.url").startswith("chrome-error:")
    worker.do("page.goto('/app')")

    assert worker.evaluate("atStart") == {"token": "one"}


def test_a_popup_waits_until_the_workers_tool_has_set_it_up(begin, worker):
    begin()
    worker.do("context.add_init_script('window.isSetUp = true')")

    assert worker.evaluate("open('about:blank').isSetUp")


@pytest.mark.parametrize(
    ("logout", "referrer"),
    [("sessionStorage.clear()", "same-origin"), ("delete sessionStorage.token", "no-referrer")],
)
def test_session_storage_that_the_page_has_cleared_stays_cleared(
    logout, referrer, crew, worker, shop, app, quick_browser
):
    stores.add("shop-1")
    open_app(worker, shop).evaluate("rotate('one')")
    worker.finish()
    shop.serve(
        "/expired",
        f"<meta name=referrer content={referrer}>"
        f"<script>const was = sessionStorage.token; {logout}; location = '/app?' + was</script>",
    )
    first = crew.worker().acquire("shop-1", wait=60).launch(shop)
    first.do("page.goto('/expired', wait_until='commit'); page.wait_for_url('**/app?one')")
    assert first.evaluate("atStart") == {}
    until(lambda: not saved_session_storage())
    kill(*first.all_processes())

    assert open_app(worker, shop).evaluate("atStart") == {}


def test_session_storage_that_the_site_has_cleared_with_a_header_stays_cleared(worker, shop, app):
    add()
    shop.routes["GET", "/wipe"] = lambda request: Response(headers={"Clear-Site-Data": '"storage"'})
    open_app(worker, shop).evaluate("sessionStorage.token = 'one'; fetch('/wipe').then(() => null)")
    worker.do("page.reload()")
    assert worker.evaluate("atStart") == {}
    worker.finish()

    assert saved_session_storage() == ""


@BROWSERS
def test_the_scratch_page_is_seen_by_no_client_and_is_no_evidence(browser, shop, app):
    add(browser=browser)
    heard = []

    def hear(**options):
        heard.append(message := receive(**options))
        return message

    with (
        contextlib.suppress(ZeroDivisionError),
        profilelease.acquire("shop-1", task="order-1") as lease,
        cdp(lease) as client,
    ):
        session = client.visit(app)
        client.send("Runtime.evaluate", session, expression="localStorage.token = 'one'")
        like_puppeteer = [{"type": "page", "exclude": True}, {}]
        client.send("Target.setDiscoverTargets", discover=True, filter=[{}])
        client.send(
            "Target.setAutoAttach",
            autoAttach=True,
            waitForDebuggerOnStart=True,
            flatten=True,
            filter=like_puppeteer,
        )
        before = client.send("Target.getTargets", filter=[{}])["result"]["targetInfos"]
        receive, client.socket.recv = client.socket.recv, hear
        lease.checkpoint("stored")
        after = client.send("Target.getTargets", filter=[{}])["result"]["targetInfos"]
        raise ZeroDivisionError  # so that the evidence is judged

    assert {t["targetId"] for t in after if t["type"] in ("page", "tab", "other")} <= {
        t["targetId"] for t in before
    }
    made = [json.loads(m)["params"]["targetInfo"] for m in heard if "Target.targetCreated" in m]
    assert [t for t in made if t["type"] in ("page", "tab", "other")] == []
    assert decided("shop-1").outcome == "resume_pending"
    assert ".invalid" not in repr([heard, stores.trail("shop-1"), stores.profile("shop-1")])
