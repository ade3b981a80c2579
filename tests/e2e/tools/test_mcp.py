"""The MCP servers behind `profilelease mcp`, started from the examples' entries by the SDK's own client."""

import os
import re
import signal

import pytest

from tests.support.clients.agents import host_of
from tests.support.clients.mcp import command_in, let_npx_find
from tests.support.clients.other_tools import need_environment
from tests.support.clients.tools import EXAMPLES, add, decided, log_in
from tests.support.needs import need, need_node_package
from tests.support.product.approvals import asked, deny
from tests.support.tiers import LONG


class PlaywrightMcp:
    entry = EXAMPLES / "mcp.json"

    def install(self, folder, monkeypatch):
        need_node_package("@playwright/mcp")
        let_npx_find(EXAMPLES / "node_modules", folder, monkeypatch)

    def pay(self, agent, url):
        assert "Checkout" in agent.call("browser_navigate", url=url).page
        return agent.begin("browser_click", target="button")


class ChromeDevToolsMcp:
    entry = EXAMPLES / "tools/chrome_devtools_mcp.json"

    def install(self, folder, monkeypatch):
        let_npx_find(need_environment("node") / "node_modules", folder, monkeypatch)
        monkeypatch.setenv("CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS", "1")

    def pay(self, agent, url):
        assert "get_network_request" not in agent.tools()  # it shows the Cookie header
        page = int(re.search(r"(\d+): .*\[selected\]", agent.call("new_page", url=url).page)[1])
        button = re.search(r'uid=(\S+) button "Pay now', agent.call("take_snapshot", pageId=page).page)[1]
        return agent.begin("click", pageId=page, uid=button)


@pytest.mark.parametrize("kind", [PlaywrightMcp, pytest.param(ChromeDevToolsMcp, marks=LONG)])
def test_an_agent_orders_its_repeat_is_held_and_a_kill_while_paying_goes_to_review(
    kind, shop, tmp_path, monkeypatch
):
    need("npx")
    tool = kind()
    tool.install(tmp_path, monkeypatch)
    monkeypatch.setenv("PLAYWRIGHT_MCP_TIMEOUT_ACTION", "60000")
    add()
    log_in(shop.url)
    with host_of(*command_in(tool.entry)) as agent:
        paid = tool.pay(agent, f"{shop.url}/checkout?ref=order-1").result(100)
        assert re.search(r'accepted: "POST \S+/checkout"', paid.notes), paid
        agent.call("use_profile")
        assert (decided()["state"], decided()["incident"]) == ("available", None)

        again = tool.pay(agent, f"{shop.url}/checkout?ref=order-1")
        deny(asked(), "you have it already")
        notes = again.result(100).notes + agent.call("use_profile").notes
        assert re.search(r"denied: .*you have it already", notes)

        with shop.holding("POST", "/checkout") as held:
            tool.pay(agent, f"{shop.url}/checkout?ref=order-2")
            assert held.arrived.wait(100)
            os.kill(agent.pid, signal.SIGKILL)
            shown = decided()
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "order-1"), ("ann", "order-2")]
    assert shown["state"] == "manual_review"
    assert "sensitive write is unanswered" in shown["incident"]["reason"]
