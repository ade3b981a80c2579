"""Installs the package on conda-forge's Windows Python, under Wine, and works through a server. `make wine` runs this.

Wine is not Windows, but it is Windows's build of Python and of each dependency. All is kept in .tools/windows.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.clients.tools import add, decided, log_in, started, wait_for_request
from tests.support.needs import ROOT
from tests.support.network.site import Site
from tests.support.serving.servers import Server
from tests.support.systems.isolation import keep_to_loopback

FOLDER = ROOT / ".tools" / "windows"
PYTHON = ["wine", FOLDER / "python.exe"]
WORKER = Path(__file__).with_name("wine_worker.py")
WINE = {"WINEPREFIX": str(FOLDER / "wine"), "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}


def run(*command, **environment):
    """Through pipes, as Python under Wine cannot use every kind of standard stream."""
    done = subprocess.run(
        command, env=os.environ | environment, input="", capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, (done.returncode, done.stdout, done.stderr)


def install():
    if not (FOLDER / "python.exe").exists():
        conda = ["--platform", "win-64", "--override-channels", "-c", "conda-forge"]
        run(
            "micromamba", "create", "-qy", "-p", FOLDER, *conda, "python=3.11"
        )  # later ones ask WMI what Wine 8 cannot say
    if (misplaced := FOLDER / "lib").exists():  # micromamba puts pip where a Linux Python would look
        shutil.copytree(misplaced / "python3.11", FOLDER / "Lib", dirs_exist_ok=True)
        shutil.rmtree(misplaced)
    with tempfile.TemporaryDirectory() as wheels:
        run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", wheels)
        pip = [*PYTHON, "-m", "pip", "install", "--no-compile", *Path(wheels).iterdir()]
        for earlier in FOLDER.glob("Lib/site-packages/profilelease*"):  # it has the same version
            shutil.rmtree(earlier)
        run(*pip, "--constraint", ROOT / "requirements.txt")


def work(shop, settings):
    run(*PYTHON, WORKER, shop.url, "order-1", **settings)
    command = ["run", "shop-1", "--task", "run-2", "--wait", "120", "--", f"Z:{PYTHON[1]}", WORKER, shop.url]
    run(*PYTHON, "-m", "profilelease", *command, "run-2", **settings)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with (
        shop.holding("POST", "/checkout") as held,
        started(*PYTHON, WORKER, shop.url, "order-3", env=os.environ | settings, **pipes) as worker,
    ):
        wait_for_request(held, worker)
        worker.kill()
        assert decided()["state"] == "manual_review"
    orders = [(order.account, order.ref) for order in shop.orders()]
    assert orders == [("ann", "order-1"), ("ann", "run-2"), ("ann", "order-3")], orders
    uploads = [each.body for each in shop.requests if (each.method, each.path) == ("POST", "/upload")]
    assert [b'filename="zeros.bin"' in body and bytes(1 << 20) in body for body in uploads] == [True] * 3


def main():
    os.environ.update(WINE)
    source = os.environ.pop("PYTHONPATH", "")  # Windows's Python must run what was installed for it
    install()
    run("wineserver", "--wait")  # it makes its programs' sockets, so it must be in the same network
    keep_to_loopback()
    with tempfile.TemporaryDirectory() as home, Site() as shop:
        os.environ.update(PROFILELEASE_HOME=home, PYTHONPATH=source)
        add(browser="chromium-headless-shell")
        log_in(shop.url)
        with Server() as server:
            token = server.worker_token("shop-1")
            work(
                shop,
                {"PROFILELEASE_SERVER": server.url, "PROFILELEASE_ACCESS_TOKEN": token, "PYTHONPATH": ""},
            )
    print("acquire(), its asyncio form and run worked, files went both ways, and a kill went to review.")


if __name__ == "__main__":
    main()
