"""Starting a guard, and the socket to it."""

import contextlib
import json
import math
import os
import socket
import subprocess
import sys
import threading
import time

from profilelease.core import messages
from profilelease.core.errors import InvalidInput
from profilelease.core.messages import Message
from profilelease.host import machine, sockets, spawning

SILENCE_S = 60.0  # a working guard is heard from twice a second
ENDING_S = 600.0  # long enough for the snapshot of a large profile
_EXIT_S = 2.0

# The package's folder is passed on, in case the worker found it by changing `sys.path`.
# The worker waits for these imports. They make no garbage, so the collector waits until they are done.
# msgspec needs `typing_extensions` only on older Pythons, and loading it would be a sixth of the wait.
_START = (
    "import gc, sys; gc.disable(); sys.path.append(sys.argv[2]); "
    "sys.modules['typing_extensions'] = None; import msgspec; del sys.modules['typing_extensions']; "
    "from profilelease.guard.main import main; main()"
)
_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def encode(message: Message) -> bytes:
    try:
        line = messages.encode(message)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"That is not JSON: {error}. Pass text, numbers, lists and dicts only.") from None
    if len(line) > messages.MAX_LINE_BYTES:
        raise InvalidInput(
            "That is too much data: a checkpoint may hold 1 MB. Store it elsewhere and keep its key."
        )
    return line


def receive(connection: socket.socket, silence_s: float | None, total_s: float = math.inf) -> Message | None:
    """The next message. None if the other side has gone, says nothing for `silence_s`, or takes `total_s`."""
    connection.settimeout(silence_s)
    line, deadline_s = b"", time.monotonic() + total_s
    with contextlib.suppress(OSError):
        while len(line) <= messages.MAX_LINE_BYTES and (come := connection.recv(1 << 20, socket.MSG_PEEK)):
            # Up to the line's end only: a reader that was frozen may find the next message behind it.
            line = (line + connection.recv(come.find(b"\n") + 1 or len(come))).lstrip()
            if b"\n" in line:
                return messages.raise_if_failed(json.loads(line))
            if time.monotonic() > deadline_s and not line:
                break
    return None


class Guard:
    """A guard process, from its client's side."""

    def __init__(self, request: Message) -> None:
        machine.check_supported()
        line = encode(request)
        self.socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-c", _START, str(theirs.fileno()), _FOLDER]
            self._process = spawning.start_detached(command, theirs.fileno())
        self.send(line)

    def send(self, line: bytes) -> None:
        with contextlib.suppress(OSError):  # the reply, or its absence, tells what happened
            self.socket.sendall(line)

    def has_news(self) -> bool:
        """During a lease, a guard speaks or goes only when the lease ends."""
        return sockets.is_ready(self.socket.fileno(), read=True)

    def hang_up(self) -> None:
        """Unlike closing, this works when forked children have the socket too, and wakes a blocked reader."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self.socket.close()
        try:
            self._process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:  # it is still trying to reach the store
            threading.Thread(target=self._process.wait, daemon=True).start()
        spawning.reap_inherited()
