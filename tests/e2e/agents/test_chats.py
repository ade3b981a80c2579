"""What a chat is told, when its repeats are asked about, and how its endings are decided."""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

import profilelease
from examples.shop import Response
from tests.support.clients.agents import SMALL_TOOLS, agent, surroundings
from tests.support.clients.tools import decided, is_running
from tests.support.product import questions, stores
from tests.support.product.approvals import approve, asked, deny, waiting, writes
from tests.support.tiers import BASIC
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("account")

# Its token is new with each load, and it polls by itself.
BY_SCRIPT = """<button onclick="fetch('/checkout', {method: 'POST', body: new URLSearchParams({ref: 1, csrf_token})})">
Pay now</button><script>const csrf_token = String(Math.random())
setInterval(() => fetch('/echo', {method: 'POST'}), 300)</script>"""
QUIET = BY_SCRIPT.partition("setInterval")[0] + "</script>"
CLICKS = "document.querySelector('button').click()"


def buy(me, url, **expected):
    me.call("go", url=url)
    return me.call("click", **expected)


def hear(me, words, said):
    """On a slow machine a write's outcome comes with a later result."""
    if not re.search(words, said.notes):
        until(lambda: re.search(words, me.call("snapshot", fails=None).notes), words)


def approvals():
    return sum(event.kind == "approval_asked" for event in stores.trail("shop-1"))


@BASIC
def test_a_chat_holds_nothing_at_first_waits_its_turn_and_is_told_what_it_sent(shop):
    with (
        agent("shop-1", "--idle", 600, *SMALL_TOOLS) as first,
        agent("shop-1", "--wait", 0, *SMALL_TOOLS) as second,
    ):
        assert {"go", "profiles", "use_profile", "logged_out"} <= first.tools()
        assert stores.profile("shop-1").state == "available"
        hear(first, r'accepted: "POST \S+/checkout"', buy(first, f"{shop.url}/checkout?ref=1"))
        assert "'shop-1': you hold it" in first.call("profiles").notes
        assert re.search(
            "Busy: .* 600 s after its last call", second.call("go", url=shop.url, fails=True).notes
        )

        assert Path(surroundings(first)["folder"]).exists()  # the second's start has left it alone

        first.call("browser_close")
        assert "Logged in as ann" in second.call("go", url=f"{shop.url}/account").page
        hear(second, "accepted", buy(second, f"{shop.url}/checkout?ref=1"))  # another chat's is no repeat
    assert ([order.account for order in shop.orders()], approvals()) == (["ann", "ann"], 0)
    assert decided()["incident"] is None


@BASIC
def test_a_kill_while_an_order_is_unanswered_goes_to_review_and_the_next_agent_is_told(shop):
    with agent("shop-1", *SMALL_TOOLS) as me, shop.holding("POST", "/checkout") as held:
        said = buy(me, shop.serve("/script", BY_SCRIPT))
        assert held.arrived.wait(60)
        hear(me, "unknown: .* has no answer yet", said)
        os.kill(me.pid, signal.SIGKILL)
        assert decided()["state"] == "manual_review"
    with agent("shop-1", *SMALL_TOOLS) as me:
        told = me.call("go", url=shop.url, fails=True).notes
        assert re.search("(?s)In review: .*sensitive write is unanswered.*tell your user", told)
        assert "shop-1" in me.call("profiles").notes
    assert len(shop.orders()) == 1


@pytest.mark.parametrize("stop", [None, signal.SIGTERM, signal.SIGKILL], ids=["stdin", "SIGTERM", "SIGKILL"])
def test_a_stop_between_calls_needs_no_review_and_the_next_chat_works(stop, shop):
    with agent("shop-1", *SMALL_TOOLS) as me:
        tools, folder = map(surroundings(me).get, ("pid", "folder"))
        hear(me, r'accepted: "POST \S+/cart"', buy(me, f"{shop.url}/cart"))
        hear(me, r'accepted: "POST \S+/checkout"', buy(me, shop.serve("/script", BY_SCRIPT)))
        me.call("snapshot", again="in the background")  # as real tools do when the page adds a frame
        polls = writes(shop).count("/echo")
        until(lambda: writes(shop).count("/echo") > polls + 4, "the page to write by itself")
        if stop:
            os.kill(me.pid, stop)
            until(lambda: not is_running(me.pid), "its exit")
    shown = decided()
    assert (shown["state"], bool(shown["incident"])) == ("available", stop == signal.SIGKILL)
    until(lambda: not is_running(tools), "the browser tools to end")
    with agent("shop-1", *SMALL_TOOLS) as me:
        assert "Logged in as ann" in me.call("go", url=f"{shop.url}/account").page
        assert not Path(folder).exists()  # the account's pages are saved there
    assert [order.items for order in shop.orders()] == [("Coffee beans",)]


@pytest.mark.parametrize("stop", [None, signal.SIGTERM, signal.SIGKILL], ids=["stdin", "SIGTERM", "SIGKILL"])
def test_a_stop_during_a_call_that_has_ordered_goes_to_review(stop, shop):
    with agent("shop-1", *SMALL_TOOLS) as me:
        me.call("go", url=f"{shop.url}/checkout?ref=1")
        tools = surroundings(me)["pid"]
        me.begin("click", then="hang")
        until(lambda: any(event.kind == "answer" for event in stores.trail("shop-1")), "the order's answer")
        if stop:
            os.kill(me.pid, stop)
            until(lambda: not is_running(me.pid), "its exit")
    if stop == signal.SIGTERM:
        until(lambda: not is_running(tools), "the browser tools to end")
    with contextlib.suppress(ProcessLookupError):
        os.kill(tools, signal.SIGKILL)  # it hangs, and so does not see its stdin close
    shown = decided()
    assert shown["state"] == "manual_review"
    assert "A sensitive write was sent" in shown["incident"]["reason"]


@pytest.mark.parametrize(("status", "between"), [(502, None), (200, None), (200, "browser_close")])
def test_an_agent_that_is_shown_an_error_and_buys_again_makes_one_order_and_one_question(
    status, between, shop
):
    shop.routes["POST", "/checkout"] = lambda r: shop.place_order(r) and Response("Try again", status)
    page = shop.serve("/script", QUIET)
    with agent("shop-1", *SMALL_TOOLS) as me:
        hear(me, f"answered {status}", buy(me, page))
        if between:
            me.call(between)
        hear(me, "held: ", buy(me, page))
        question = asked()
        deny(question, "it went through")
        assert "it went through" in me.call("click", fails=True).notes
    assert (len(shop.orders()), approvals()) == (1, 1)
    assert decided()["state"] == ("manual_review" if status == 502 else "available")


def test_an_order_that_was_rejected_may_be_sent_again_and_an_approved_repeat_leaves(shop):
    shop.routes["POST", "/checkout"] = lambda request: Response("No card", 402)
    with agent("shop-1", "--idle", 3, *SMALL_TOOLS) as me:
        page = shop.serve("/script", BY_SCRIPT)
        hear(me, "rejected: ", buy(me, page))
        shop.routes["POST", "/checkout"] = shop.place_order
        hear(me, r'accepted: "POST \S+/checkout"', buy(me, page))
        assert waiting() == []
        buy(me, page)
        question, polls = asked(), writes(shop).count("/echo")
        until(lambda: writes(shop).count("/echo") > polls + 15, "more than --idle to pass")
        approve(question)
        until(lambda: stores.profile("shop-1").state == "available", "the profile to be given back")
        assert re.search(r'(?s)accepted: "POST \S+/checkout".*given back', me.call("profiles").notes)
    assert (len(shop.orders()), approvals()) == (2, 1)


def test_an_order_that_a_dialog_let_go_is_not_repeated_by_a_script(shop):
    with agent("shop-1", *SMALL_TOOLS) as me:
        me.call("go", url=shop.serve("/script", BY_SCRIPT))
        hear(me, r'accepted: "POST \S+/checkout"', me.call("confirm"))
        me.call("evaluate", script=CLICKS)
        asked()
    assert len(shop.orders()) == 1


@pytest.mark.parametrize(
    "again", [{"tool": "evaluate", "script": CLICKS}, {"tool": "click"}], ids=["script", "click"]
)
def test_an_order_by_a_script_is_not_repeated_without_a_question(again, shop):
    with agent("shop-1", *SMALL_TOOLS) as me:
        me.call("go", url=shop.serve("/script", QUIET))
        hear(me, r'accepted: "POST \S+/checkout"', me.call("evaluate", script=CLICKS))
        me.call(**again)
        asked()
    assert len(shop.orders()) == 1


def test_what_a_page_polls_is_no_repeat_whatever_its_words(shop):
    polls = "<script>const poll = () => fetch('/checkout/status', {method: 'POST'}); setTimeout(poll, 300)</script>"
    shop.routes["POST", "/checkout/status"] = lambda request: Response("Pending")
    with agent("shop-1", *SMALL_TOOLS) as me:
        hear(me, r'accepted: "POST \S+/checkout/status"', me.call("go", url=shop.serve("/status", polls)))
        for _ in range(2):
            assert "held" not in me.call("evaluate", script="poll().then(() => 0)").notes
    assert approvals() == 0


def test_calls_that_come_together_each_get_their_own_notes(shop):
    with agent("shop-1", *SMALL_TOOLS) as me:
        me.call("go", url=shop.serve("/script", QUIET))
        with shop.holding("POST", "/checkout") as held:
            click = me.begin("click")
            assert held.arrived.wait(60)
            stale = me.begin("click", target="e1@9")
            me.tools()  # the server has read what came before
        assert "Nothing was done" not in click.result(100).notes
        assert "Nothing was done" in stale.result(100).notes


def test_no_click_is_run_on_a_page_that_has_since_sent_a_write_that_waits(shop):
    page = shop.serve("/late", QUIET + f"<script>fetch('/echo').then(() => {CLICKS})</script>")
    with agent("shop-1", "--approve", "sensitive", *SMALL_TOOLS) as me:
        with shop.holding("GET", "/echo"):
            me.call("go", url=page)
        asked()
        assert re.search("(?s)held: .*not run", me.call("click", fails=True).notes)
    assert (shop.orders(), approvals()) == ([], 1)


def test_a_refused_click_is_an_error(shop):
    with agent("shop-1", "--read-only", *SMALL_TOOLS) as me:
        told = buy(me, shop.serve("/script", BY_SCRIPT), fails=True).notes
    assert re.search(r'refused: "POST \S+/checkout" was refused, because the lease is read-only', told)
    assert writes(shop) == []


def test_an_agent_is_told_which_flag_would_allow_a_site(shop):
    elsewhere = f"http://localhost:{shop.port}/orders"
    with agent("shop-1", "--site", shop.host, *SMALL_TOOLS) as me:
        page = shop.serve("/away", f"""<button onclick="location = '{elsewhere}'">Go</button>""")
        hear(me, f'refused: "GET {elsewhere}".*--site localhost', buy(me, page))
    assert "/orders" not in [request.path for request in shop.requests]
    assert decided()["state"] == "available"


def test_an_agent_changes_profile_keeps_to_its_member_of_a_pool_and_reports_a_logout(shop):
    for name in ("pool-1", "pool-2", "private"):
        stores.add(name, tags=("pool",) * (name != "private"))

    def held():
        return re.search(r"'(\S+)': you hold it", me.call("profiles").notes)[1]

    with agent("shop-1", "--tag", "pool", *SMALL_TOOLS) as me:
        assert "You may not use" in me.call("use_profile", name="private", fails=True).notes
        assert "You hold no profile" in me.call("logged_out", reason="none", fails=True).notes
        me.call("go", url=f"{shop.url}/")
        me.call("logged_out", reason="It shows the login page")
        assert re.search('Logged out: ".*login page.*"', me.call("go", url=shop.url, fails=True).notes)
        with pytest.raises(profilelease.NeedsLogin), profilelease.acquire("shop-1"):
            pass

        me.call("use_profile", name="pool")
        me.call("go", url=f"{shop.url}/")
        member = held()
        me.call("use_profile")
        me.call("go", url=f"{shop.url}/")
        assert held() == member


def test_a_question_outlasts_a_call_keeps_the_profile_and_is_asked_once(shop, capfd):
    with agent("shop-1", "--wait", 0, *SMALL_TOOLS) as me:
        me.call("go", url=f"{shop.url}/checkout")
        for _ in range(2):
            assert "still waits" in me.call("ask_person", message="The code?", reply=True).notes
        question = questions.asked()
        assert "not run" in me.call("click", fails=True).notes
        assert "stays open" in me.call("browser_close", fails=True).notes
        questions.answer(question, text="code-493817")
        until(
            lambda: (
                "ann has answered: code-493817"
                in me.call("ask_person", message="The code?", reply=True).notes
            )
        )

        me.call("ask_person", message="Please pass the robot test")
        assert (last := questions.asked()).message == "Please pass the robot test"
    assert (decided()["incident"], questions.find(last).status, shop.orders()) == (None, "withdrawn", [])
    assert "493817" not in capfd.readouterr().err + str(stores.trail("shop-1"))


def test_an_answer_outlasts_the_turn_and_an_empty_question_takes_no_profile():
    with agent("shop-1", "--wait", 0, "--idle", 1, *SMALL_TOOLS) as me:
        assert "needs a message" in me.call("ask_person", message=" ", fails=True).notes
        assert "chat_began" not in [event.kind for event in stores.trail("shop-1")]
        me.call("ask_person", message="The code?", reply=True)
        questions.answer(questions.asked(), text="493817")
        until(lambda: stores.profile("shop-1").state == "available", "the profile to be given back")
        assert "answered: 493817" in me.call("ask_person", message="The code?", reply=True).notes
        assert stores.profile("shop-1").state == "available"


def test_the_agent_is_told_when_its_lease_has_ended_by_itself(shop, fleet):
    with agent("shop-1", *SMALL_TOOLS) as me:
        me.call("go", url=f"{shop.url}/cart")
        os.kill(fleet.store.read("shop-1").profile.lease.owner.guard.pid, signal.SIGKILL)
        decided()
        said = me.call("go", url=f"{shop.url}/account")
        assert re.search(f'ended by itself.*You were at "{shop.url}/cart"', said.notes)
        assert "Logged in as ann" in said.page
