"""The recipes for cron, systemd and pytest-xdist. Neither daemon is started: their command lines are."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest

from profilelease.host import process
from profilelease.services.context import Fleet
from tests.support.needs import ROOT, need
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.waiting import until

EXAMPLES = ROOT / "examples/queues"


@pytest.fixture
def installed(home):
    """A recipe's text, with this checkout's paths."""

    def read(name):
        text = (EXAMPLES / name).read_text().replace("/var/lib/profilelease", str(home))
        return text.replace("/opt/shop/venv", sys.prefix).replace("/opt/shop", str(EXAMPLES))

    return read


def kill_worker_of(name):
    with Fleet() as fleet:
        assert process.send_signal(fleet.store.read(name).profile.lease.owner.worker, signal.SIGKILL)


def test_cron_s_later_runs_do_not_repeat_the_order_of_one_that_was_killed(installed, accounts, shop, start):
    accounts("buyers", "ann", "bob")
    crontab = installed("crontab")
    variables = dict(re.findall(r"^(\w+)=(.*)$", crontab, re.MULTILINE)) | {"SHOP_URL": shop.url}
    line = crontab.splitlines()[-1].split(maxsplit=5)[5]
    assert not re.search(r"(?<!\\)%", line), "cron would cut the line there"
    job = ["/bin/sh", "-c", line.replace(r"\%", "%")]
    variables["TZ"] = f"NOON{time.gmtime().tm_hour - 12:+}"  # the date must not change under the test

    with shop.holding("POST", "/checkout") as payment:
        start(job, env=variables, stdin=subprocess.DEVNULL)
        assert payment.arrived.wait(120)
        kill_worker_of("ann")
        until(lambda: stores.profile("ann").state == "manual_review")
    assert start(job, env=variables).wait(120) == 77
    cli("resolve", "ann", "--as", "done")
    assert start(job, env=variables).wait(120) == 0

    (order,) = shop.orders()
    assert re.fullmatch(r"daily-\d{4}-\d\d-\d\d", order.ref)


@pytest.mark.parametrize("name", ["order@.service", "logins.service"])
def test_systemd_accepts_the_unit(installed, tmp_path, name):
    (unit := tmp_path / name.replace("@", "@1042")).write_text(installed(name))
    done = subprocess.run(
        [need("systemd-analyze"), "verify", unit], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_unit_stopped_inside_a_step_is_decided_before_it_exits_and_goes_on_after_the_verdict(
    installed, accounts, shop, start
):
    accounts("buyers", "ann")
    unit = dict(re.findall(r"^(\w+)=(.*)$", installed("order@.service"), re.MULTILINE))
    command = shlex.split(unit["ExecStart"].replace("%i", "1042"))

    with shop.holding("POST", "/checkout") as payment:
        service = start(command)
        assert payment.arrived.wait(120)
        service.terminate()  # KillMode=mixed: the main process alone, and SIGKILL for the rest once it has gone
        service.wait(120)
        assert stores.profile("ann").state == "manual_review"

    assert start(command).wait(120) == 77
    assert "77" not in unit["RestartPreventExitStatus"].split()  # a logged-out profile gives it too
    cli("resolve", "ann", "--as", "done")
    assert start(command).wait(120) == 0
    assert [order.ref for order in shop.orders()] == ["order-1042"]


def test_xdist_workers_share_accounts_and_a_crashed_one_costs_only_its_own(accounts, shop, start, tmp_path):
    accounts("test-accounts", "ann", "bob")
    tests = shutil.copytree(EXAMPLES / "pytest_accounts", tmp_path / "tests")
    command = [sys.executable, "-m", "pytest", "-n", "3", "-q", "--basetemp", tmp_path / "temp"]

    with shop.holding("POST", "/checkout") as payment:
        run = start(command, cwd=tests, stdout=subprocess.PIPE)
        assert payment.arrived.wait(150)
        kill_worker_of(payment.request.account)
        output = run.stdout.read()

    assert "1 failed, 3 passed" in output, output
    assert "crashed while running 'test_accounts.py::test_checkout'" in output
    until(
        lambda: (
            sorted(stores.profile(name).state for name in ("ann", "bob")) == ["available", "manual_review"]
        )
    )
    assert all(request.user for request in shop.requests if request.path == "/cart")
    assert len(shop.orders()) == 1
