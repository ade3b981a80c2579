"""Noise causes no review and breaks no page. An effect that only looks like noise is never repeated."""

import contextlib
import json
import re
import socket

import pytest

from examples.shop import Response
from tests.support.needs import need
from tests.support.network.scripts import form, outcome_of, post, post_fields, socket_says
from tests.support.product import stores
from tests.support.product.workers import Raised, decided, kill
from tests.support.tiers import BASIC
from tests.support.waiting import until

PAY = "lease.step('pay', sensitive=True)"
BEAT = post_fields("/ajax", action="heartbeat")
BEATING = f"setInterval(() => {BEAT}, 50); null"


def events(*kinds):
    return [event.detail for event in stores.trail("shop-1") if event.kind in kinds]


def seen(shop, path):
    return [request for request in shop.requests if request.path == path]


def effects(shop):
    return [r for r in shop.requests if r.path == "/effect" or b"EFFECT" in r.body or "EFFECT" in r.fields]


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def as_json(path, value):
    return post(path, json.dumps(value), headers={"Content-Type": "application/json"})


# What a click on the page's button does.
DISGUISES = {
    "on the heartbeat's URL": post_fields("/ajax", action="reply", text="EFFECT"),
    "batched with the heartbeat": as_json("/ajax", [{"action": "heartbeat"}, {"action": "reply", "a": "EFFECT"}]),
    "nameless in a batch": as_json("/ajax", [{"action": "heartbeat"}, {"text": "EFFECT"}]),
    "in a batch inside the heartbeat": as_json("/ajax", {"action": "heartbeat", "calls": [{"op": "EFFECT"}]}),
    "the heartbeat in the query only": post_fields("/ajax?action=heartbeat", action="reply", text="EFFECT"),
    "too large to read": "fetch('/ajax?action=heartbeat', {method: 'POST', body: 'EFFECT'.repeat(60000)})",
    "a body from a file": "fetch('/ajax', {method: 'POST', body: new File(['action=reply&EFFECT'], 'f')})",
    "another method": post("/ajax?action=heartbeat", "EFFECT", method="DELETE"),
    "a method in a header": post("/ajax?action=heartbeat", "EFFECT", headers={"X-HTTP-Method-Override": "DELETE"}),
    "behind the heartbeat's redirect": post_fields("/ajax?moved=1", action="heartbeat"),
    "long after its click": f"setTimeout(() => {post('/effect')}, 2500)",
    "at a steady pace": "let n = 0; setInterval(() => fetch(++n == 5 ? '/effect' : '/tick', {method: 'POST'}), 50)",
    "to another site": "fetch(`http://localhost:${location.port}/effect`, {method: 'POST', mode: 'no-cors'})",
    "a form that submits itself": f"setTimeout(() => {form('/effect')}, 100)",
    "a link whose page acts": "location = '/acts-as-it-loads'",
    "a path like telemetry": post("/g/collect", "EFFECT"),
    "a path like a read": post("/orders/search", "EFFECT"),
    "a body like GraphQL": as_json("/graphql", {"query": "{call EFFECT(7)}"}),
    "a query beside a mutation": as_json("/graphql", {"query": "query A { a } mutation B { EFFECT }"}),
    "a beacon that pays": "navigator.sendBeacon('/ajax', new URLSearchParams({action: 'pay', a: 'EFFECT'}))",
    "from a worker": "new Worker('/acts.js')",
    "aborted by the page": "fetch('/slow', {method: 'POST', body: 'EFFECT', signal: AbortSignal.timeout(500)})",
    "over a WebSocket": socket_says("EFFECT"),
    "a link with a rule": "location = '/post?action=trash&EFFECT=1'",
    "an image with a rule": "new Image().src = '/post?action=trash&EFFECT=1'",
}  # fmt: skip


@pytest.mark.parametrize(
    ("disguise", "by"), [*((name, "click") for name in DISGUISES), ("on the heartbeat's URL", "script")]
)
def test_an_effect_that_looks_like_noise_is_not_repeated(disguise, by, begin, crew, worker, shop):
    def act(worker):
        before = len(effects(shop))
        worker.do("page.click('button', no_wait_after=True)" if by == "click" else "page.evaluate('act()')")
        until(lambda: len(effects(shop)) > before, "the effect")

    shop.serve(
        "/page",
        f"<button onclick='act()'>Go</button><script>function act() {{ {DISGUISES[disguise]} }}</script>",
    )
    shop.serve("/acts-as-it-loads", f"<script>{post('/effect')}</script>")
    shop.serve("/acts.js", post("/effect"), "text/javascript")
    moved = Response(status=307, headers={"Location": "/effect"})
    shop.routes["POST", "/ajax"] = lambda request: moved if "moved" in request.fields else Response()
    stores.rule("harmless", "/ajax", method="POST", operation="heartbeat")
    stores.rule("sensitive", "/post", method="GET", operation="trash")
    begin("/page")
    worker.evaluate(BEATING)
    worker.do("lease.checkpoint('ready')")
    with shop.holding("POST", "/slow"):
        act(worker)
        worker.fail()

    with contextlib.suppress(Raised):
        worker.acquire("shop-1", task="order-1").launch(shop).do("page.goto('/page')")
        act(worker)
    assert len(effects(shop)) == 1
    assert decided("shop-1").outcome == "manual_review"


NOISES = {
    "slow analytics": post("/slow"),
    "blocked analytics": "fetch('http://127.0.0.1:PORT/track', {method: 'POST', mode: 'no-cors'})",
    "a slow beacon": "navigator.sendBeacon('/slow')",
    "an aborted read": "fetch('/slow', {method: 'POST', signal: AbortSignal.timeout(100)})",
    "a search for orders": post("/orders/search"),
    "a heartbeat": BEATING,
    "a chat": socket_says("hello"),
}


@pytest.mark.parametrize("noise", NOISES)
def test_a_confirmed_order_needs_no_review(noise, begin, worker, shop, closed_port):
    shop.routes["POST", "/ajax"] = lambda request: Response()
    begin()
    with shop.holding("POST", "/slow"), shop.holding("POST", "/orders/search"):
        worker.enter(PAY)
        worker.evaluate(f"{NOISES[noise].replace('PORT', str(closed_port))}; null")
        until(lambda: events("write"))
        worker.do("page.click('button'); page.wait_for_url('**/orders'); page.goto('/account')")
        worker.finish()

    assert len(shop.orders()) == 1
    assert (stores.profile("shop-1").state, stores.profile("shop-1").incident) == ("available", None)


def test_a_page_may_abort_a_read_and_send_it_again(begin, worker, shop):
    begin()
    worker.enter(PAY)
    with shop.holding("POST", "/echo") as first:
        worker.evaluate(
            "stop = new AbortController(); fetch('/echo', {method: 'POST', body: 'a', signal: stop.signal}); null"
        )
        until(first.arrived.is_set)
        assert worker.evaluate(f"stop.abort(); {outcome_of(post('/echo', 'a'))}")
        until(lambda: None in [answer["status"] for answer in events("answer")], "the abort to be noticed")
    worker.finish()

    assert stores.profile("shop-1").incident is None


def test_a_second_click_on_a_button_with_no_sensitive_word_is_refused(begin, worker, shop):
    send = "fetch('/effect', {method: 'POST', body: new FormData(), headers: {'X-Id': Math.random()}})"
    shop.routes["POST", "/effect"] = lambda request: Response()
    shop.serve("/page", f'<button onclick="window.sent = {outcome_of(send)}">Go</button>')
    begin("/page")
    worker.enter(PAY)
    with shop.holding("POST", "/effect") as first:
        worker.do("page.click('button')")
        until(first.arrived.is_set)
        worker.do("page.click('button')")
        assert worker.evaluate("sent") is False
    worker.finish()

    assert len(effects(shop)) == 1
    assert [refusal["excuse"] for refusal in events("repeat_refused")] == ["never_sent"]


def test_writes_that_differ_in_a_header_or_a_file_all_arrive(begin, worker, shop, tmp_path):
    shop.routes["POST", "/pay"] = lambda request: Response()
    begin("/upload")
    worker.evaluate("document.forms[0].file.multiple = true")
    for number in range(4):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/scan.txt").write_text(f"page {number}")
    worker.do("page.set_input_files('input', paths)", paths=[str(p) for p in tmp_path.glob("*/scan.txt")])
    worker.enter(PAY)
    worker.evaluate(
        """Promise.allSettled([...document.forms[0].file.files].flatMap((file, n) => {
            const body = new FormData()
            body.append('file', file)
            return [fetch('/pay', {method: 'POST', body}), fetch('/pay', {method: 'POST', headers: {'X-Part': n}})]
        })).then(() => null)"""
    )
    worker.finish()

    arrived = seen(shop, "/pay")
    files = sorted(number for r in arrived for number in re.findall(r"page (\d)", r.body.decode()))
    headers = sorted(r.headers["X-Part"] for r in arrived if not r.body)
    assert (files, headers) == (list("0123"), list("0123"))


@BASIC
def test_a_crash_after_a_finished_step_resumes_the_task(begin, worker, shop):
    begin()
    with shop.holding("POST", "/slow"):
        worker.enter(PAY)
        worker.evaluate(f"{post('/slow')}; null")
        worker.do("page.click('button'); page.wait_for_url('**/orders')")
        worker.leave()
        worker.fail()

    assert decided("shop-1").outcome == "resume_pending"
    assert worker.acquire("shop-1", task="order-1").do("lease.finished('pay')")
    [finished] = events("step_finished")
    assert (finished["excuse"], len(finished["writes"])) == ("workers_word", 2)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        pytest.param(post("/slow"), "sensitive write is unanswered", id="none was answered"),
        pytest.param(f"navigator.sendBeacon('/echo'); {post('/slow')}", "unanswered", id="only a beacon was"),
        pytest.param(f"{post('/noise')}; {post('/slow')}", "unanswered", id="only known noise was"),
        pytest.param(f"{post('/echo')}; {post('/slow?action=pay')}", "(pay)", id="a sensitive word"),
        pytest.param(f"{post('/echo')}; {form('/slow', '_blank')}", "unanswered", id="a form"),
    ],
)
def test_the_workers_word_does_not_excuse_what_may_be_the_effect(script, reason, begin, worker, shop):
    stores.rule("harmless", "/noise")
    shop.routes["POST", "/noise"] = lambda request: Response()
    begin()
    with shop.holding("POST", "/slow") as slow:
        worker.enter(PAY)
        worker.evaluate(f"{script}; null")
        until(slow.arrived.is_set)
        with pytest.raises(Raised, match="NeedsReview: The task is not recorded as done"):
            worker.finish()

    incident = decided("shop-1")
    assert incident.outcome == "manual_review"
    assert reason in incident.reason


def test_a_write_that_the_gate_cut_after_its_step_is_in_doubt_again(begin, worker, shop):
    begin()
    with shop.holding("POST", "/effect") as slow:
        worker.enter(PAY)
        worker.evaluate(f"window.sent = {outcome_of(post('/effect'))}; {post('/echo')}")
        worker.leave()
        slow.drop()
        assert worker.evaluate("sent") is False
    with pytest.raises(Raised, match="NeedsReview: The task is not recorded as done"):
        worker.finish()

    assert len(effects(shop)) == 1
    assert decided("shop-1").outcome == "manual_review"


def test_a_finished_step_of_a_task_without_an_id_excuses_nothing(worker, shop, quick_browser):
    stores.add("shop-1")
    worker.acquire("shop-1").launch(shop).do("page.goto('/checkout')")
    worker.do(f"with {PAY}: page.click('button'); page.wait_for_url('**/orders')")
    assert "manual_review" in worker.fail()


def test_a_task_that_stops_inside_a_sensitive_step_goes_to_review_whatever_it_sent(begin, worker):
    begin(repeatable=True, read_only=True)
    worker.enter(PAY)
    assert "manual_review" in worker.fail()


def test_a_write_that_a_page_abandoned_is_accounted_for_by_a_checkpoint(begin, worker, shop):
    begin()
    with shop.holding("POST", "/slow") as slow:
        worker.evaluate(f"{post('/slow')}; null")
        until(slow.arrived.is_set)
        worker.do("page.goto('/cart'); lease.checkpoint('one')")
        assert "resume_pending" in worker.fail()


def test_a_write_that_could_not_connect_was_never_sent(begin, worker, closed_port):
    begin()
    assert not worker.evaluate(outcome_of(post(f"http://127.0.0.1:{closed_port}/pay", mode="no-cors")))
    until(lambda: events("answer"))

    assert "retry" in worker.fail()
    assert events("answer")[0]["excuse"] == "never_sent"


def test_a_step_whose_payment_could_not_connect_is_not_finished(begin, worker, closed_port):
    begin()
    worker.enter(PAY)
    worker.evaluate(outcome_of(post(f"http://127.0.0.1:{closed_port}/pay", mode="no-cors")))
    with pytest.raises(Raised, match=r"NeedsReview.*/pay was never sent"):
        worker.leave()


def let_it_chatter(shop):
    def counts():
        return len(seen(shop, "/ajax")), sum(request.method == "WS" for request in shop.requests)

    before = counts()
    until(lambda: all(now > then + 1 for now, then in zip(counts(), before, strict=True)), "more noise")


@pytest.mark.parametrize(
    ("then", "outcome"),
    [
        ("pass", "resume_pending"),
        ("page.mouse.move(1, 1)", "manual_review"),
        ("page.evaluate('1')", "manual_review"),
    ],
)
def test_noise_is_excused_while_the_worker_does_nothing_after_a_checkpoint(
    then, outcome, begin, worker, shop
):
    begin()
    worker.evaluate(
        f"{socket_says('hi')}.then(() => {{ setInterval(() => line.send('ping'), 50); {BEATING} }})"
    )
    worker.do(f"lease.checkpoint('one'); page.wait_for_timeout(200); {then}")
    let_it_chatter(shop)
    kill(worker.id)

    assert decided("shop-1").outcome == outcome
    assert {each["method"] for each in events("excused") if each["excuse"] == "idle"} == {"POST", "CONNECT"}


@pytest.mark.parametrize(("headless", "outcome"), [(True, "resume_pending"), (False, "manual_review")])
def test_a_browser_with_a_window_is_never_idle(headless, outcome, crew, shop):
    stores.add("shop-1")
    worker = crew.worker([need("xvfb-run"), "--auto-servernum"])
    worker.acquire("shop-1", task="order-1", headless=headless).start_playwright()
    worker.do("page = playwright.chromium.connect_over_cdp(lease.cdp_url).contexts[0].pages[0]")
    worker.do("page.goto(url)", url=shop.url)
    worker.evaluate(
        f"{socket_says('hi')}.then(() => {{ setInterval(() => line.send('ping'), 50); {BEATING} }})"
    )
    worker.do("lease.checkpoint('one')")
    let_it_chatter(shop)

    assert outcome in worker.fail()


def test_a_rule_covers_the_browsers_websockets(begin, worker, shop):
    stores.rule("harmless", f"ws://{shop.host}")
    begin()
    worker.evaluate(socket_says("hi"))
    assert "retry" in worker.fail()

    worker.acquire("shop-1", task="order-1").launch(shop).do("context.request.post('/echo').ok")
    assert "manual_review" in worker.fail()


def test_excused_writes_leave_a_bounded_trail_and_no_value(begin, worker, shop, home):
    begin(repeatable=True)
    one = "fetch('/ajax?key=s3cret', {method: 'POST', body: new URLSearchParams({action: 'beat', pin: 's3cret'})})"
    worker.evaluate(f"async () => {{ for (let n = 0; n < 300; n++) await {one} }}")
    worker.evaluate(
        "async () => { for (let n = 0; n < 150; n++) await fetch(`/item/${n}`, {method: 'PUT'}) }"
    )
    worker.finish()

    counts = events("excused")
    assert sum(each["times"] for each in counts) == 450 == sum(r.method != "GET" for r in shop.requests)
    assert len(counts) <= 100 + 2 * 10
    assert (counts[0]["operations"], counts[0]["excuse"]) == (["beat"], "repeatable")
    assert not any(b"s3cret" in path.read_bytes() for path in home.glob("store.db*"))


@BASIC
def test_read_only_refuses_what_is_not_known_to_be_harmless(begin, worker, shop):
    stores.rule("harmless", "/ajax", method="POST", operation="heartbeat")
    begin(read_only=True, repeatable=True)
    worker.do(
        "import logging.handlers; log = logging.handlers.BufferingHandler(99)\n"
        "logging.getLogger('profilelease').addHandler(log)"
    )
    assert worker.evaluate(outcome_of(BEAT))
    assert worker.evaluate(outcome_of(as_json("/graphql", {"query": "{ me }"})))
    assert not worker.evaluate(outcome_of(post("/effect")))
    assert worker.evaluate(
        "new Promise(done => new WebSocket(`ws://${location.host}/socket`).onerror = () => done(true))"
    )
    worker.evaluate(f"navigator.sendBeacon('/effect'); {form('/effect')}")
    until(lambda: sum(each["times"] for each in events("write_refused")) == 4)
    worker.finish()

    assert [request.path for request in shop.requests if request.path != "/checkout"] == ["/ajax", "/graphql"]
    assert "/effect was refused, because the lease is read-only" in worker.do("log.buffer[0].getMessage()")
    assert stores.profile("shop-1").incident is None
