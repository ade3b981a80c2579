"""macOS's counterpart of `procfs`. Written from the documentation, and run only on Linux, as far as that goes."""

import functools
import os
import select
import subprocess
import sys

import psutil

from profilelease.core.processes import Liveness
from profilelease.host.procfs import Status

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
        # The public `create_time` moves when the clock is set, and a live process would then pass for dead.
        start_s = process._proc.create_time(monotonic=True)  # type: ignore[attr-defined]
        return Status(process.name(), liveness, process.ppid(), _session(pid), round(start_s * 1_000_000))
    except (psutil.Error, OSError):
        return None


def _session(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:  # here a zombie has none
        return 0


def cpu_ns(pid: int) -> int | None:
    return None


def thread_cpu_ns(pid: int, name: str) -> int | None:
    return None


def pids() -> list[int]:
    return psutil.pids()


def command_line(pid: int) -> bytes:
    try:
        return os.fsencode("\0".join(psutil.Process(pid).cmdline()))
    except (psutil.Error, OSError):
        return b""


def open_exit_fd(pid: int) -> int:
    """A kqueue is itself readable once it has an event to report."""
    if sys.platform != "darwin":
        raise NotImplementedError
    queue = select.kqueue()
    try:
        queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)], 0)
        return os.dup(queue.fileno())
    finally:
        queue.close()


def signal_through(exit_fd: int, pid: int, signal_number: int) -> None:
    """There are no pidfds here: the pid could be reused in the instant since it was checked."""
    os.kill(pid, signal_number)
