"""Running a user's program as our child: signals go on to it, and its exit code becomes ours."""

import contextlib
import os
import select
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

from profilelease.core.processes import Liveness
from profilelease.host import signals
from profilelease.host.clock import wait_until
from profilelease.protocol.errors import InvalidInput

END_S = 10.0
_POLL_S = 0.1


class _PosixProgram:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        self.forwarded: signal.Signals | None = None  # what told it to stop, while it ran
        self.abandoned = False  # did `wait` have to end it?
        self._started = False
        for number in signals.heeded(*signals.STOPPING, signal.SIGUSR1, signal.SIGUSR2):
            signal.signal(number, lambda number, _: self._forward(number))
        undo = signals.hold_back(signals.heeded(*signals.KEYS))  # a key may come before we get to `wait`
        try:
            self.child = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=undo)
        except OSError as error:
            raise InvalidInput(f"Cannot run '{command[0]}': {error.strerror}. Check the file.") from error
        early, self._started = self.forwarded, True
        if early:
            self.child.send_signal(early)

    def wait(self, end_on_fd: int | None = None, within_s: float | None = None) -> int:
        """The exit code as a shell reports it. The program is ended if `end_on_fd` becomes readable first.

        `within_s` bounds the wait for either.

        One that was told to stop has not finished its work, however politely it left, so that is never 0.
        """
        with signals.with_origin(signals.heeded(*signals.KEYS), self._forward):
            if end_on_fd is not None and not self._exits_before(end_on_fd, within_s):
                self._end()
            code = self.child.wait()
        return 128 - code if code < 0 else code or (128 + self.forwarded if self.forwarded else 0)

    def _exits_before(self, fd: int, within_s: float | None) -> bool:
        from profilelease.host import process  # not at the top: every command would load its library

        identity = process.identify(self.child.pid)
        exit_fd = process.exit_fd(identity) if identity else None
        if exit_fd is None:
            return True
        with selectors.DefaultSelector() as selector:
            for each in (exit_fd, fd):
                selector.register(each, selectors.EVENT_READ)
            ready = [key.fd for key, _ in selector.select(within_s)]
        os.close(exit_fd)
        return exit_fd in ready

    def _end(self) -> None:
        """With its children: a shell passes no signal on."""
        from profilelease.host import process

        self.abandoned = True
        family = process.with_descendants(self.child.pid)
        for number in (signal.SIGTERM, signal.SIGCONT):
            for each in family:
                process.send_signal(each, number)
        wait_until(lambda: not any(map(process.is_alive, family)), END_S)
        for each in {*family, *process.with_descendants(self.child.pid)}:
            process.send_signal(each, signal.SIGKILL)

    def _forward(self, number: int, typed: bool = False) -> None:
        if self._started and self.child.returncode is not None:
            return  # too late to matter, and the lease's end must not be cut short
        if number in signals.STOPPING:
            self.forwarded = signal.Signals(number)
        # The terminal sends its keys to the program too, and a second Ctrl-C would mean "hurry".
        if self._started and not typed:
            self.child.send_signal(number)


class _WindowsProgram:
    """There the console gives Ctrl-C to every process itself."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        import shutil

        self.forwarded: signal.Signals | None = None  # what told it to stop, while it ran
        self.abandoned = False  # did `wait` have to end it?
        try:
            # Only a search finds a script such as npx.cmd.
            self.child = subprocess.Popen(
                [shutil.which(command[0]) or command[0], *command[1:]], env=environment
            )
        except OSError as error:
            raise InvalidInput(f"Cannot run '{command[0]}': {error.strerror}. Check the file.") from error
        for number in signals.heeded(*signals.STOPPING):
            signal.signal(number, lambda number, _: self._note(number))

    def wait(self, end_on_fd: int | None = None) -> int:
        """The exit code, never 0 if it was told to stop. It is ended if the socket `end_on_fd` is readable first."""
        while self.child.poll() is None:
            if end_on_fd is not None and select.select([end_on_fd], [], [], 0)[0]:
                self._end()
            with contextlib.suppress(subprocess.TimeoutExpired):  # a wait without end would hold up Ctrl-C
                self.child.wait(_POLL_S)
        return self.child.returncode or (128 + self.forwarded if self.forwarded else 0)

    def _note(self, number: int) -> None:
        if self.child.returncode is None:
            self.forwarded = signal.Signals(number)

    def _end(self) -> None:
        """With its children. We hold its handle, so its pid is no other's."""
        self.abandoned = True
        taskkill = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "taskkill.exe")
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(
                [taskkill, "/F", "/T", "/PID", str(self.child.pid)], capture_output=True, timeout=END_S
            )
        self.child.kill()


if sys.platform == "win32":
    Program = _WindowsProgram
else:
    Program = _PosixProgram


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
