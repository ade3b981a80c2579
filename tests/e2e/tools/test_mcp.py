"""The MCP servers, started from the examples' entries. They mark no steps."""

import contextlib
import re

import pytest

from tests.support.clients.mcp import command_in, greeted, let_npx_find, result, use
from tests.support.clients.other_tools import need_environment
from tests.support.clients.tools import EXAMPLES, add, decided, log_in, wait_for_request
from tests.support.needs import need, need_node_package
from tests.support.product.commands import cli, report
from tests.support.tiers import LONG


class PlaywrightMcp:
    name, entry = "Playwright", EXAMPLES / "mcp.json"

    def install(self, folder, monkeypatch):
        need_node_package("@playwright/mcp")
        let_npx_find(EXAMPLES / "node_modules", folder, monkeypatch)

    def open(self, server, url):
        use(server, "browser_navigate", url=url)
        assert "Checkout" in result(server)

    def pay(self, server):
        use(server, "browser_click", element="Pay now", target="button")


class ChromeDevToolsMcp:
    name, entry = "chrome_devtools", EXAMPLES / "tools/chrome_devtools_mcp.json"

    def install(self, folder, monkeypatch):
        let_npx_find(need_environment("node") / "node_modules", folder, monkeypatch)
        monkeypatch.setenv("CHROME_DEVTOOLS_MCP_NO_UPDATE_CHECKS", "1")

    def open(self, server, url):
        use(server, "navigate_page", pageId=1, url=url)
        result(server)
        use(server, "take_snapshot", pageId=1)
        self.button = re.search(r'uid=(\S+) button \\"Pay now', result(server))[1]

    def pay(self, server):
        use(server, "click", pageId=1, uid=self.button)


@pytest.mark.parametrize("kind", [PlaywrightMcp, pytest.param(ChromeDevToolsMcp, marks=LONG)])
def test_an_agent_orders_and_a_kill_while_paying_goes_to_review(kind, shop, tmp_path, monkeypatch):
    need("npx")
    tool = kind()
    tool.install(tmp_path, monkeypatch)
    command = command_in(tool.entry)

    @contextlib.contextmanager
    def at_checkout(order):
        with greeted(command, tool.name) as server:
            tool.open(server, f"{shop.url}/checkout?ref={order}")
            yield server

    add()
    log_in(shop.url)
    with at_checkout("order-1") as server:
        tool.pay(server)
        assert "/orders" in result(server)
        server.stdin.close()  # how a host says goodbye
        assert (server.stdout.read(), server.wait()) == ("", 0)
    assert report("show", "shop-1")["incident"] is None

    with at_checkout("order-2") as server, shop.holding("POST", "/checkout") as held:
        tool.pay(server)
        wait_for_request(held, server)
        server.kill()
        shown = decided()
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "order-1"), ("ann", "order-2")]
    assert shown["state"] == "manual_review"
    assert "sensitive write is unanswered" in shown["incident"]["reason"]
    assert cli(*command[1:], code=77).stdout == ""
