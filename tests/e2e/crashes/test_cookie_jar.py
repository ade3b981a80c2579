"""The next owner gets the newest cookies: never a deleted one, and never an older one."""

import contextlib
import time
from pathlib import Path

import pytest

from profilelease.host import process
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.workers import Raised, decided, jar_values, kill
from tests.support.tiers import BASIC
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def _logged_in(worker, shop, quick_browser):
    stores.add("shop-1")
    worker.log_in(shop, "shop-1")


def visit_by_hand(worker, url):
    worker.do(
        "by_hand = playwright.chromium.launch_persistent_context(path, executable_path=program)\n"
        "by_hand.new_page().goto(url)\n"
        "by_hand.close()",
        path=stores.profile("shop-1").directory,
        program=need("chromium-headless-shell"),
        url=url,
    )


def next_owners_cookies(worker, shop):
    worker.acquire("shop-1", wait=60).launch(shop).do("page.goto('/')")
    worker.finish()
    return shop.requests[-1].headers["Cookie"]


@BASIC
def test_a_logout_and_a_scripts_cookie_survive_a_kill(crew, worker, shop):
    first = crew.worker().acquire("shop-1").launch(shop)
    first.do("page.goto('/logout')")
    first.evaluate("document.cookie = 'theme=dark'")  # no traffic and no mark follows
    until(lambda: jar_values("shop-1") == ["dark"])
    kill(*first.all_processes())

    assert next_owners_cookies(worker, shop) == "theme=dark"


@pytest.mark.parametrize("cookie", ["persistent", "session"])
def test_the_death_of_the_network_service_alone_loses_no_cookie(cookie, worker, shop):
    """Chromium would start another, which has only the cookies that had reached the disk."""
    worker.acquire("shop-1").launch(shop).do("page.goto(url)", url=f"/login?account=ann&cookie={cookie}")
    until(lambda: shop.newest_cookie in jar_values("shop-1"))
    [service] = [p for p in worker.browser_processes() if "NetworkService " in process.command_line(p.pid)]
    kill(service)
    with contextlib.suppress(Raised):
        worker.do("context.cookies()")
    worker.fail()

    assert decided("shop-1").cause == "browser_crashed"
    assert next_owners_cookies(worker, shop) == f"login={shop.newest_cookie}"


def test_a_cookie_rotated_by_hand_is_not_rolled_back(worker, shop):
    old = shop.newest_cookie
    visit_by_hand(worker, f"{shop.url}/account")

    assert next_owners_cookies(worker, shop) == f"login={shop.newest_cookie}" != f"login={old}"


def test_a_cookie_deleted_by_hand_is_not_revived(worker, shop):
    time.sleep(2.1)  # any sooner, and the write might be the lease's own browser's last
    visit_by_hand(worker, f"{shop.url}/logout")

    assert next_owners_cookies(worker, shop) is None


@pytest.mark.parametrize(("by_hand", "left"), [("/logout", None), ("/account", "ann")])
def test_only_a_logout_by_hand_ends_a_login_in_session_storage(worker, shop, by_hand, left):
    worker.acquire("shop-1", wait=60).launch(shop).do("page.goto('/')")
    worker.evaluate("sessionStorage.token = 'ann'")
    worker.finish()
    time.sleep(2.1)  # as above
    visit_by_hand(worker, shop.url + by_hand)

    worker.acquire("shop-1", wait=60).launch(shop).do("page.goto('/')")
    assert worker.evaluate("sessionStorage.getItem('token')") == left


def test_a_cookie_received_a_second_before_the_kill_is_there(crew, worker, shop):
    first = crew.worker().acquire("shop-1").launch(shop)
    first.do("page.goto('/login?account=ann&cookie=session')")
    doomed = first.all_processes()
    first.do("page.goto('/account')")
    time.sleep(1)  # the promise itself, so nothing is awaited
    kill(*doomed)

    assert next_owners_cookies(worker, shop) == f"login={shop.newest_cookie}"


@BASIC
def test_a_crash_after_the_jar_could_not_be_saved_goes_to_review(crew, shop):
    first = crew.worker().acquire("shop-1").launch(shop)
    obstacle = Path(stores.profile("shop-1").directory, ".profilelease", "jar.age.new")
    first.do("lease.checkpoint('ready')")
    obstacle.mkdir()
    first.do("page.goto('/account')")
    kill(first.id)

    incident = decided("shop-1")
    assert incident.outcome == "manual_review"
    assert "the newest cookies were not saved" in incident.reason
