"""A mark waits for no long poll, crashed tab or old dialog, and still for all that may be its worker's work."""

import threading
import time

import pytest

from profilelease.core.writes.polls import HELD_S, MAX_WRITES_IN_A_ROW
from profilelease.guard.browser.pages import CATCH_UP_S
from tests.e2e.done.sites import PAY, answers, button, is_done, state
from tests.support.network.site import Late
from tests.support.product import tabs
from tests.support.tiers import BASIC
from tests.support.waiting import until

POLL = "(async () => { for (;;) { await post('/bus', 'news'); await window.queued?.() } })()"
SLOW_SAVE = "for (const until = Date.now() + 300; Date.now() < until;); fetch(`/save`, {method: `POST`})"


class Slow:
    """A route that holds each answer for as long as a long poll's."""

    def __init__(self, shop, path):
        self.asked, self.answered, self._turn = 0, 0, threading.Lock()
        shop.routes["POST", path] = self

    def __call__(self, request):
        self.asked += 1
        return Late(self._hold)

    def _hold(self):
        time.sleep(HELD_S + 0.2)
        with self._turn:
            self.answered += 1


def open_polling_page(begin, shop, on_click):
    bus = Slow(shop, "/bus")
    button(shop, on_click)
    html = shop.routes["GET", "/app"](None).body
    shop.serve("/app", f"{html}<script>{POLL}</script>")
    begin("/app")
    until(lambda: bus.asked > MAX_WRITES_IN_A_ROW, "the page to repeat its poll")
    return bus


@BASIC
def test_marks_do_not_follow_a_long_poll(begin, worker, shop):
    orders, bus = answers(shop, "/order", 200), open_polling_page(begin, shop, "await post('/order')")
    before = bus.answered
    for number in range(10):
        worker.do(f"with {PAY}: page.click('button')")
        worker.do(f"lease.next_task('next-{number}')")
        assert len(orders) == number + 1
    assert bus.answered - before < 50  # each of these twenty marks would follow three
    worker.finish()
    assert (is_done("next-9"), state()) == (True, "available")


def test_a_click_that_waits_for_the_poll_gets_to_send(begin, worker, shop):
    saved = answers(shop, "/save", 200)
    open_polling_page(begin, shop, "window.queued = () => { window.queued = null; return post('/save') }")
    worker.do("page.click('button'); lease.next_task(None)")
    assert saved == ["a"]


@pytest.mark.parametrize("body", ["'same'", "n"])
def test_slow_writes_that_a_click_sends_in_turn_are_no_poll(begin, worker, shop, body):
    saves = Slow(shop, "/save")
    button(shop, f"for (let n = 0; n < 3; n++) await post('/save', {body})")
    begin("/app")
    for number in (1, 2):
        worker.do(f"page.click('button'); lease.next_task('next-{number}')")
        assert saves.answered == 3 * number


@pytest.mark.parametrize("click", ["page.click('button')", "page.dispatch_event('button', 'click')"])
def test_a_batch_that_outlasts_one_mark_is_followed_by_the_next(begin, worker, shop, click):
    Slow(shop, "/part")
    saved = answers(shop, "/save", 200)
    button(shop, "for (let n = 0; n < 4; n++) await post('/part'); await post('/save')")
    begin("/app")
    worker.do(f"{click}; lease.checkpoint('sent'); lease.next_task(None)")
    assert saved == ["a"]


def test_a_page_that_asks_twice_as_it_loads_gets_to_save(begin, worker, shop):
    status, saved = Slow(shop, "/status"), answers(shop, "/save", 200)
    sends = "for (const url of ['/status', '/status', '/save']) await fetch(url, {method: 'POST', body: 'a'})"
    shop.serve("/app", f"<script>(async () => {{ {sends} }})()</script>")
    begin("/app")
    until(lambda: status.asked)
    worker.do("lease.next_task(None)")
    assert saved == ["a"]


@pytest.mark.parametrize("last", ["pass", "context.close()"])
def test_the_pages_stay_for_what_the_polls_answer_makes_them_send(begin, worker, shop, last):
    answers(shop, "/order", 200)
    saved = answers(shop, "/save", 200)
    then = "window.queued = () => { window.queued = null; return post('/save') }"
    open_polling_page(begin, shop, f"await post('/order'); {then}")
    worker.do(f"with {PAY}: page.click('button')")
    worker.do(last)
    worker.finish()
    assert (saved, is_done()) == (["a"], True)


def test_a_mark_waits_for_a_crashed_tab_again_once_it_is_reloaded(begin, worker, shop):
    saved = answers(shop, "/save", 200)
    begin("/")
    tabs.crash(worker)
    worker.do("lease.checkpoint('beside it')")
    tabs.reload_crashed(worker, then=f"setTimeout(() => {{ {SLOW_SAVE} }})")
    worker.do("lease.next_task(None)")
    assert len(saved) == 1


def test_a_mark_waits_for_a_tab_again_once_its_dialog_is_answered(begin, worker, shop):
    saved = answers(shop, "/save", 200)
    begin("/")
    tabs.open_dialog(worker, f"confirm(); {SLOW_SAVE}")
    time.sleep(CATCH_UP_S)  # until then, a mark waits for the dialog itself
    worker.do("lease.checkpoint('beside it'); dialog.accept(); lease.next_task(None)")
    assert len(saved) == 1
