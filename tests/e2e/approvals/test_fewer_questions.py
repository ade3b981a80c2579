"""A person is asked about noise once, sees the whole page, and is told what became of the write."""

import contextlib

import pytest

from examples.shop import Response
from tests.e2e.approvals.pages import CLICK, FETCH
from tests.support.needs import need
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.product.approvals import approve, asked, contents, deny, find, waiting, writes
from tests.support.product.commands import cli, report
from tests.support.product.consoles import Told
from tests.support.product.workers import Raised
from tests.support.tiers import BASIC
from tests.support.waiting import until

NOISE = ("/ajax", "/analytics", "/track", "/updates", "/orders/search")


def questions(shop):
    asked = (event.detail["write"] for event in stores.trail("shop-1") if event.kind == "approval_asked")
    return [label.split()[1].removeprefix(shop.url) for label in asked]


def test_noise_is_asked_about_once_and_the_next_purchase_asks_only_what_is_real(worker, quick_browser):
    def answer_until(is_over):
        def answer():
            for each in waiting():
                cli("approve", each.id, *["--harmless"] * each.url.endswith(NOISE), code=None)
            return is_over() and not waiting()

        until(answer, "the answers", timeout_s=200)

    def has_sent(*paths):
        return lambda: set(paths) <= set(writes(shop))

    def buy():
        worker.acquire("shop-1").launch(shop).do("page.goto('/cart')")
        answer_until(has_sent("/ajax", "/analytics", "/updates"))
        for path in ("/cart", "/checkout"):
            worker.do(f"page.goto(path); {CLICK}", path=path)
            answer_until(has_sent(path, "/track"))
            worker.do("page.wait_for_selector('.item, .order')")
        answer_until(has_sent("/orders/search"))
        worker.finish()

    with Site(noisy=True) as shop:
        shop.noise.analytics_s = shop.noise.poll_s = 1
        stores.add("shop-1", approve="all")
        stores.rule("harmless", "ws://127.0.0.1")  # nobody can be asked about a WebSocket
        buy()
        first = questions(shop)
        assert set(first) == {*NOISE, "/cart", "/checkout"}
        shop.requests.clear()
        buy()
        assert set(questions(shop)[len(first) :]) == {"/cart", "/checkout"}
        assert len(shop.orders()) == 2


@BASIC
def test_harmless_covers_that_write_alone_at_once_and_never_an_order(begin, worker, shop):
    def send(action, number):
        worker.evaluate(
            f"void fetch('/echo', {{method: 'POST', body: new URLSearchParams('action={action}&n={number}')}})"
        )

    def arrived():
        return sorted(request.body.decode() for request in shop.requests if request.method == "POST")

    begin("/", approve="all")
    send("heartbeat", 1)
    first = asked()
    send("heartbeat", 2)
    asked(2)
    assert f"approve {first.id} --harmless" in cli("approvals", first.id).stdout
    assert "--operation heartbeat --profile shop-1" in cli("approve", first.id, "--harmless").stdout
    until(lambda: len(arrived()) == 2, "the other that waited")
    send("heartbeat", 3)
    until(lambda: len(arrived()) == 3, "a later one")
    assert len(questions(shop)) == 2

    send("send_sample", 4)
    deny(asked())
    worker.do(FETCH)
    order = asked()
    assert "--harmless" not in cli("approvals", order.id).stdout
    assert "cannot be called harmless" in cli("approve", order.id, "--harmless", code=2).stderr
    assert (find(order).status, len(report("rules", "list"))) == ("waiting", 1)
    assert arrived() == [f"action=heartbeat&n={number}" for number in (1, 2, 3)]


@pytest.mark.parametrize("by", ["page", "click"])
def test_a_rule_excuses_noise_that_never_left_but_not_a_save(begin, worker, shop, by):
    send = "fetch('/echo', {method: 'POST'})"
    shop.serve("/draft", f'''<button onclick="{send}">Save</button>''')
    begin("/draft", approve="all")
    worker.do(CLICK) if by == "click" else worker.evaluate(f"void {send}")
    first = asked()
    worker.do("page.reload()")
    cli("approve", first.id, "--harmless")  # before or after the guard has seen that its page has gone
    until(lambda: find(first).status == "withdrawn", "its end")
    worker.evaluate(f"{send}.then(() => 0)")
    assert writes(shop) == ["/echo"]
    with pytest.raises(Raised, match="was not sent") if by == "click" else contextlib.nullcontext():
        worker.finish()


def test_whoever_approves_is_told_what_became_of_it_and_so_is_a_repeat_of_the_same_task(begin, worker, shop):
    shop.routes["POST", "/checkout"] = lambda request: Response("Declined", 402)
    begin("/", approve="sensitive")
    worker.do(FETCH)
    first = asked()
    cli("approve", first.id)
    until(
        lambda: "It left, and was rejected (answered 402)." in cli("approvals", first.id).stdout,
        "its outcome",
    )
    worker.do(FETCH)
    assert "That one left, and was rejected (answered 402)." in cli("approvals", asked().id).stdout
    approve(asked())
    until(lambda: len(writes(shop)) == 2, "the second try")
    worker.finish()

    for _ in range(2):  # two chats
        worker.acquire("shop-1", approve="sensitive").launch(shop).do("page.goto('/')")
        worker.do(FETCH)
        assert approve(asked()).repeats is None
        worker.evaluate("sent")
        worker.finish()


def test_a_hold_and_a_refusal_reach_the_tabs_console_even_while_its_form_is_held(begin, worker, shop):
    begin(approve="all")
    told = Told(worker)
    worker.evaluate("void new WebSocket(location.origin.replace('http', 'ws') + '/socket')")
    told.wait_for("was refused, because it needs approval")
    worker.do(CLICK)
    told.wait_for(f"POST {shop.url}/checkout waits for a person's approval")
    deny(asked(), "too dear")
    told.wait_for("was not sent, because it was denied by ann (too dear)")
    assert writes(shop) == []

    for _ in range(2):  # with no input or load between them
        told.clear()
        worker.do(FETCH)
        told.wait_for("waits for a person's approval")
        deny(asked())
        told.wait_for("was not sent")


def height_of(jpeg):
    at = jpeg.index(b"\xff\xc0")
    return int.from_bytes(jpeg[at + 5 : at + 7])


@pytest.mark.parametrize("browser", ["chromium-headless-shell", "chromium"])
def test_the_whole_page_is_shown_and_the_worker_keeps_its_viewport(worker, shop, browser, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need(browser))
    long = "<body style=margin:0><form method=post action=/checkout style='height:3000px;margin:0;padding-top:1000px'>"
    shop.serve("/long", f"<!doctype html>{long}<button>Pay</button>")
    stores.add("shop-1", approve="sensitive")
    worker.acquire("shop-1").launch(
        shop, viewport={"width": 900, "height": 500}, screen={"width": 999, "height": 777}
    )
    worker.do("page.goto('/long'); page.locator('button').scroll_into_view_if_needed()")
    view = "[innerWidth, innerHeight, screen.width, scrollY]"
    before = worker.evaluate(view)
    worker.do(CLICK)
    assert height_of(contents(asked()).screenshot) == 4000
    deny(asked())
    assert worker.evaluate(view) == before


def test_of_a_page_that_is_too_long_for_a_picture_the_part_in_view_is_shown(begin, worker, shop):
    shop.serve("/endless", "<form method=post action=/checkout style=height:66000px><button>Pay</button>")
    begin("/endless", approve="sensitive")
    worker.do("page.set_viewport_size({'width': 100, 'height': 500})")
    worker.do(CLICK)
    assert height_of(contents(asked()).screenshot) == 500
