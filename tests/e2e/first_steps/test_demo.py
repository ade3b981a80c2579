"""The demo and the Playwright worker, run as a user runs them."""

import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from examples.shop import Response, Shop
from tests.support.needs import ROOT, need
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.tiers import BASIC
from tests.support.waiting import until


def example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def ending(process):
    output = process.communicate(timeout=500)[0]
    return process.returncode, output


@pytest.mark.timeout(600)
def test_the_demo_shows_every_outcome_and_leaves_a_review(tmp_path, monkeypatch):
    need("chromium")
    home = tmp_path / "demo"
    code, output = ending(example("demo.py", "--home", home))

    assert code == 0, output
    outcomes = re.findall(r"^  outcome +(\w+)$", output, re.MULTILINE)
    assert outcomes == ["available", "retry", "resume_pending", *["manual_review"] * 4]
    assert "held → suspected_stale → quarantined → inspected → resume_pending" in output
    assert re.findall(r"(\w+):\s+(?:The|Profile|Task)", output) == ["LeaseLost", "NeedsReview", "AlreadyDone"]
    assert re.findall(r"order-\d \S (\d)", output) == ["1"] * 8
    story = " ".join(output.split())
    assert re.findall(r"found (\w+) order, .*?(did not pay|paid)", story) == [
        *[("no", "paid")] * 2,  # a later attempt looks first, even with no doubt
        ("the", "did not pay"),
        ("no", "paid"),
    ]
    assert story.count("ann is available, and no person was asked") == 2
    assert re.findall(
        r"ref=(\S+) the shop has 0 .*? the agent (.*?) the shop now has (\d), and ann is (\w+)", story
    ) == [
        ("gold-grinder", "reads the note: Nobody asked for that", "0", "available"),
        ("order-6", "sees its order", "1", "available"),
    ]
    assert "typed the code that it was given, paid" in story
    assert re.fullmatch(rf"  PROFILELEASE_HOME={home} \S*profilelease serve", output.splitlines()[-1])
    monkeypatch.setenv("PROFILELEASE_HOME", str(home))
    [waiting] = report("review")
    assert Path(waiting["incident"]["evidence"]["screenshot"]).read_bytes().startswith(b"\xff\xd8")


@BASIC
@pytest.mark.usefixtures("quick_browser")
def test_the_playwright_worker_orders_once_however_often_it_runs(worker, shop):
    def run(task):
        return example("playwright_worker.py", "shop-1", task, "--shop", shop.url)

    stores.add("shop-1")
    worker.log_in(shop, "shop-1")
    with shop.holding("GET", "/checkout") as held, run("order-1") as first:
        until(held.arrived.is_set)
        first.kill()

    assert ending(run("order-1")) == (0, "Placed order-1.\n")
    code, output = ending(run("order-1"))
    assert (code, "already done" in output) == (0, True)
    [order] = shop.orders()
    assert (order.account, order.ref, order.items) == ("ann", "order-1", ("Coffee beans", "Paper filters"))


@pytest.mark.usefixtures("quick_browser")
@pytest.mark.parametrize(("taken", "logged_in"), [(True, True), (False, True), (True, False)])
def test_the_playwright_worker_settles_its_doubt_only_with_proof(worker, taken, logged_in):
    stores.add("shop-1")
    with Shop(noisy=True) as shop:
        arguments = ["playwright_worker.py", "shop-1", "order-1", "--shop", shop.url, "--verify-after", "0.1"]
        worker.log_in(shop, "shop-1")
        for noise in ("/ajax", "/analytics", "/track", "/updates"):
            cli("rules", "add", "harmless", shop.url + noise)
        cli("rules", "add", "harmless", f"ws://{shop.host}:{shop.port}")
        if not taken:
            shop.routes["POST", "/checkout"] = lambda request: Response("Try again", 503)
        with shop.holding("POST", "/checkout") as held, example(*arguments) as first:
            until(held.arrived.is_set)
            first.kill()
            until(lambda: report("show", "shop-1")["state"] == "manual_review")
        shop.routes["POST", "/checkout"] = shop.place_order
        if not logged_in:
            httpx.get(f"{shop.url}/logout", cookies={"login": held.request.cookie})
        code, output = ending(example(*arguments))

    assert (code, report("show", "shop-1")["state"]) == (
        (0, "available") if logged_in else (77, "manual_review")
    ), output
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "order-1")]


@pytest.mark.usefixtures("quick_browser")
def test_the_playwright_worker_asks_for_a_person_when_logged_out(shop):
    stores.add("shop-1")
    code, output = ending(example("playwright_worker.py", "shop-1", "order-1", "--shop", shop.url))

    assert (code, shop.orders()) == (77, []), output
    assert report("show", "shop-1")["login"]["status"] == "logged_out"
