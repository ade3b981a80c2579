"""Who a process is, and whether it lives. A process is dead only on proof."""

import functools
import os
import signal
import sys

from profilelease.core.processes import Liveness, ProcessId
from profilelease.protocol.errors import ProfileLeaseError

if sys.platform == "darwin":
    from profilelease.host import macos as system
else:
    from profilelease.host import procfs as system

_MAX_ANCESTORS = 256


def boot_id() -> str:
    return system.boot_id()


@functools.cache
def uptime_id() -> str:
    """Processes that have the same one read the same uptime. A container may be given its own."""
    try:
        return f"{boot_id()} {os.readlink('/proc/self/ns/time')}"
    except OSError:
        return boot_id()


def identify(pid: int) -> ProcessId | None:
    """Name whatever has this pid now, as seen from our own pid namespace."""
    status = system.status(pid)
    if status is None:
        return None
    return ProcessId(boot_id(), system.pid_namespace(), pid, status.start_ticks)


def own_id() -> ProcessId:
    process = identify(os.getpid())
    if process is None:
        raise OSError("This process cannot see itself in the process table. Mount /proc.")
    return process


def check_watchable() -> None:
    """Without `exit_fd`, no death would be noticed and no process could be ended."""
    try:
        os.close(system.open_exit_fd(os.getpid()))
    except OSError as error:
        raise ProfileLeaseError(
            f"This system does not let one process watch another (pidfd_open: {error.strerror}). Use Linux 5.3 or "
            "later, and in a container allow pidfd_open and pidfd_send_signal."
        ) from None


def liveness(process: ProcessId) -> Liveness:
    if not _is_local(process):
        return Liveness.UNKNOWN
    status = system.status(process.pid)
    if status is None:
        return Liveness.DEAD if _pid_is_unused(process.pid) else Liveness.UNKNOWN
    return status.liveness if status.start_ticks == process.start_ticks else Liveness.DEAD


def is_alive(process: ProcessId | None) -> bool:
    """Is it seen to be there? False is no proof of death: see `liveness`."""
    return process is not None and liveness(process) in (Liveness.RUNNING, Liveness.STOPPED)


def exit_fd(process: ProcessId) -> int | None:
    """A descriptor, the caller's to close, that is readable once the process has exited.

    None if it is already gone, or cannot be seen from here.
    """
    if not _is_local(process):
        return None
    try:
        fd = system.open_exit_fd(process.pid)
    except OSError:
        return None
    # The descriptor stays with one process, so a check made after opening it cannot go stale.
    if identify(process.pid) == process:
        return fd
    os.close(fd)
    return None


def send_signal(process: ProcessId, sig: int) -> bool:
    """Signal that very process. False, with nothing sent, if its identity is not proven."""
    fd = exit_fd(process)
    if fd is None:
        return False
    try:
        system.signal_through(fd, process.pid, sig)
    except (ProcessLookupError, PermissionError):
        return False
    finally:
        os.close(fd)
    return True


def interrupt(process: ProcessId) -> bool:
    """As Ctrl-C does. Chromium then saves its state."""
    return send_signal(process, signal.SIGINT)


def terminate(process: ProcessId) -> bool:
    return send_signal(process, signal.SIGTERM)


def kill(process: ProcessId) -> bool:
    return send_signal(process, signal.SIGKILL)


def wake(process: ProcessId) -> bool:
    """Let it run on, if it is frozen."""
    return send_signal(process, signal.SIGCONT)


def session_members(leader: ProcessId, mentioning: str) -> list[ProcessId]:
    """The live processes of `leader`'s session whose command line has that text, whoever adopted them.

    The leader may be dead. Its pid may then have led a later session, which the text tells apart.
    """
    if not _is_local(leader):
        return []
    text = os.fsencode(mentioning)
    members = []
    for pid in system.pids():
        status = system.status(pid)
        if (
            status is not None
            and status.session == leader.pid
            and status.start_ticks >= leader.start_ticks
            and status.liveness is not Liveness.DEAD
            and text in system.command_line(pid)
        ):
            members.append(ProcessId(leader.boot_id, leader.pid_namespace, pid, status.start_ticks))
    pid_was_reused = identify(leader.pid) not in (leader, None)
    return [] if pid_was_reused else members


def is_descendant(pid: int, ancestor: ProcessId) -> bool:
    """Is `pid` that process, or below it? An orphan no longer is."""
    if not _is_local(ancestor):
        return False
    for _ in range(_MAX_ANCESTORS):
        status = system.status(pid)
        if status is None:
            return False
        if pid == ancestor.pid:
            return status.start_ticks == ancestor.start_ticks
        pid = status.parent
    return False


def cpu_ns(pid: int) -> int | None:
    """The processor time that all its threads have used. None if this system does not tell."""
    return system.cpu_ns(pid) if pid > 0 else None


def thread_cpu_ns(pid: int, name: str) -> int | None:
    """The same for its threads of that name. None if it has none, too."""
    return system.thread_cpu_ns(pid, name)


def command_line(pid: int) -> str:
    """Arguments joined by spaces, as Chromium rewrites its own. Empty if unseen. Not for messages."""
    return os.fsdecode(system.command_line(pid).replace(b"\0", b" "))


def describe(pid: int) -> str:
    """A name for messages. Arguments can hold secrets, and are left out."""
    status = system.status(pid)
    if status is None:
        return f"pid {pid}" if pid > 0 else "a process that cannot be seen from here"
    name = "".join(letter if letter.isprintable() else "?" for letter in status.name)
    return f"{name} (pid {pid})"


def _is_local(process: ProcessId) -> bool:
    here = (boot_id(), system.pid_namespace())
    return process.pid > 0 and (process.boot_id, process.pid_namespace) == here


def _pid_is_unused(pid: int) -> bool:
    """Ask the kernel, since /proc may hide other users' processes. Signal 0 delivers nothing."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


def with_descendants(pid: int) -> list[ProcessId]:
    """Our unreaped child and all below it, but for those that chose a session of their own, as guards do."""
    root, own = identify(pid), system.status(pid)
    if root is None or own is None:
        return []
    session = [each for each in system.pids() if (s := system.status(each)) and s.session == own.session]
    # Named first, so that a pid which changes hands after the check is not signalled.
    return [each for each in map(identify, session) if each and is_descendant(each.pid, root)]
