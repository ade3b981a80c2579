"""Other people's tools work under the list, and their files travel, with only a server's address and a token."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from profilelease.protocol.transfers import CHUNK_BYTES
from tests.support.clients.agents import host_of
from tests.support.clients.mcp import command_in, let_npx_find
from tests.support.clients.tools import EXAMPLES, add, decided, finish, log_in
from tests.support.needs import need, need_node_package
from tests.support.serving.servers import Server
from tests.support.waiting import until

WORKERS = Path(__file__).with_name("workers")
COMMANDS = {
    "playwright": [sys.executable, WORKERS / "with_playwright.py"],
    "selenium": [sys.executable, WORKERS / "with_selenium.py"],
    "puppeteer": ["profilelease", "run", "shop-1", "--", "node", WORKERS / "with_puppeteer.cjs"],
}


@contextlib.contextmanager
def through_a_server(tmp_path):
    with Server() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROFILELEASE_ACCESS_TOKEN", server.worker_token("shop-1"))
        patch.setenv("PROFILELEASE_SERVER", server.url)
        patch.setenv("PROFILELEASE_HOME", str(tmp_path / "no home"))
        yield


@pytest.mark.parametrize("tool", COMMANDS)
def test_a_tool_uploads_and_downloads_as_it_does_locally(tool, shop, tmp_path, monkeypatch, home):
    need("chromedriver")
    need_node_package("puppeteer-core")
    add(browser="chromium-headless-shell" if tool == "puppeteer" else "chromium")
    log_in(shop.url)
    (upload := tmp_path / "résumé 1.bin").write_bytes(os.urandom(CHUNK_BYTES + 1))
    monkeypatch.setenv("NODE_PATH", str(EXAMPLES / "node_modules"))
    with through_a_server(tmp_path):
        code, output = finish(*COMMANDS[tool], shop.url, upload, tmp_path / "downloads")
    assert code == 0, output

    (sent,) = [
        request.body for request in shop.requests if (request.method, request.path) == ("POST", "/upload")
    ]
    assert 'filename="résumé 1.bin"'.encode() in sent
    assert upload.read_bytes() in sent
    received = {path.name: path.read_bytes() for path in (tmp_path / "downloads").iterdir()}
    assert received == {"zeros.bin": bytes(1 << 20)}
    assert [order.account for order in shop.orders()] == ["ann"] * (tool == "selenium")
    assert list(home.glob("run/*")) == []


def test_an_agent_downloads_and_orders_through_playwright_mcp(shop, tmp_path, monkeypatch):
    need("npx")
    need_node_package("@playwright/mcp")
    let_npx_find(EXAMPLES / "node_modules", tmp_path, monkeypatch)
    (downloads := tmp_path / "Downloads").mkdir()
    (downloads / "zeros.bin").write_text("the user's own")
    monkeypatch.setenv("XDG_DOWNLOAD_DIR", str(downloads))
    add(browser="chromium-headless-shell")
    log_in(shop.url)
    with through_a_server(tmp_path), host_of(*command_in(EXAMPLES / "mcp.json")) as agent:
        agent.call("browser_navigate", url=f"{shop.url}/downloads")
        agent.call("browser_click", target="a")
        new = downloads / "zeros (1).bin"
        until(lambda: new.exists() and new.stat().st_size == 1 << 20, "the download")
        assert (downloads / "zeros.bin").read_text() == "the user's own"

        agent.call("browser_navigate", url=f"{shop.url}/checkout?ref=order-1")
        assert "accepted: " in agent.call("browser_click", target="button").notes
        agent.call("browser_close")
        agent.call("browser_navigate", url=f"{shop.url}/checkout?ref=order-1")
        assert "held: " in agent.call("browser_click", target="button", fails=True).notes
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "order-1")]
    assert decided()["state"] == "available"
