"""macOS's counterpart of `procfs`. Written from the documentation, and untested."""

import functools
import os
import select
import subprocess
import sys

assert sys.platform == "darwin"

import psutil  # noqa: E402

from profilelease.core.processes import Liveness  # noqa: E402
from profilelease.host.procfs import Status  # noqa: E402

_LIVENESS = {psutil.STATUS_ZOMBIE: Liveness.DEAD, psutil.STATUS_STOPPED: Liveness.STOPPED}


@functools.cache
def boot_id() -> str:
    command = ["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"]
    return subprocess.check_output(command, text=True, timeout=10).strip()


def pid_namespace() -> int:
    return 0


def status(pid: int) -> Status | None:
    try:
        process = psutil.Process(pid)
        liveness = _LIVENESS.get(process.status(), Liveness.RUNNING)
        start_ticks = round(process.create_time() * 1_000_000)
        return Status(process.name(), liveness, process.ppid(), os.getsid(pid), start_ticks)
    except (psutil.Error, OSError):
        return None


def pids() -> list[int]:
    return psutil.pids()


def command_line(pid: int) -> bytes:
    try:
        return os.fsencode("\0".join(psutil.Process(pid).cmdline()))
    except psutil.Error:
        return b""


def open_exit_fd(pid: int) -> int:
    """A kqueue is itself readable once it has an event to report."""
    queue = select.kqueue()
    try:
        queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)], 0)
        return os.dup(queue.fileno())
    finally:
        queue.close()


def signal_through(exit_fd: int, pid: int, signal_number: int) -> None:
    """There are no pidfds here: the pid could be reused in the instant since it was checked."""
    os.kill(pid, signal_number)
