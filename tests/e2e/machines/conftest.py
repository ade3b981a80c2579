import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.needs import ROOT, need, need_root
from tests.support.systems.installs import call
from tests.support.systems.machines import NOBODY, Machine


class User:
    """Somebody at a machine, in an empty folder, with `programs` installed."""

    def __init__(self, machine, programs, folder, shop):
        if not machine.is_this_one:
            need_root()
            need("unshare")
        python = (programs / "python").resolve()
        needed = [folder, os.environ["PROFILELEASE_HOME"], programs.parent, python.parents[1]]
        if programs == Path(sys.executable).parent:
            needed.append(ROOT)
        self.machine = replace(machine, reachable=tuple(map(str, needed)))
        self.programs, self.folder, self.shop = programs, folder, shop
        shutil.copy(Path(__file__).with_name("worker.py"), folder)
        if not machine.root:
            for own in needed[:2]:
                os.chown(own, NOBODY, NOBODY)

    def command(self, program, *arguments):
        return self.machine.command(self.programs / program, *arguments)

    def run(self, program, *arguments, code=0):
        return call(*self.command(program, *arguments), code=code, cwd=self.folder)

    def report(self, *arguments, code=0):
        return json.loads(self.run("profilelease", *arguments, "--json", code=code).stdout)

    def doctor(self, code=0):
        return {check["name"]: check for check in self.report("doctor", code=code)["checks"]}

    def add_login(self, code=0):
        with urllib.request.urlopen(f"{self.shop.url}/login?account=ann") as response:
            value = response.headers["Set-Cookie"].split(";")[0].removeprefix("login=")
        (self.folder / "cookies.txt").write_text(f"{self.shop.host}\tFALSE\t/\tFALSE\t0\tlogin\t{value}\n")
        return self.run("profilelease", "add", "shop-1", "--cookies", "cookies.txt", code=code)

    def order(self, task):
        return self.run("python", "worker.py", self.shop.url, task).stdout.strip()

    def crash_and_recover(self):
        """A worker is killed while it pays. Its order is not placed again, and the login outlasts it."""
        self.add_login()
        command = self.command("python", "worker.py", self.shop.url, "order-1")
        with (
            self.shop.holding("POST", "/checkout") as payment,
            subprocess.Popen(command, cwd=self.folder) as started,
        ):
            try:
                assert payment.arrived.wait(120)
            finally:
                children = Path(f"/proc/{started.pid}/task/{started.pid}/children").read_text().split()
                os.kill(int(children[0]) if self.machine.first_process else started.pid, signal.SIGKILL)

        assert self.order("order-1") == "NeedsReview"
        self.run("profilelease", "resolve", "shop-1", "--as", "done")
        assert (self.order("order-1"), self.order("order-2")) == ("AlreadyDone", "done")
        assert [(order.ref, order.account) for order in self.shop.orders()] == [
            ("order-1", "ann"),
            ("order-2", "ann"),
        ]


@pytest.fixture
def user_at(shop, tmp_path, quick_browser):
    """`user_at(machine)`. Without `programs`, they are those of the tests' own environment."""

    def user_at(machine=None, programs=Path(sys.executable).parent):
        (folder := tmp_path / "work").mkdir(exist_ok=True)
        return User(machine or Machine(), programs, folder, shop)

    return user_at
