"""Running a user's program, in the way of this operating system."""

import sys
from collections.abc import Callable, Sequence

from profilelease.core.processes import Liveness

if sys.platform == "win32":
    from profilelease.host.windows_program import Program
else:
    from profilelease.host.program import Program

__all__ = ["Program", "start"]


def start(
    command: Sequence[str], environment: dict[str, str], adopt: Callable[[int, Callable[[], bool]], None]
) -> Program:
    """Only in a process with no other thread of its own: it takes over the signals."""
    program = Program(command, environment)
    adopt(program.child.pid, _is_running(program.child.pid))
    return program


def _is_running(pid: int) -> Callable[[], bool]:
    """A test that fails while that child is frozen. Windows has no shell that freezes one."""
    if sys.platform == "win32":
        return lambda: True
    from profilelease.host import process

    child = process.identify(pid)
    return lambda: child is None or process.liveness(child) is not Liveness.STOPPED
