"""The relay and the shim, as clients other than Playwright meet them."""

import contextlib
import json

import pytest
from websockets.exceptions import InvalidStatus

import profilelease
from profilelease.guard.relay.policies import MAX_CLIENTS
from tests.support.clients.tools import EXAMPLES, add, cdp
from tests.support.needs import need_node_package
from tests.support.product.commands import cli, report

MARKS = """
import puppeteer from "puppeteer-core";
const browser = await puppeteer.connect({ browserWSEndpoint: process.env.PROFILELEASE_CDP_URL });
const cdp = await browser.target().createCDPSession();
for (const [method, params] of JSON.parse(process.argv[1]))
  console.log(JSON.stringify(await cdp.send(`ProfileLease.${method}`, params).catch(e => e.originalMessage)));
await browser.close();
"""
LAUNCHES = """
import puppeteer from "puppeteer-core";
const { PROFILELEASE_EXECUTABLE_PATH: executablePath, PROFILELEASE_USER_DATA_DIR: userDataDir } = process.env;
for (const [pipe, path] of [[true, "/login?account=ann&cookie=session"], [false, "/account"]]) {
  const browser = await puppeteer.launch({ executablePath, userDataDir, pipe });
  const page = await browser.newPage();
  await page.goto(process.argv[1] + path);
  console.log(await page.$eval("#account", b => b.textContent));
  await browser.close();
}
"""


@pytest.fixture(autouse=True)
def _profile():
    add(browser="chromium-headless-shell")


def puppeteer(script, argument, code=0):
    need_node_package("puppeteer-core")
    command = ["node", "--input-type=module", "--eval", script, argument]
    return cli("run", "shop-1", "--task", "t", "--", *command, cwd=EXAMPLES, code=code).stdout.splitlines()


def test_marks_and_the_names_of_their_errors():
    pay, refund = ({"name": name, "sensitive": True} for name in ("pay", "refund"))
    calls = [
        ("beginStep", pay, None),
        ("checkpoint", {"name": "inside"}, "InvalidInput"),
        ("endStep", {"name": "pay", "ok": True}, None),
        ("beginStep", pay, "StepAlreadyDone"),
        ("beginStep", refund | {"repeatable": True}, "InvalidInput"),
        ("beginStep", refund | {"sensitive": "yes"}, "InvalidInput"),
        ("beginStep", refund, None),
        ("endStep", {"name": "refund", "ok": False}, None),
        ("beginStep", refund, "NeedsReview"),
        ("finish", {}, "InvalidInput"),
        ("flag", {"reason": "a security prompt"}, None),
        ("getLease", {}, None),
    ]
    replies = [json.loads(line) for line in puppeteer(MARKS, json.dumps(calls), code=77)]
    errors = [reply.partition(": ")[0] if isinstance(reply, str) else None for reply in replies]
    assert errors == [error for _, _, error in calls]
    assert (replies[-1]["task"], replies[-1]["finished"]) == ("t", ["pay"])
    assert "a security prompt" in report("show", "shop-1")["incident"]["reason"]


def test_puppeteer_launches_the_shim_with_a_pipe_or_a_port(shop):
    assert puppeteer(LAUNCHES, shop.url) == ["ann", "ann"]


def test_clients_are_independent_and_bounded():
    with profilelease.acquire("shop-1") as lease, contextlib.ExitStack() as stack:
        first, second, *_ = (stack.enter_context(cdp(lease)) for _ in range(MAX_CLIENTS))
        with pytest.raises(InvalidStatus) as refusal, cdp(lease):
            pass
        assert b"Disconnect one" in refusal.value.response.body

        second.socket.send("not JSON")
        assert "was not sent to the browser" in second.socket.recv(timeout=60)

        session = first.visit("about:blank")
        text = "é\ud83d" + "x" * (8 << 20)  # half an emoji, as a cut string has
        reply = first.send("Runtime.evaluate", session, expression=f"'{text}'")
        assert reply["result"]["result"]["value"] == text
        assert "error" in first.send("Page.reload", "no such session")
