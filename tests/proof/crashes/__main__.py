"""The crash sweep: interrupt an operation at each of its changes to a file, recover, and check everything.

kill    SIGKILL, just before the change
refuse  that call, and each later one that needs space, fails with ENOSPC
fill    the tmpfs that holds everything is really filled up, just before the change
"""

import argparse
import contextlib
import functools
import importlib
import itertools
import logging
import os
import pkgutil
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import profilelease
from tests.proof.crashes.processes import MODES, Fork, Tripwire, make_space, shared_text
from tests.proof.crashes.scenarios import SCENARIOS
from tests.proof.crashes.scenarios.base import Scenario
from tests.support.needs import need
from tests.support.services.postgres import Postgres
from tests.support.systems.isolation import keep_to_loopback, mount_tmpfs

MAX_FAILURES = 5  # of one sweep
ALL_POINTS = "0:"


def main():
    parser = argparse.ArgumentParser(
        "python -m tests.proof.crashes", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--scenario", choices=SCENARIOS, action="append")
    parser.add_argument("--mode", choices=MODES, action="append")
    parser.add_argument("--every-write", action="store_true", help="otherwise a run of writes is one point")
    parser.add_argument(
        "--points", default=ALL_POINTS, metavar="START:STOP:STEP", help="a slice of the points"
    )
    parser.add_argument("--postgres", help=argparse.SUPPRESS)  # the URL, from the first start to the second
    options = parser.parse_args()
    names = options.scenario or SCENARIOS
    if "TRIPWIRE_FILLER" not in os.environ:
        return start_again_with_tripwire(any(SCENARIOS[name].uses_postgres for name in names))
    del os.environ["LD_PRELOAD"]
    Scenario.postgres_url = options.postgres
    disk = Path(os.environ["TRIPWIRE_FILLER"]).parent
    mount_tmpfs(disk, "24m")
    os.environ["PROFILELEASE_HOME"] = str(disk / "root/home")
    # No browser is launched here, but each guard asks for its version.
    browser = disk / "chromium"
    browser.write_text("#!/bin/sh\necho Chromium 150.0.1.2\n")
    browser.chmod(0o755)
    os.environ["PROFILELEASE_BROWSER"] = str(browser)
    logging.disable(logging.WARNING)
    for module in pkgutil.walk_packages(profilelease.__path__, "profilelease."):
        if not any(part in module.name for part in ("__main__", ".web", ".macos", ".shim", ".s3")):
            importlib.import_module(module.name)
    sweeps = [
        (name, mode) for name in names for mode in options.mode or MODES if mode in SCENARIOS[name].modes
    ]
    return sum([sweep(name, mode, disk, options) for name, mode in sweeps]) > 0


def start_again_with_tripwire(with_postgres):
    """In namespaces of its own: the disk is private, and no process outlives the sweep."""
    keep_to_loopback()
    with tempfile.TemporaryDirectory(prefix="sweep") as folder, contextlib.ExitStack() as stack:
        library, disk = Path(folder, "tripwire.so"), Path(folder, "disk")
        disk.mkdir()
        source = Path(__file__).with_name("tripwire.c")
        subprocess.run([need("gcc"), "-shared", "-fPIC", "-o", library, source], check=True)
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        spaces = [need("unshare"), *user, "--mount-proc", "--pid", "--fork", "--kill-child"]
        settings = ["env", f"LD_PRELOAD={library}", f"TRIPWIRE_FILLER={disk / 'filler'}"]
        ours = {name: value for name, value in os.environ.items() if not name.startswith("PROFILELEASE_")}
        again = [sys.executable, "-m", "tests.proof.crashes", *sys.argv[1:]]
        if with_postgres:
            again.append(f"--postgres={stack.enter_context(Postgres()).url}")
        return subprocess.run([*spaces, *settings, *again], env=ours).returncode


def sweep(name, mode, disk, options):
    """Returns the number of points that failed."""
    root, template, scenario = disk / "root", disk / "template", SCENARIOS[name]
    make_space()
    for folder in (root, template):
        shutil.rmtree(folder, ignore_errors=True)
    root.mkdir()
    assert Fork(lambda: scenario(root).prepare()).wait() == 0
    shutil.copytree(root, template, symlinks=True)
    points, failures, outcomes = 0, 0, []
    bounds = [int(each) if each else None for each in options.points.split(":")]
    for point in itertools.islice(itertools.count(), *bounds):
        make_space()
        if scenario.starts_afresh:
            shutil.rmtree(root)
            shutil.copytree(template, root, symlinks=True)
        tripwire, outcome = Tripwire(mode, point, options.every_write, scenario.calls), shared_text()
        code = Fork(functools.partial(interrupt, scenario, root, tripwire, outcome)).wait()
        outcomes.append(outcome.value.decode())
        if code:
            failures += 1
            first = point if scenario.starts_afresh else 0
            replay = f"--scenario {name} --mode {mode} --points {first}:{point + 1}"
            replay += " --every-write" * options.every_write
            print(f"FAILED with status {code} at {tripwire.struck or 'no point'}: {replay}", flush=True)
        if not tripwire.struck or failures == MAX_FAILURES:
            break
        points += 1
    print(f"{name:36} {mode:7} {points:4} points, {failures} failed", flush=True)
    if options.points == ALL_POINTS and not failures:
        scenario.check_outcomes(outcomes)
    return failures


def interrupt(kind, root, tripwire, outcome):
    scenario = kind(root)
    scenario.run(tripwire)
    make_space()
    outcome.value = (scenario.check(tripwire) or "").encode()
    for log in scenario.root.glob("home/guard.log"):
        assert "Traceback" not in log.read_text(), log.read_text()


if __name__ == "__main__":
    sys.exit(main())
