"""examples/browser_use_agent.py, with the real browser-use and a script for its model."""

import os
import subprocess
from importlib.util import find_spec

import pytest

from tests.support.clients.other_tools import need_environment
from tests.support.clients.tools import add, decided, log_in, started, wait_for_request
from tests.support.needs import ROOT
from tests.support.product import stores
from tests.support.product.approvals import approve, deny, waiting, writes
from tests.support.product.commands import PROFILELEASE
from tests.support.waiting import until

AGENT = find_spec(
    "tests.support.clients.scripted_agent"
).origin  # only the tool's own environment can import it


@pytest.fixture
def agent(shop, tmp_path, monkeypatch):
    """Returns a function that starts it, with flags for `run`."""
    python = need_environment("browser-use") / "bin/python"
    add(browser="chromium-headless-shell")
    log_in(shop.url)
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT / "src"), str(ROOT)]))
    for name in ("ANONYMIZED_TELEMETRY", "BROWSER_USE_CLOUD_SYNC", "BROWSER_USE_VERSION_CHECK"):
        monkeypatch.setenv(name, "false")

    def agent(*flags, **options):
        program = [python, "-P", AGENT, f"{shop.url}/checkout?ref=1042"]
        return started(*PROFILELEASE, "run", "shop-1", "--task", "order-1", *flags, "--", *program, **options)

    return agent


def asked_by(process):
    until(lambda: waiting() or process.poll() is not None, "the question", timeout_s=180)
    (approval,) = waiting()
    return approval


def test_the_model_hears_of_a_denial_and_its_second_try_is_approved(agent, shop):
    with agent("--approve", "sensitive", stdout=subprocess.PIPE) as process:
        deny(first := asked_by(process), "look at the total again")
        second = asked_by(process)
        assert (second.repeats.id, writes(shop)) == (first.id, [])
        approve(second)
        output, _ = process.communicate(timeout=150)

    assert process.returncode == 0, output
    assert "The model was told: It was denied: look at the total again" in output
    assert [(order.account, order.ref) for order in shop.orders()] == [("ann", "1042")]
    assert stores.profile("shop-1").incident is None


def test_a_kill_while_paying_goes_to_review(agent, shop):
    with shop.holding("POST", "/checkout") as held, agent() as process:
        wait_for_request(held, process)
        process.kill()
        shown = decided()

    assert (shown["state"], len(shop.orders())) == ("manual_review", 1)
    assert "sensitive write is unanswered" in shown["incident"]["reason"]
