"""A task's pages get to finish what its worker has set in motion."""

import pytest

from examples.shop import Response
from tests.e2e.done.sites import answers, is_done, state
from tests.support.product import stores
from tests.support.tiers import BASIC

SAVE = "fetch('/save', {method: 'POST', body: field.value, keepalive: true})"
SCRIPTS = {
    "a second later": f"field.oninput = () => {{ clearTimeout(window.t); window.t = setTimeout(() => {SAVE}, 1000) }}",
    "as it is left": f"onpagehide = () => {SAVE}",
    "before it asks to stay": f"onbeforeunload = event => {{ {SAVE}; event.preventDefault() }}",
}


def type_into(begin, worker, shop, script, **terms):
    shop.serve("/app", f"<input id=field><script>{script}</script>")
    begin("/app", **terms)
    worker.do("page.click('input'); page.keyboard.type('note')")
    return answers(shop, "/save", 200)


@pytest.mark.parametrize("close", ["", "context.close()"])
@pytest.mark.parametrize("when", SCRIPTS)
def test_what_was_typed_is_saved(begin, worker, shop, when, close):
    saved = type_into(begin, worker, shop, SCRIPTS[when])
    worker.do(close)
    worker.finish()

    assert (saved, is_done(), state()) == (["note"], True, "available")
    assert [event.detail["url"] for event in stores.trail("shop-1") if event.kind == "write"] == [
        f"{shop.url}/save"
    ]


@BASIC
def test_a_delayed_save_belongs_to_the_task_that_typed(begin, worker, shop):
    saved = type_into(begin, worker, shop, SCRIPTS["a second later"])
    worker.do("lease.next_task(None)")
    assert saved == ["note"]


@pytest.mark.parametrize("terms", [{"read_only": True}, {"approve": "sensitive"}], ids=str)
def test_nothing_leaves_with_a_page_where_writes_need_leave(begin, worker, shop, terms):
    shop.serve("/app", f"<input id=field><script>{SCRIPTS['as it is left']}</script>")
    saved = answers(shop, "/save", 200)
    begin("/app", **terms)
    worker.finish()

    assert (saved, is_done(), state()) == ([], True, "available")
    assert any(event.kind == "write_refused" for event in stores.trail("shop-1"))


def test_a_mark_waits_for_the_page_that_was_used_however_many_are_open(begin, worker, shop):
    saved = answers(shop, "/save", 200)
    work = "for (const until = Date.now() + 100; Date.now() < until;); fetch('/save', {method: 'POST'})"
    shop.serve("/app", f'<button onclick="setTimeout(() => {{ {work} }})">Go</button>')
    begin("/app")
    worker.do("for _ in range(29): context.new_page().goto('/app')")
    for number in range(30):
        worker.do(f"context.pages[{number}].click('button'); lease.next_task('next-{number}')")
        assert len(saved) == number + 1


def test_what_a_page_sends_as_it_is_left_causes_no_review(begin, worker, shop):
    answers(shop, "/metrics", 200)
    shop.serve(
        "/app", "<button>Go</button><script>onpagehide = () => navigator.sendBeacon('/metrics', 'a')</script>"
    )
    begin("/app")
    worker.do("page.click('button'); context.close()")
    worker.fail()
    assert state() == "available"


def test_a_keepalive_does_not_cost_the_delayed_save(begin, worker, shop):
    saved = answers(shop, "/save", 200)
    answers(shop, "/presence", 200)
    shop.serve(
        "/app",
        """<input id=field><script>field.oninput = () => {
        setTimeout(() => fetch('/presence', {method: 'POST'}), 100);
        setTimeout(() => fetch('/save', {method: 'POST', body: field.value}), 2000) }</script>""",
    )
    begin("/app")
    worker.do("page.fill('input', 'note')")
    worker.finish()
    assert saved == ["note"]


def test_a_service_worker_gets_to_pass_on_what_its_page_has_sent(begin, worker, shop):
    slow = "for (const until = Date.now() + 700; Date.now() < until;);"
    source = f"""onactivate = () => clients.claim()
        onfetch = event => {{
            if (event.request.method == 'POST') {{ {slow} event.respondWith(fetch(event.request)) }}
        }}"""
    shop.routes["GET", "/sw.js"] = lambda _: Response(
        body=source, headers={"Content-Type": "text/javascript"}
    )
    shop.serve("/app", """<button onclick="fetch('/save', {method: 'POST', body: 'note'})">Save</button>""")
    saved = answers(shop, "/save", 200)
    begin("/app")
    worker.evaluate(
        "new Promise(go => { navigator.serviceWorker.oncontrollerchange = () => go(1); "
        "navigator.serviceWorker.register('/sw.js') })"
    )
    worker.do("page.click('button')")
    worker.finish()

    assert (saved, is_done()) == (["note"], True)
