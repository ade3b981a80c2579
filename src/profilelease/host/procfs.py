"""Linux's process table, read from /proc."""

import functools
import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from profilelease.core.processes import Liveness

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # the same on x86, ARM, POWER, s390 and RISC-V


class Status(NamedTuple):
    name: str
    liveness: Liveness
    parent: int
    session: int
    start_ticks: int


@functools.cache
def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def pid_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino


def status(pid: int) -> Status | None:
    """None if the process cannot be seen, which alone does not mean that it is gone."""
    line = _read(pid, "stat")
    if not line:
        return None
    # A process chooses its own name, brackets and spaces included.
    head, _, tail = line.rpartition(b")")
    fields = tail.split()
    state, threads = fields[0], int(fields[17])
    if state in b"ZX" and threads <= 1:  # with more, only the first thread has ended
        liveness = Liveness.DEAD
    else:
        liveness = Liveness.STOPPED if state in b"Tt" else Liveness.RUNNING
    name = head.partition(b"(")[2].decode(errors="replace")
    return Status(name, liveness, int(fields[1]), int(fields[3]), int(fields[19]))


def cpu_ns(pid: int) -> int | None:
    try:
        return time.clock_gettime_ns(~pid << 3 | 2)  # the clock that clock_getcpuclockid(3) names
    except OSError:
        return None


def thread_cpu_ns(pid: int, name: str) -> int | None:
    try:
        threads = [f"task/{each}" for each in os.listdir(f"/proc/{pid}/task")]
        named = [each for each in threads if _read(pid, f"{each}/comm") == f"{name}\n".encode()]
        return sum(int(_read(pid, f"{each}/schedstat").partition(b" ")[0]) for each in named) or None
    except (OSError, ValueError):
        return None


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def command_line(pid: int) -> bytes:
    return _read(pid, "cmdline")


def open_exit_fd(pid: int) -> int:
    return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _system_call(_PIDFD_OPEN, pid, 0)


def signal_through(exit_fd: int, pid: int, signal_number: int) -> None:
    if hasattr(signal, "pidfd_send_signal"):
        signal.pidfd_send_signal(exit_fd, signal_number)
    else:
        _system_call(_PIDFD_SEND_SIGNAL, exit_fd, signal_number, 0, 0)


def _system_call(number: int, *arguments: int) -> int:
    """For a Python that was built against the headers of an older kernel, as conda-forge's is."""
    import ctypes

    result: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (number, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _read(pid: int, name: str) -> bytes:
    own_pid = os.getpid()
    try:
        # A /proc mounted for another pid namespace gives our numbers to other processes.
        if pid != own_pid and os.readlink("/proc/self") != str(own_pid):
            return b""
        with open(f"/proc/{'self' if pid == own_pid else pid}/{name}", "rb") as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""
