"""What stops a browser from starting on a user's machine is worked round, or named with its cure."""

import os

import pytest

from tests.support.needs import need
from tests.support.systems.machines import Machine

IN_A_CONTAINER = Machine(root=False, user_namespaces=False)

CONNECT = """
import logging, profilelease
from websockets.sync.client import connect
logging.basicConfig()
try:
    with profilelease.acquire("p", task="t") as lease:
        connect(lease.cdp_url, open_timeout=120)
except Exception as error:
    print(type(error).__name__)
"""


def test_without_user_namespaces_every_way_in_names_the_setting(user_at):
    user = user_at(IN_A_CONTAINER)
    user.run("profilelease", "add", "p")
    failed = user.run("python", "-c", CONNECT)
    checks = user.doctor(code=1)

    assert failed.stdout == "InvalidStatus\n"  # which says only "503", so the log has to say the rest
    for told in (failed.stderr, user.add_login(code=1).stderr, checks["sandbox"]["text"]):
        assert "PROFILELEASE_SANDBOX=off" in told
    assert [name for name, check in checks.items() if check["status"] == "failed"] == ["sandbox"]
    assert user.report("show", "p")["state"] in ("available", "resume_pending")


@pytest.mark.parametrize("temporary", ["long", "missing"])
def test_a_user_with_no_home_and_a_useless_tmpdir_gets_a_sandboxed_browser(user_at, temporary, monkeypatch):
    user = user_at(Machine(root=False))
    (long := user.folder / ("t" * 120)).mkdir()
    long.chmod(0o777)
    monkeypatch.setenv("TMPDIR", str(long) if temporary == "long" else "/missing")
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium"))  # the headless shell needs neither
    checks = user.doctor()
    assert (checks["sandbox"]["status"], checks["launch"]["status"]) == ("ok", "ok")


LAUNCH = """
import profilelease, sys
from playwright.sync_api import sync_playwright
with profilelease.acquire("shop-1") as lease, sync_playwright() as playwright:
    playwright.chromium.launch_persistent_context(**lease.playwright_options).new_page().goto(sys.argv[1])
"""


def test_a_launcher_works_in_a_home_that_is_mounted_noexec(user_at, home, shop):
    user = user_at(Machine(noexec=(str(home),)))
    user.run("profilelease", "add", "shop-1")
    user.run("python", "-c", LAUNCH, f"{shop.url}/orders")
    assert "/orders" in [request.path for request in shop.requests]


# The browser's helpers outlive it, and it outlives a guard that is killed.
LEASES = """
import os, subprocess, sys, profilelease
from profilelease.host import procfs
from tests.support.waiting import until
from websockets.sync.client import connect

def others():
    pids = set(procfs.pids()) - {1, os.getpid(), own.pid}
    return {pid: status for pid in pids if (status := procfs.status(pid))}

own = subprocess.Popen(["false"])
try:
    with profilelease.acquire("p") as lease, connect(lease.cdp_url, open_timeout=120):
        assert any("crashpad" in status.name for status in others().values())
        if sys.argv[1] == "killed":
            os.kill(min(others()), 9)
except profilelease.LeaseLost:
    until(lambda: all(status.liveness == "dead" for status in others().values()))
    with profilelease.acquire("p"):
        pass
print(others(), own.wait())
"""
NO_INIT = "import subprocess, sys; sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))"


@pytest.mark.parametrize(
    ("first_process", "guard"), [([], "killed"), (["-c", NO_INIT], "spared")], ids=["worker", "its parent"]
)
def test_a_first_process_that_is_no_init_is_left_no_zombies(
    user_at, first_process, guard, monkeypatch, pytestconfig
):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium"))
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath), prepend=os.pathsep)
    user = user_at(Machine(first_process=True))
    user.run("profilelease", "add", "p")
    assert user.run("python", *first_process, "-c", LEASES, guard).stdout == "{} 1\n"


NO_PIDFD = """
import os
def refuse(*_):
    raise OSError(38, os.strerror(38))
os.pidfd_open = refuse
"""


def test_a_kernel_without_pidfds_is_refused_before_the_lease(user_at, monkeypatch):
    user = user_at()
    user.run("profilelease", "add", "p")
    (user.folder / "sitecustomize.py").write_text(NO_PIDFD)
    monkeypatch.setenv("PYTHONPATH", str(user.folder), prepend=os.pathsep)
    assert "Linux 5.3" in user.run("profilelease", "run", "p", "--", "true", code=1).stderr
    assert user.report("show", "p")["state"] == "available"
