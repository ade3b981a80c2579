"""How long the package and its command take to start, against importing click."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.measuring import bench, interleave, show_ratio, timed


def starting(*command):
    return partial(timed, partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL))


if __name__ == "__main__":
    with bench():
        click, package, command = interleave(
            30,
            starting(sys.executable, "-c", "import click"),
            starting(sys.executable, "-c", "import profilelease"),
            starting(Path(sys.executable).with_name("profilelease"), "--help"),
        )
        show_ratio("import profilelease", package, click, at_most=2)
        show_ratio("profilelease --help", command, click, at_most=2)
