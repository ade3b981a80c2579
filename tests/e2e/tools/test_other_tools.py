"""Each example in examples/tools/ with its real tool: an order goes through, and a kill goes to review."""

import contextlib
import os
import sys

import pytest

from tests.support.clients.other_tools import ENVIRONMENTS, need_environment
from tests.support.clients.tools import EXAMPLES, add, decided, finish, log_in, started, wait_for_request
from tests.support.needs import ROOT, need
from tests.support.network.proxies import http_proxy
from tests.support.product.commands import PROFILELEASE
from tests.support.tiers import LONG

CASES = [pytest.param(name, marks=LONG if environment else ()) for name, environment in ENVIRONMENTS.items()]
CASES.append(
    pytest.param("seleniumbase_worker.py --uc", marks=LONG)
)  # it has a launcher for each of its modes


@pytest.fixture(autouse=True)
def _a_home_of_its_own(tmp_path, monkeypatch):
    need("chromedriver")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))  # a worker needs none of our dependencies
    monkeypatch.setenv("SE_OFFLINE", "true")
    monkeypatch.setenv("SE_AVOID_STATS", "true")
    monkeypatch.setenv("AGENT_BROWSER_IDLE_TIMEOUT_MS", "20000")  # or its daemon would outlive the test


def program(case, url, monkeypatch):
    name, *flags = case.split()
    example, environment = EXAMPLES / "tools" / name, ENVIRONMENTS[name]
    if environment == "node":
        monkeypatch.setenv("PATH", str(need_environment("node") / "node_modules/.bin"), prepend=os.pathsep)
        return [example, url]
    if environment == "seleniumbase":  # it downloads a driver unless it has one here
        (drivers,) = need_environment(environment).glob("lib/*/site-packages/seleniumbase/drivers")
        with contextlib.suppress(FileExistsError):
            (drivers / "chromedriver").symlink_to(need("chromedriver"))
    python = need_environment(environment) / "bin/python" if environment else sys.executable
    if name.startswith("pytest"):
        return [python, "-m", "pytest", "-c", os.devnull, "--rootdir", ".", example, "--base-url", url]
    return [python, example, url, *flags]


@pytest.mark.parametrize("case", CASES)
def test_one_order_each_and_a_kill_while_paying_goes_to_review(case, shop, monkeypatch):
    url = f"http://shop.test:{shop.port}"  # a name that only the pinned proxy knows
    command = program(case, url, monkeypatch)

    def under_run(order):
        return [*PROFILELEASE, "run", "shop-1", "--task", order, "--", *command]

    with http_proxy(username="ann", password="secret") as proxy:
        add("shop-1", "--proxy", proxy.url)
        log_in(url)
        code, output = finish(*under_run("order-1"))
        assert code == 0, output

        with shop.holding("POST", "/checkout") as held, started(*under_run("order-2")) as worker:
            wait_for_request(held, worker)
            worker.kill()  # it alone: the tool lives on
            shown = decided()

    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "order-1"), ("ann", "order-2")]
    assert shown["state"] == "manual_review"
    assert "the sensitive step 'checkout' is unfinished" in shown["incident"]["reason"].lower()
    assert "sensitive write is unanswered" in shown["incident"]["reason"]  # the recorder saw the payment
