"""Starting programs with the descriptors, session and signals that they need, and reaping them and their orphans."""

import contextlib
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from profilelease.host.clock import wait_until

if TYPE_CHECKING:  # loaded on use: a worker waits for its guard, which seldom needs it
    import subprocess

_ABOVE_TARGETS = 10
LINGER_S = 1.0  # a browser's helpers leave a moment after it

_OUTERMOST_PID_NAMESPACE = 0xEFFFFFFC
_PR_SET_CHILD_SUBREAPER = 36


def start_detached(command: Sequence[str], fd: int) -> "subprocess.Popen[bytes]":
    """In a session of its own, so that a signal to our group spares it. It inherits `fd` and stderr."""
    import subprocess

    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, pass_fds=[fd], start_new_session=True
    )


def start_with_fds(command: Sequence[str], environment: Mapping[str, str], fds: Mapping[int, int]) -> int:
    """In a process group of its own. `fds` maps each of its descriptors to one of ours. Returns its pid."""
    import fcntl

    # Copied out of the way first, so that no descriptor is overwritten before its turn.
    copies = {target: fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, _ABOVE_TARGETS) for target, fd in fds.items()}
    try:
        return os.posix_spawn(
            command[0],
            list(command),
            environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in copies.items()],
            setpgroup=0,
            setsigdef=(signal.SIGINT, signal.SIGTERM, signal.SIGHUP),
        )
    finally:
        for fd in copies.values():
            os.close(fd)


def reap(pid: int) -> int:
    """The exit code of a child that has ended. Negative: the signal that killed it."""
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def output_of(command: Sequence[str], timeout_s: float) -> bytes:
    """Empty if it fails. One that takes too long is killed, with all that it has started."""
    import subprocess

    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as child:
        try:
            output, _ = child.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(PermissionError):  # macOS's answer for a group of zombies
                os.killpg(child.pid, signal.SIGKILL)  # not reaped yet, so the group is still ours
            return b""
    return output if child.returncode == 0 else b""


def adopt_orphans() -> None:
    """In a container, become the parent of every orphan below this process. It must end with `reap_adopted`.

    Otherwise the container's first process inherits a browser's orphans, and is seldom an init that reaps them.
    """
    if _in_container():
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def reap_adopted() -> None:
    """For a process that is about to exit, and wants no child's exit code."""

    def none_is_left() -> bool:
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return True
        return False

    if _in_container():
        wait_until(none_is_left, LINGER_S)


def reap_inherited() -> None:
    """As a first process, reap what a killed guard has left to us, and no child that this program started."""
    if os.getpid() != 1:
        return
    for pid in [int(name) for name in os.listdir("/proc") if name.isdigit()]:
        with contextlib.suppress(OSError):  # it is gone, or not our child
            # A child of our own is in our session, or leads one.
            if os.getsid(pid) not in (os.getsid(0), pid):
                os.waitpid(pid, os.WNOHANG)


def _in_container() -> bool:
    return sys.platform == "linux" and os.stat("/proc/self/ns/pid").st_ino != _OUTERMOST_PID_NAMESPACE
