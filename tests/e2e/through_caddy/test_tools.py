"""Each tool places an order with nothing but the server's address and a token."""

import ssl
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.clients.mcp import greeted, result, use
from tests.support.clients.tools import EXAMPLES, log_in
from tests.support.needs import need, need_node_package
from tests.support.product import stores
from tests.support.serving.https_servers import Laptop

pytestmark = pytest.mark.timeout(400)

# The site, the profile and the task follow.
COMMANDS = {
    "Playwright for Python": [sys.executable, EXAMPLES / "playwright_worker.py", "--shop"],
    "Playwright for Node": ["node", EXAMPLES / "playwright_worker.js"],
    "Puppeteer": ["node", Path(__file__).with_name("with_puppeteer.cjs")],
    "Selenium": [sys.executable, EXAMPLES / "selenium_worker.py"],
}


@pytest.fixture
def laptop(server, name, shop):
    """Its profile is logged in."""
    log_in(shop.url, name)
    with Laptop(server) as laptop:
        laptop.environment |= server.settings(name) | {"NODE_PATH": EXAMPLES / "node_modules"}
        yield laptop


def assert_ordered(laptop, name, shop):
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", name)]
    assert (stores.profile(name).state, stores.profile(name).incident) == ("available", None)
    assert not laptop.path(laptop.home).exists()


@pytest.mark.parametrize("tool", COMMANDS)
def test_a_tool_orders_once(tool, laptop, name, shop):
    need("chromedriver"), need_node_package("puppeteer-core"), need_node_package("playwright-core")
    command = [*COMMANDS[tool], shop.url, name, name]
    laptop.run(*command)
    if tool.startswith("Playwright"):  # one of each client
        again = laptop.run(*command, code=None)
        assert "already done" in again.stdout + again.stderr
    assert_ordered(laptop, name, shop)


def test_an_agent_orders_through_playwright_mcp(server, laptop, name, shop):
    bearer = f"Bearer {laptop.environment['PROFILELEASE_ACCESS_TOKEN']}"
    url = f"wss://localhost:{server.port}/connect?profile={name}&task={name}&grace=60"
    program = [need("node"), need_node_package("@playwright/mcp") / "cli.js", "--output-dir", "/mnt/output"]
    options = ["--cdp-endpoint", url, "--cdp-header", f"Authorization: {bearer}"]
    with greeted([*laptop.prefix, *program, *options], "Playwright") as agent:
        use(agent, "browser_navigate", url=f"{shop.url}/checkout?ref={name}")
        assert "Checkout" in result(agent)
        use(agent, "browser_click", element="Pay now", target="button")
        assert "/orders" in result(agent)
        agent.stdin.close()
        assert agent.wait() == 0
    assert stores.profile(name).state == "held"  # a disconnection is no success
    done = httpx.post(
        f"{server.url}/api/v1/leases/done",
        json={"profile": name, "task": name},
        headers={"Authorization": bearer},
        verify=ssl.create_default_context(cafile=server.authority),
        timeout=100,
    )
    assert done.json()["done"]
    assert_ordered(laptop, name, shop)
