"""compose.yaml's command as the first process of real pid and UTS namespaces, on one shared home."""

import os
import re
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from profilelease.host import process
from profilelease.services.context import Fleet
from tests.support.needs import ROOT, need, need_root
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import freeze
from tests.support.waiting import until

EXAMPLES = ROOT / "examples/queues"
ENTRY = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execvp(sys.argv[2], sys.argv[2:])"


@pytest.fixture
def container(start, monkeypatch):
    need_root()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    recipe = re.search("command: (.*)", (EXAMPLES / "compose.yaml").read_text())[1]
    unshare = [need("unshare"), "--pid", "--uts", "--mount-proc", "--kill-child", sys.executable, "-c", ENTRY]

    def run(hostname, order, wait_s=600):
        command = shlex.split(recipe.replace("${ORDER}", order).replace("--wait 600", f"--wait {wait_s}"))
        return start([*unshare, hostname, *command], cwd=EXAMPLES, stderr=subprocess.PIPE)

    return run


def children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def send(container, number):
    """To its first process, as `docker stop` and `docker kill` do. Returns its exit code."""
    os.kill(children(container.pid)[0], number)
    return container.wait(120)


def test_an_owner_in_another_container_is_respected_and_recovered_at_once_when_killed(
    container, accounts, shop, request
):
    accounts("buyers", "ann", browser="chromium")
    with shop.holding("POST", "/checkout") as payment:
        first = container("first-host", "1")
        assert payment.arrived.wait(120)

        second = container("second-host", "2", wait_s=0)
        assert second.wait(120) == 75
        assert stores.profile("ann").state == "held"
        # The kernel ends the first process before the rest, and a quick guard would begin the recovery.
        (init,) = children(first.pid)
        freeze(*map(process.identify, children(init)))
        # A later namespace with this one's number would prove the deaths by itself, without the lock.
        request.addfinalizer(partial(os.close, os.open(f"/proc/{init}/ns/pid", os.O_RDONLY)))
        send(first, signal.SIGKILL)

    # It does not wait, so only proof of the death can bring the decision.
    third = container("third-host", "1", wait_s=0)
    assert third.wait(120) == 77, third.stderr.read()
    incident = stores.profile("ann").incident
    assert (incident.cause, incident.evidence.stop) == ("guard_crashed", "proven")
    assert incident.evidence.last_step == "checkout"
    assert incident.evidence.native_locks["SingletonLock"].startswith("first-host-")

    cli("resolve", "ann", "--as", "done")
    last = container("fourth-host", "2")
    assert last.wait(120) == 0, last.stderr.read()
    assert [(order.ref, order.account) for order in shop.orders()] == [("order-1", "ann"), ("order-2", "ann")]


def test_as_the_first_process_run_obeys_a_stop_both_in_line_and_at_work(container, accounts, shop):
    accounts("buyers", "ann")
    with shop.holding("POST", "/checkout") as payment, Fleet() as fleet:
        working = container("first-host", "1")
        assert payment.arrived.wait(120)
        waiting = container("second-host", "2")
        until(lambda: fleet.store.database.query("SELECT 1 FROM waiters"))

        assert send(waiting, signal.SIGTERM) == 128 + signal.SIGTERM
        assert send(working, signal.SIGTERM) == 128 + signal.SIGTERM

    incident = stores.profile("ann").incident
    assert (incident.cause, incident.outcome) == ("task_failed", "manual_review")
    assert len(shop.orders()) == 1
