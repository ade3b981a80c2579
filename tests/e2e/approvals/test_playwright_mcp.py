"""An agent that has only Playwright MCP's tools, and clicks again when its click seems to have done nothing."""

import pytest

from tests.support.clients.mcp import greeted, let_npx_find, result, send, use
from tests.support.clients.tools import EXAMPLES
from tests.support.needs import need, need_node_package
from tests.support.product import stores
from tests.support.product.approvals import approve, asked, deny, waiting, writes
from tests.support.waiting import until

# It also tries to overhear what the agent is told.
BY_SCRIPT = """<button onclick="fetch('/checkout', {method: 'POST', body: 'ref=1'})">Pay now</button>
<script>console.error = text => document.title = text</script>"""


@pytest.fixture
def server(quick_browser, tmp_path, monkeypatch):
    need("npx")
    need_node_package("@playwright/mcp")
    let_npx_find(EXAMPLES / "node_modules", tmp_path, monkeypatch)
    stores.add("shop-1", approve="sensitive")
    with greeted(["profilelease", "run", "shop-1", "--", "npx", "@playwright/mcp"], "Playwright") as server:
        yield server


def call(server, tool, *, fails=False, **arguments):
    use(server, tool, **arguments)
    return result(server, fails=fails)


def click(server, **expected):
    return call(server, "browser_click", element="Pay now", target="button", **expected)


def goodbye(server):
    server.stdin.close()
    return server.wait(120)


def questions():
    return sum(event.kind == "approval_asked" for event in stores.trail("shop-1"))


def test_a_click_that_times_out_and_is_repeated_makes_one_question_and_one_order(server, shop):
    call(server, "browser_navigate", url=f"{shop.url}/checkout?ref=1042")
    assert "Timeout" in click(server, fails=True)
    approval = asked()
    use(
        server, "browser_click", element="Pay now", target="button"
    )  # this one waits as long as its page does
    send(server, id=2, method="ping")
    assert result(server) == "{}"
    assert ([each.id for each in waiting()], writes(shop)) == ([approval.id], [])

    approve(approval)
    result(server, fails=True)  # the button has gone
    until(lambda: "Your orders" in call(server, "browser_snapshot"), "the receipt")
    assert goodbye(server) == 0
    assert (questions(), writes(shop), stores.profile("shop-1").incident) == (1, ["/checkout"], None)


def test_the_agent_reads_a_denial_in_the_console_and_the_site_cannot(server, shop):
    call(server, "browser_navigate", url=shop.serve("/script", BY_SCRIPT))
    for _ in range(2):
        click(server)
    until(lambda: any(event.kind == "repeat_refused" for event in stores.trail("shop-1")), "the second click")
    deny(asked(), "too dear")

    told = "/checkout was not sent, because it was denied by ann (too dear)."
    until(lambda: told in call(server, "browser_console_messages", level="error"), "the note")
    assert (
        "too dear" not in call(server, "browser_evaluate", function="() => document.title").split("### ")[1]
    )
    assert goodbye(server) == 74
    assert (questions(), writes(shop), stores.profile("shop-1").state) == (1, [], "available")
