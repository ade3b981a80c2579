"""What counts as evidence: every write that could change the decision, and nothing else."""

import contextlib
import json

import apsw
import pytest
from websockets.sync.client import connect

from examples.shop import Response
from tests.support.network.proxies import http_proxy
from tests.support.network.scripts import form, post, socket_says
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import Raised, decided, kill
from tests.support.tiers import BASIC
from tests.support.waiting import until

REVIEW = "manual_review"


KINDS = {
    "fetch": post("/fetch"),
    "put": post("/put", method="PUT"),
    "patch": post("/patch", method="PATCH"),
    "delete": post("/delete", method="DELETE"),
    "keepalive": post("/keepalive", keepalive=True),
    "xhr": "x = new XMLHttpRequest(); x.open('POST', '/xhr'); x.send()",
    "pay-beacon": "navigator.sendBeacon('/pay-beacon')",
    "redirected": post("/redirect"),
    "worker": "new Worker('/worker.js')",
    "shared": "new SharedWorker('/shared.js')",
    "service": "navigator.serviceWorker.register('/service.js')",
    "frame": "document.body.innerHTML = '<iframe name=inner></iframe>';" + form("/frame", "inner"),
    "popup": form("/popup", "_blank"),
    "form": form("/form"),
}


@BASIC
def test_every_kind_of_write_is_in_the_trail_before_the_site_gets_it(begin, worker, shop):
    recorded = {}

    def look_at_trail(request):
        urls = [event.detail["url"] for event in stores.trail("shop-1") if event.kind == "write"]
        recorded[request.path[1:]] = shop.url + request.path in urls
        return Response()

    for kind in KINDS:
        shop.serve(f"/{kind}.js", post(f"/{kind}"), "text/javascript")
        for method in ("POST", "PUT", "PATCH", "DELETE"):
            shop.routes[method, f"/{kind}"] = look_at_trail
    shop.routes["POST", "/redirect"] = lambda request: Response(
        status=307, headers={"Location": "/redirected"}
    )
    begin()
    for kind, script in KINDS.items():
        worker.evaluate(f"{script}; null")
        until(lambda kind=kind: kind in recorded, kind)

    assert recorded == dict.fromkeys(KINDS, True)


HARMLESS = [
    post("/echo", '{"query": "query Cart { items }"}'),
    "navigator.sendBeacon('/echo', 'seen')",
    post("/echo", method="OPTIONS"),
]


@BASIC
@pytest.mark.parametrize(
    ("scripts", "rule", "terms", "outcome"),
    [
        pytest.param(HARMLESS, None, {}, "retry", id="queries and beacons"),
        pytest.param([post("/echo", '{"query": "mutation { buy }"}')], None, {}, REVIEW, id="mutation"),
        pytest.param([post("/echo")], "harmless", {}, "retry", id="harmless rule"),
        pytest.param([post("/echo")], "sensitive", {"repeatable": True}, REVIEW, id="sensitive rule"),
        pytest.param(
            [post("/echo"), socket_says("hi")], None, {"repeatable": True}, "retry", id="repeatable"
        ),
        pytest.param([socket_says("hi")], None, {}, REVIEW, id="websocket"),
    ],
)
def test_what_was_sent_decides_the_outcome(scripts, rule, terms, outcome, begin, worker, shop):
    if rule:
        cli("rules", "add", rule, "/echo")
    begin(**terms)
    for script in scripts:
        worker.evaluate(script)
    until(lambda: sum(request.method != "GET" for request in shop.requests) == len(scripts))
    worker.fail()

    assert decided("shop-1").outcome == outcome


@pytest.mark.parametrize("body", ['{"query": "{call purge(7)}"}', '{"query": "{call purge}"}'])
def test_a_query_that_only_looks_like_graphql_is_not_run_twice(body, begin, worker, shop):
    purge = post("/echo", body)
    begin()
    worker.evaluate(purge)
    worker.fail()
    with contextlib.suppress(Raised):  # the queue delivers the task again
        worker.acquire("shop-1", task="order-1", wait=60).launch(shop).do("page.goto('/')")
        worker.evaluate(purge)

    assert sum(b"purge" in request.body for request in shop.requests) == 1
    assert decided("shop-1").outcome == REVIEW


def test_writes_store_no_more_after_a_large_checkpoint_than_after_a_small_one(begin, worker, home):
    log = home / "store.db-wal"

    def bytes_stored_by_writes(checkpoint_bytes):
        worker.do("lease.checkpoint('saved', 'x' * size)", size=checkpoint_bytes)
        before = log.stat().st_size
        for number in range(20):
            assert worker.evaluate(post("/echo", str(number)))
        return log.stat().st_size - before

    begin()
    with contextlib.closing(apsw.Connection(str(home / "store.db"))) as reader:
        # While this transaction lasts, SQLite can only append to its log.
        reader.execute("BEGIN; SELECT count(*) FROM profiles").fetchall()
        after_small, after_large = bytes_stored_by_writes(1), bytes_stored_by_writes(900_000)

    assert 0 < after_large < 2 * after_small


def test_an_open_websocket_counts_again_after_a_checkpoint_but_not_in_a_repeatable_step(begin, worker, shop):
    begin()
    worker.evaluate(socket_says("before"))
    worker.do("lease.checkpoint('one')")
    worker.enter("lease.step('search', repeatable=True)")
    worker.evaluate(socket_says("search"))
    worker.evaluate(post("/echo"))
    worker.fail()
    assert decided("shop-1").outcome == "resume_pending"

    worker.acquire("shop-1", task="order-1").launch(shop).do("page.goto('/')")
    worker.evaluate(socket_says("before"))
    worker.do("lease.checkpoint('two')")
    worker.evaluate(socket_says("buy"))
    assert "manual_review" in worker.fail()
    assert "nwatched traffic came after the last checkpoint" in decided("shop-1").reason


def test_a_page_that_writes_as_it_is_closed_causes_no_review(begin, worker, shop):
    begin()
    with shop.holding("GET", "/cart") as long_poll:
        # On a connection of its own, as the browser would quietly retry on a reused one.
        poll = f"fetch('http://localhost:{shop.port}/cart', {{mode: 'no-cors'}})"
        worker.evaluate(f"{poll}.catch(() => {post('/echo', 'the connection broke')}); null")
        until(long_poll.arrived.is_set)
        worker.do("context.close()")
    worker.fail()

    assert {request.method for request in shop.requests} == {"GET"}
    assert decided("shop-1").outcome == "retry"


def test_the_browsers_calls_to_its_vendor_are_not_evidence(worker, shop):
    with http_proxy() as proxy:
        stores.add("shop-1", proxy=proxy.url)
        worker.acquire("shop-1", task="order-1").launch(shop)
        until(lambda: any(not host.endswith(".invalid") for host, _ in proxy.refused), "a call to the vendor")
        worker.fail()

    assert decided("shop-1").outcome == "available"


def test_a_repeatable_step_whose_process_died_excuses_nothing(begin, worker, shop):
    begin()
    worker.do(
        "step = lease.step('search', repeatable=True)\n"
        "if (pid := os.fork()) == 0:\n"
        "    step.__enter__()\n"
        "    os._exit(1)\n"
        "os.waitpid(pid, 0)"
    )
    worker.evaluate(post("/checkout"))
    worker.fail()

    assert len(shop.orders()) == 1
    assert decided("shop-1").outcome == REVIEW


def test_a_write_that_a_route_makes_of_an_image_is_recorded(begin, worker, shop):
    begin()
    worker.do("page.route('**/echo', lambda route: route.continue_(method='POST'))")
    worker.evaluate("new Promise(done => Object.assign(new Image(), {onerror: () => done(), src: '/echo'}))")

    assert [request.method for request in shop.requests if request.path == "/echo"] == ["POST"]
    assert [event.detail["method"] for event in stores.trail("shop-1") if event.kind == "write"] == ["POST"]


def test_a_client_with_too_many_marks_is_told_so_and_stays_connected(begin, worker):
    begin()
    call = {"id": 0, "method": "ProfileLease.checkpoint", "params": {"name": "again"}}
    with connect(worker.do("lease.cdp_url"), max_queue=None) as client:
        for number in range(3000):
            client.send(json.dumps(call | {"id": number}))
        while "error" not in (reply := json.loads(client.recv(60))):
            pass
        assert reply["error"]["message"].startswith("Busy: ")
        assert client.ping().wait(60)
    kill(*worker.all_processes())  # rather than wait for a thousand checkpoints
