"""Agents that share one login, each with the real Playwright MCP behind `profilelease mcp`."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.clients.agents import agent, playwright_mcp
from tests.support.clients.tools import decided
from tests.support.network.site import Site
from tests.support.product import stores
from tests.support.product.approvals import approve, asked, deny, waiting
from tests.support.tiers import LONG
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("account")


@pytest.fixture
def shop():
    with Site(noisy=True) as site:
        yield site


def click(who, text, **expected):
    return who.call("browser_click", target=f"button:has-text('{text}')", **expected)


def open_in_turn(who, url):
    while (result := who.call("browser_navigate", url=url, fails=None)).failed:
        assert "Busy" in result.notes, result
    return result


def reference(text, what):
    return re.search(rf'{what}" \[ref=(\S+?)\]', text)[1]


def linked_snapshot(result):
    return Path(re.search(r"\[Snapshot\]\((.+)\)", result.page)[1]).read_text()


def kinds():
    return [event.kind for event in stores.trail("shop-1")]


@pytest.mark.timeout(480)
@pytest.mark.parametrize("each", [2, pytest.param(10, marks=LONG)])
def test_three_agents_place_each_order_once_and_never_two_at_a_time(each, shop):
    tools = playwright_mcp()

    def work(name):
        with agent("shop-1", *tools) as me:
            for ref in (f"{name}-{number}" for number in range(each)):
                open_in_turn(me, f"{shop.url}/account?ref={ref}")  # it rotates the login's cookie
                me.call("browser_navigate", url=f"{shop.url}/cart?ref={ref}")
                click(me, "Add to cart")
                me.call("browser_navigate", url=f"{shop.url}/checkout?ref={ref}")
                assert re.search(r'accepted: "POST \S+/checkout"', click(me, "Pay now").notes)
                assert "given 'shop-1' back" in me.call("browser_close").notes

    with ThreadPoolExecutor() as threads:
        list(threads.map(work, "abc"))

    refs = sorted(f"{name}-{number}" for name in "abc" for number in range(each))
    assert sorted((o.ref, o.account, o.items) for o in shop.orders()) == [
        (ref, "ann", ("Coffee beans",)) for ref in refs
    ]
    seen = [request.fields["ref"] for request in shop.requests if "ref" in request.fields]
    assert sorted(ref for ref, _ in itertools.groupby(seen)) == refs  # no order's requests surround another's
    assert shop.logged_in("ann")
    assert not {"approval_asked", "quarantined"} & set(kinds())


def test_an_idle_agent_gives_way_is_told_where_it_was_and_cannot_hit_a_new_element(shop):
    with agent("shop-1", "--idle", 3, *playwright_mcp()) as first:
        assert {"browser_click", "profiles"} <= first.tools()
        assert "browser_run_code_unsafe" not in first.tools()
        old = reference(
            linked_snapshot(first.call("browser_navigate", url=f"{shop.url}/cart")), "Add to cart"
        )
        until(lambda: stores.profile("shop-1").state == "available", "the idle agent to give it back")

        back = first.call("browser_navigate", url=f"{shop.url}/checkout?ref=1")
        assert "given back after 3 s" in back.notes
        assert f'You were at "{shop.url}/cart"' in back.notes
        new = reference(linked_snapshot(back), "Pay now")
        assert new.endswith("@2")
        # Whichever element had that number before, it must not be this button now.
        for stale in (old, new.partition("@")[0]):
            assert "Take a new snapshot" in first.call("browser_click", target=stale, fails=True).notes
        assert shop.orders() == []
    assert stores.profile("shop-1").incident is None


def test_a_reference_of_a_later_turn_hits_its_element_and_no_tool_shows_the_cookie(shop):
    with agent("shop-1", *playwright_mcp(), "--caps", "storage,devtools,config") as me:
        assert not [name for name in me.tools() if re.search("cookie|storage_state|tracing|config", name)]
        me.call("browser_navigate", url=shop.url)
        me.call("browser_close")
        me.call("browser_navigate", url=f"{shop.url}/account")
        for part in ("request-headers", "response-headers"):
            headers = me.call("browser_network_request", index=1, part=part).page
            assert re.search("user-agent|content-type", headers)
            assert "login=" not in headers
        me.call("browser_navigate", url=f"{shop.url}/checkout?ref=1")
        me.call("browser_click", target=reference(me.call("browser_snapshot").page, "Pay now"))
        assert "image" in [each.type for each in me.call("browser_take_screenshot").content]
    assert [order.ref for order in shop.orders()] == ["1"]


def test_while_a_form_is_held_no_second_click_is_run_and_the_browser_stays_open(shop):
    stores.configure("shop-1", approve="sensitive")
    with agent("shop-1", "--wait", 1, *playwright_mcp(click_s=5)) as me:
        for answer, told in (
            (lambda it: deny(it, "too dear"), r"denied: .* by ann \(too dear\)"),
            (approve, "accepted"),
        ):
            me.call("browser_navigate", url=f"{shop.url}/checkout?ref=1")
            assert re.search(r'held: "POST \S+/checkout"', click(me, "Pay now", fails=True).notes)
            question = asked()
            assert "not run" in click(me, "Pay now", fails=True).notes
            assert "stays open" in me.call("browser_close", fails=True).notes
            assert ([each.id for each in waiting()], shop.orders()) == ([question.id], [])
            answer(question)
            until(
                lambda told=told: re.search(told, me.call("browser_snapshot", fails=None).notes),
                "its outcome",
            )
    assert (len(shop.orders()), kinds().count("approval_asked")) == (1, 2)
    assert decided()["state"] == "available"
