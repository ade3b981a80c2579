"""Running a user's program as our child: signals go on to it, and its exit code becomes ours."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from types import FrameType

from profilelease.core.errors import InvalidInput

FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
END_S = 10.0


def check_command(command: Sequence[str]) -> None:
    import shutil

    if shutil.which(command[0]) is None:
        raise InvalidInput(f"'{command[0]}' is not a program that can be run. Check its name and PATH.")


class Program:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        self.forwarded: signal.Signals | None = None
        self._child: subprocess.Popen[bytes] | None = None
        for number in (*FORWARDED, signal.SIGUSR1, signal.SIGUSR2):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._forward)
        try:
            self._child = self.child = subprocess.Popen(command, env=environment, close_fds=False)
        except OSError as error:
            raise InvalidInput(f"Cannot run '{command[0]}': {error.strerror}. Check the file.") from error
        if self.forwarded:
            self.child.send_signal(self.forwarded)

    def wait(self) -> int:
        """The exit code as a shell reports it."""
        code = self.child.wait()
        return 128 - code if code < 0 else code

    def end(self) -> None:
        self.child.terminate()
        self.child.send_signal(signal.SIGCONT)
        try:
            self.child.wait(END_S)
        except subprocess.TimeoutExpired:
            self.child.kill()

    def _forward(self, number: int, frame: FrameType | None) -> None:
        if number in FORWARDED:
            self.forwarded = signal.Signals(number)
        if self._child and not (number in (signal.SIGINT, signal.SIGQUIT) and _in_foreground()):
            self._child.send_signal(number)


def _in_foreground() -> bool:
    """Then the terminal has sent Ctrl-C to the program itself, and a second one would mean "hurry"."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
