"""The shop counts each order once, and a doubt about one goes to a person."""

import json
import socket
from pathlib import Path

import pytest

from profilelease.services import stored_replay
from profilelease.services.context import Fleet
from tests.support.product import stores
from tests.support.product.workers import Raised, decided, frames_on_disk
from tests.support.tiers import BASIC
from tests.support.waiting import until

PAY = "lease.step('pay', sensitive=True)"
SUBMIT = "setTimeout(() => document.forms[0].requestSubmit())"
POST = "fetch('/checkout', {method: 'POST', body: new FormData(document.forms[0])}).then(() => 'sent', () => 'failed')"


def writes():
    return [event.detail for event in stores.trail("shop-1") if event.kind == "write"]


def test_a_step_that_timed_out_cannot_be_tried_again(begin, worker, shop):
    begin()
    worker.do("from contextlib import suppress")
    with shop.holding("POST", "/checkout") as payment:
        worker.enter("suppress(TimeoutError)")
        worker.enter(PAY)
        worker.evaluate(SUBMIT)
        until(payment.arrived.is_set)
        worker.do("raise TimeoutError")
    with pytest.raises(Raised, match=r"NeedsReview.*did not finish"):
        worker.enter(PAY)
    with pytest.raises(Raised, match="NeedsReview"):
        worker.acquire("shop-1", task="order-1")

    assert len(shop.orders()) == 1


@BASIC
def test_a_second_click_is_refused_while_the_first_is_unanswered(begin, worker, shop):
    begin()
    worker.enter(PAY)
    with shop.holding("POST", "/checkout") as payment:
        worker.evaluate(f"window.first = {POST}; null")
        until(payment.arrived.is_set)
        assert worker.evaluate(POST) == "failed"
    assert worker.evaluate("first") == "sent"
    worker.finish()

    assert len(shop.orders()) == 1
    assert stores.profile("shop-1").state == "available"


@BASIC
@pytest.mark.parametrize("later_writes", [0, 140])
def test_a_payment_whose_connection_drops_is_not_resent(begin, worker, shop, later_writes):
    begin()
    worker.enter(PAY)
    with socket.create_server(("127.0.0.1", 0)) as silent, shop.holding("POST", "/checkout") as payment:
        worker.evaluate(f"window.first = {POST}; null")
        until(payment.arrived.is_set)
        before, url = len(writes()), f"http://127.0.0.1:{silent.getsockname()[1]}/"
        send = f"fetch('{url}', {{method: 'POST', body: n, mode: 'no-cors'}})"
        worker.evaluate(f"for (let n = 0; n < {later_writes}; n++) {send}; null")
        until(lambda: len(writes()) == before + later_writes)
        payment.drop()
        worker.evaluate("first")
    with pytest.raises(Raised, match="NeedsReview: The task is not recorded as done"):
        worker.finish()

    assert len(shop.orders()) == 1
    assert "sensitive write is unanswered" in decided("shop-1").reason
    assert stores.profile("shop-1").state == "manual_review"


def test_an_idle_connection_may_close_during_a_slow_payment(begin, worker, shop):
    begin()
    with shop.holding("GET", "/slow") as slow:  # so that the browser has two connections
        worker.evaluate("window.slow = fetch('/slow'); null")
        until(slow.arrived.is_set)
        worker.evaluate("fetch('/quick').then(answer => answer.text())")
    worker.evaluate("slow.then(answer => answer.text())")
    worker.enter(PAY)
    with shop.holding("POST", "/checkout") as payment:
        worker.evaluate(f"window.first = {POST}; null")
        until(payment.arrived.is_set)
        [spare] = {request.socket for request in shop.requests[-3:]} - {payment.request.socket}
        spare.shutdown(socket.SHUT_RDWR)
        assert worker.evaluate("fetch('/echo').then(answer => answer.ok)")
    assert worker.evaluate("first") == "sent"
    worker.finish()

    assert len(shop.orders()) == 1
    assert (stores.profile("shop-1").state, stores.profile("shop-1").incident) == ("available", None)


@pytest.mark.parametrize("delay_ms", [0, 200])
def test_a_write_that_comes_just_as_its_step_ends_is_still_sensitive(delay_ms, begin, worker, shop):
    begin()
    worker.do(
        f"with {PAY}: page.evaluate(script)",
        script=f"setTimeout(() => fetch('/echo', {{method: 'POST'}}), {delay_ms})",
    )

    assert [write["risk"] for write in until(writes)] == ["sensitive"]


@pytest.mark.parametrize("ending", ["pass", "context.close()"])
def test_a_payment_that_comes_just_as_the_lease_ends_is_made(ending, begin, worker, shop):
    begin()
    busy = "for (const began = Date.now(); Date.now() - began < 300; );"
    worker.do(f"page.evaluate(script); {ending}", script=f"setTimeout(() => {{ {busy} {POST} }})")
    worker.finish()

    assert len(shop.orders()) == 1
    assert stores.profile("shop-1").state == "available"


def test_a_checkpoint_does_not_overtake_a_write_that_the_page_was_about_to_send(begin, worker, shop):
    begin()
    busy = "for (const began = Date.now(); Date.now() - began < 300; );"
    script = f"setTimeout(() => {{ {busy} fetch('/cart', {{method: 'POST'}}) }})"
    worker.do("page.evaluate(script); lease.checkpoint('cart-filled')", script=script)
    until(writes)

    assert "resume_pending" in worker.fail()


def test_the_reviewer_sees_the_page_and_not_the_browsers_error(begin, worker, shop):
    begin()
    worker.enter(PAY)
    until(lambda: frames_on_disk(worker))
    with shop.holding("POST", "/checkout") as payment:
        worker.evaluate(SUBMIT)
        until(payment.arrived.is_set)
        payment.drop()
        worker.do("page.get_by_text('ERR_').or_(page.locator('body:empty')).wait_for(state='attached')")
    worker.fail()

    with Fleet() as fleet:
        frames = stored_replay.read(fleet, fleet.store.read("shop-1").incident).frames
    assert frames[-1].occasion != "last"


@pytest.mark.parametrize("ending", ["fail", "finish"])
def test_a_review_has_a_screenshot_although_the_launcher_closed_the_browser_first(ending, begin, worker):
    begin()
    worker.do("lease.flag('a prompt'); context.close()")
    getattr(worker, ending)()

    evidence = decided("shop-1").evidence
    assert evidence.screenshot_age_s is not None
    assert not evidence.browser_was_running


def test_tabs_are_not_restored_after_a_crash(worker, shop):
    url = shop.serve("/eager", "<script>fetch('/checkout', {method: 'POST'})</script>")
    stores.add("shop-1")
    worker.acquire("shop-1", repeatable=True).launch(shop).do("page.goto(url)", url=url)
    until(shop.orders)
    worker.finish()
    preferences = Path(stores.profile("shop-1").directory, "Default/Preferences")
    settings = json.loads(preferences.read_text())
    settings["profile"]["exit_type"] = "Crashed"
    preferences.write_text(json.dumps(settings | {"session": {"restore_on_startup": 1}}))

    worker.acquire("shop-1").launch(shop, "next").do("page.goto('/')")
    assert worker.do("len(context.pages)") == 1
    worker.finish()
    assert [request.path for request in shop.requests if request.who == "next"] == ["/"]
    assert len(shop.orders()) == 1


def test_a_flag_sends_even_a_finished_task_to_review(begin, worker):
    begin()
    worker.do("lease.flag('the site asks for a code')")
    worker.finish()

    incident = decided("shop-1")
    assert (incident.cause, incident.outcome) == ("flagged", "manual_review")
    assert incident.evidence.last_url.endswith("/checkout")
    assert incident.evidence.screenshot_age_s is not None
