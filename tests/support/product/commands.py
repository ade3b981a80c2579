"""The command line, as a user runs it."""

import atexit
import functools
import json
import os
import subprocess
import sys
import tempfile
import threading

from tests.support.product import forks

PROFILELEASE = [sys.executable, "-m", "profilelease"]
_NEVER_FORKED = ("run", "open")  # they pass on signals and a terminal, and they keep a cold start tested
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG")
_starting = threading.Lock()


def command_for(arguments, environment=None):
    """In a test it is forked, unless the environment would make Python start in another way."""
    arguments = list(map(str, arguments))
    at_start = _read_at_start(environment or os.environ)
    if (
        "PYTEST_CURRENT_TEST" not in os.environ
        or at_start != _USUAL
        or set(arguments[:1]) & set(_NEVER_FORKED)
    ):
        return [*PROFILELEASE, *arguments]
    with _starting:
        return [sys.executable, "-I", "-S", forks.__file__, "ask", _fork_server(), *arguments]


def _read_at_start(environment):
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_READ_AT_START) and name != "PYTHONDONTWRITEBYTECODE"
    }


_USUAL = _read_at_start(os.environ)


@functools.cache
def _fork_server():
    folder = tempfile.TemporaryDirectory(prefix="forks", dir="/tmp")  # short, as it holds a socket
    command = [sys.executable, "-P", forks.__file__, "serve", address := f"{folder.name}/socket"]
    # All three are pipes, as a command's are: a fork keeps Python's objects for them.
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    server = subprocess.Popen(command, env=_USUAL, **pipes)
    atexit.register(folder.cleanup)
    atexit.register(server.kill)
    assert server.stdout.readline() == b"ready\n", server.stderr.read().decode()
    return address


def cli(*arguments, code=0, **options):
    """Run a command and check its exit code, unless `code` is None."""
    command = command_for(arguments, options.get("env"))
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def report(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)
