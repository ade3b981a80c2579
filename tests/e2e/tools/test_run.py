"""`profilelease run`, as a scheduler, a shell or a person at a terminal sees it."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest

import profilelease
from tests.support.clients.tools import add, finish, is_running, started
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.tiers import BASIC
from tests.support.waiting import until

RUN = [*PROFILELEASE, "run", "shop-1"]
# Prints each signal, and leaves politely at any but SIGUSR1.
LISTENER = """
import signal
heard = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
while (number := signal.sigwait(heard)) == signal.SIGUSR1:
    print(number.name, flush=True)
print(number.name, "again" if signal.sigtimedwait(heard, 0.5) else "once", flush=True)
"""


@pytest.fixture(autouse=True)
def _profile():
    add()


def cause():
    return report("show", "shop-1")["incident"]["cause"]


@BASIC
def test_streams_are_untouched_and_a_finished_task_is_not_run_again():
    command = [*RUN, "--task", "t", "--", "cat"]
    first, again = (subprocess.run(command, input=bytes(range(256)), capture_output=True) for _ in range(2))
    assert (first.returncode, first.stdout) == (0, bytes(range(256)))
    assert b"used neither" in first.stderr
    assert (again.returncode, again.stdout) == (0, b"")
    assert b"already" in again.stderr


@BASIC
@pytest.mark.parametrize(
    ("script", "code", "why"), [("exit 3", 3, "task_failed"), ("kill -9 $$", 137, "worker_crashed")]
)
def test_a_failure_keeps_its_exit_code(script, code, why):
    assert "Outcome for 'shop-1'" in cli("run", "shop-1", "--", "sh", "-c", script, code=code).stderr
    assert cause() == why


@BASIC
def test_refusals_run_nothing(tmp_path):
    touch = ["--", "touch", tmp_path / "ran"]
    assert "after `--`" in cli("run", "shop-1", "true", code=2).stderr
    assert "not a program" in cli("run", "shop-1", "--", "no-such-program", code=2).stderr
    assert "profilelease run" in cli("step", "pay", *touch, code=2).stderr
    cli("run", "nobody", *touch, code=2)
    with profilelease.acquire("shop-1") as lease:
        cli("run", "shop-1", *touch, code=75)
        lease.flag("look at this")
    cli("run", "shop-1", *touch, code=77)
    assert not (tmp_path / "ran").exists()


def test_what_the_program_is_given_and_what_is_withheld(home, monkeypatch):
    first = "import profilelease; profilelease.current().checkpoint('half', {'n': 'é'}); exit(1)"
    cli("run", "shop-1", "--task", "t", "--", sys.executable, "-c", first, code=1)
    (key,) = (line for line in (home / "key").read_text().split() if line.startswith("AGE-SECRET-KEY"))
    monkeypatch.setenv("PROFILELEASE_KEY", key)
    monkeypatch.setenv("PROFILELEASE_DATABASE", f"sqlite:///{next(home.glob('*.db'))}")
    second = """
import json, os, profilelease
print(json.dumps([vars(profilelease.current()), dict(os.environ)], default=str))
"""
    lease, given = json.loads(cli("run", "shop-1", "--task", "t", "--", sys.executable, "-c", second).stdout)

    names = "cdp_url debugger_address executable_path user_data_dir proxy_url profile task token"
    for name in names.split():
        assert given[f"PROFILELEASE_{name.upper()}"] == str(lease[name])
    assert json.loads(given["PROFILELEASE_RESUME"]) == {"name": "half", "data": {"n": "é"}}
    assert not {"PROFILELEASE_KEY", "PROFILELEASE_DATABASE"} & given.keys()


@BASIC
def test_a_script_skips_its_finished_sensitive_step(tmp_path):
    script = """
    profilelease step pay --sensitive -- sh -c 'echo paid >> ledger' && profilelease checkpoint paid &&
    test -n "$PROFILELEASE_RESUME"
    """
    attempts = [finish(*RUN, "--task", "t", "--", "sh", "-c", script, cwd=tmp_path) for _ in range(2)]
    assert [code for code, _ in attempts] == [1, 0]
    assert "is skipped" in attempts[1][1]
    assert (tmp_path / "ledger").read_text() == "paid\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_is_forwarded_and_the_task_is_not_done(number):
    with started(*RUN, "--", sys.executable, "-c", LISTENER, stdout=subprocess.PIPE) as run:
        assert run.stdout.readline() == "ready\n"
        run.send_signal(signal.SIGUSR1)
        assert run.stdout.readline() == "SIGUSR1\n"
        run.send_signal(number)
        assert run.stdout.read() == f"{number.name} once\n"
        assert run.wait() == 128 + number
    assert cause() == "task_failed"


@pytest.mark.parametrize("typed", [True, False])
def test_at_a_terminal_sigint_arrives_once(typed):
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *RUN, "--", sys.executable, "-c", LISTENER]
    with started(*command, stdin=terminal, stdout=subprocess.PIPE, start_new_session=False) as run:
        assert run.stdout.readline() == "ready\n"
        os.write(keyboard, b"\x03") if typed else run.send_signal(signal.SIGINT)
        assert run.stdout.read() == "SIGINT once\n"
        assert run.wait() == 130
    os.close(keyboard)
    os.close(terminal)


def test_a_key_that_is_pressed_as_the_program_starts_arrives_once():
    slow_parent = f"""
import sys
from profilelease.host.children import Program
program = Program([sys.executable, "-c", {LISTENER!r}])
program.child.wait()
"""
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", sys.executable, "-c", slow_parent]
    with started(*command, stdin=terminal, stdout=subprocess.PIPE, start_new_session=False) as run:
        assert run.stdout.readline() == "ready\n"
        os.write(keyboard, b"\x03")
        assert run.stdout.read() == "SIGINT once\n"
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("options", "script", "why"),
    [
        (["--ttl", "3", "--grace", "1"], "kill -STOP $$; exec sleep 170", "heartbeat_stopped"),
        (["--max-runtime", "2"], "sleep 170 & echo $!; wait", "runtime_exceeded"),
    ],
)
def test_a_program_that_loses_its_lease_is_ended(options, script, why):
    with started(*RUN, *options, "--", "sh", "-c", f"echo $$; {script}", stdout=subprocess.PIPE) as run:
        assert run.wait(120) == 74
        pids = [int(line) for line in os.read(run.stdout.fileno(), 100).split()]
        until(lambda: not any(map(is_running, pids)), "the program and its children to end", timeout_s=10)
    assert cause() == why
