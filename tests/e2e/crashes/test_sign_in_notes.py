"""A page's note that it is signing in ends with its tab, as without a lease. A login beside it does not."""

import pytest

from tests.support.product import stores

APP = "<script>const atStart = {...sessionStorage}</script>"


@pytest.fixture
def visit(worker, shop, quick_browser):
    """Takes a lease, opens the application, and returns what that finds in its sessionStorage."""
    stores.add("shop-1")
    shop.serve("/app", APP)

    def visit():
        worker.acquire("shop-1", wait=60).launch(shop).do("page.goto('/app')")
        return worker.evaluate("atStart")

    return visit


def test_the_next_worker_gets_the_login_and_no_note_of_an_abandoned_sign_in(visit, worker, shop):
    provider = f"http://localhost:{shop.port}/app"
    visit()
    worker.evaluate("sessionStorage.basket = 'full'")
    worker.do("page.goto(url); page.goto('/app')", url=provider)  # by the worker, so no sign-in
    worker.finish()

    assert visit() == {"basket": "full"}
    worker.evaluate(
        f"sessionStorage.busy = 1; sessionStorage.token = 't'; location = '{provider}'; sessionStorage.late = 1"
    )
    worker.do("page.wait_for_url(url)", url=provider)
    worker.finish()

    assert visit() == {"basket": "full", "token": "t"}


def test_what_the_tab_comes_back_to_is_kept_but_not_a_popups_note(visit, worker, shop):
    provider = f"http://localhost:{shop.port}/app"
    visit()
    worker.evaluate(f"sessionStorage.who = 'ann'; location = '{provider}'")
    worker.do("page.wait_for_url(url); page.goto('/app')", url=provider)
    worker.evaluate("sessionStorage['msal.interaction.status'] = 'a client id'")
    worker.finish()

    assert visit() == {"who": "ann"}
