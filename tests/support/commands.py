"""The command line, as a user runs it."""

import json
import subprocess
import sys

PROFILELEASE = [sys.executable, "-m", "profilelease"]


def cli(*arguments, code=0, **options):
    """Run a command and check its exit code, unless `code` is None."""
    command = [*PROFILELEASE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def report(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)
