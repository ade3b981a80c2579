import subprocess
import sys

import pytest

from tests.proof.fuzzing.targets import TARGETS
from tests.support.needs import ROOT


def test_the_parsers_survive_a_short_run():
    pytest.importorskip("atheris")
    command = [sys.executable, "-m", "tests.proof.fuzzing", "--runs=5000", "--seed=1"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("inputs") == len(TARGETS)
