"""A login's status and a snapshot's mark say only what a check has shown."""

import json

import pytest
from websockets.sync.client import connect

from examples.shop import Response
from tests.e2e.logins.test_check import say_logged_out
from tests.e2e.logins.test_login_link import heard, new_link
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.product.workers import jar_values, stored
from tests.support.serving.console import Console
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")


@pytest.fixture
def checked(worker, shop):
    """The profile "shop-1" is logged in as ann, and has a check whose page does not rotate the cookie."""
    shop.routes["GET", "/me"] = lambda request: Response(
        f"<p id=account>Hello, {request.user}" if request.user else "<input type=password>"
    )
    stores.add("shop-1", check_url=f"{shop.url}/me", logged_in="#account")
    worker.log_in(shop, "shop-1")
    cli("check")


def live_browser(console):
    headers = {"Authorization": f"Bearer {console.token('reviewer')}"}
    return connect(f"ws{console.url[4:]}/profiles/shop-1/live", additional_headers=headers)


def go(socket, shop, path):
    socket.send(json.dumps({"do": "go", "address": shop.url + path}))
    until(lambda: any(each.path == path.partition("?")[0] for each in shop.requests), path)


def close(socket):
    """Returns all that the person is told."""
    socket.send(json.dumps({"do": "close"}))
    return " ".join(json.loads(told).get("text", "") for told in socket if isinstance(told, str))


def test_a_logout_in_the_live_browser_is_found_and_a_restore_leaves_no_old_status(checked, shop):
    good = report("snapshots", "shop-1")[0]
    shop.routes["GET", "/forget"] = lambda request: Response(headers={"Set-Cookie": "login=; Max-Age=0"})
    with Console() as console:
        with live_browser(console) as socket:
            go(socket, shop, "/forget")
            assert "not logged in" in close(socket)
        bad, *older = report("snapshots", "shop-1")
        assert (bad["login"], [each["login"] for each in older]) == ("logged_out", ["ok", "unknown"])

        person = console.signed_in("reviewer")
        for snapshot, status, said in [(good, "ok", "Logged in."), (bad, "logged_out", "Logged out.")]:
            assert "profilelease check shop-1" in cli("restore", "shop-1", snapshot["id"]).stdout
            assert stored("shop-1").login.status == "unknown"
            assert "Check now" in person.get("/profiles/shop-1").text
            assert said in person.post("/profiles/shop-1/check", follow_redirects=True).text
            assert stored("shop-1").login.status == status


def test_a_link_that_was_used_for_another_account_leaves_the_profile_out_of_use(checked, shop):
    assert "shop-1: ok" in cli("set", "shop-1", "--logged-in-text", "Ann").stderr
    shop.requests.clear()
    with Console("--allow-private") as console:
        owner, url = console.client(), new_link(console)
        headers = {"Cookie": owner.post(url).headers["Set-Cookie"].partition(";")[0]}
        with connect(f"ws{url[4:]}/live", additional_headers=headers, origin=console.url) as socket:
            go(socket, shop, "/login?account=joanne")
            assert "not logged in" in close(socket)

    assert shop.requests[-1].user == "joanne"
    assert "another account" in cli("run", "shop-1", "--", "true", code=77).stderr


def test_a_selector_that_the_page_lacks_is_tried_when_it_is_set_and_logs_nobody_out(checked, shop):
    said = cli("set", "shop-1", "--logged-in", "#acount").stderr
    assert "lacks the element" in said
    assert shop.requests[-1].user == "ann"
    cli("check", "--", "false", code=1)
    assert (stored("shop-1").free, stored("shop-1").login.attempts) == (True, 0)


def test_learning_puts_no_profile_back_in_use_and_respects_a_rest(shop):
    for name in ("dead", "slow"):
        stores.add(name)
    say_logged_out("dead")
    cli("check", "dead", "--", "false", code=77)
    cli("run", "slow", "--", *PROFILELEASE, "rest", "600", "the site said 429")

    assert "said 429" in cli("rules", "learn", "slow", shop.url, "--seconds", 1, code=1).stderr
    assert shop.requests == []
    cli("rules", "learn", "dead", shop.url, "--seconds", 1)
    assert shop.requests
    assert (stored("dead").login.logged_out, stored("dead").login.attempts) == (True, 1)


@pytest.mark.parametrize("path", ["/slow", "/app"], ids=["a page", "its call"])
def test_closing_the_live_browser_waits_for_the_answer_that_brings_the_next_cookie(shop, path):
    stores.add("shop-1")
    shop.serve("/app", "<script>fetch('/slow')</script>")
    shop.routes["GET", "/slow"] = lambda request: Response("Hello", headers={"Set-Cookie": "login=next"})
    with Console() as console, live_browser(console) as socket, shop.holding("GET", "/slow") as held:
        go(socket, shop, path)
        assert held.arrived.wait(60)
        socket.send(json.dumps({"do": "close"}))
        while f"{shop.url}/slow" not in (told := heard(socket, "closing"))["text"]:
            assert "giving the profile back" not in told["text"]
        held.release()
        heard(socket, "ended")
    assert "next" in jar_values("shop-1")
