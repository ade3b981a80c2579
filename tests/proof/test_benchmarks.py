"""Each benchmark runs for one tiny round, so that none can break unnoticed. No figure is judged."""

import re
import subprocess
import sys

import pytest

from benchmarks.__main__ import ALL
from tests.support.needs import ROOT, SHELL, need, need_root

# The other part runs the same code, on an application that is slower to start.
ONE_PART = {"apps": "wordpress", "replay": "replay-wordpress"}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", ALL)
def test_it_runs_and_gives_figures(name):
    need_root()
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--tiny",
        "--browser",
        need(SHELL),
        ONE_PART.get(name, name),
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=590)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    assert re.search(r"\d to .*, n=\d+\)", done.stdout), done.stdout


def test_no_benchmark_is_left_off_the_list():
    measuring = {file.stem for file in ROOT.glob("benchmarks/*.py") if "bench()" in file.read_text()}
    assert measuring - {"measuring"} == set(ALL)
