"""The socket between a guard and the process that started it."""

import contextlib
import os
import socket
import threading
import time

from profilelease.host import sockets
from profilelease.protocol import wire
from profilelease.protocol.wire import Message

_PULSE_S = 0.5
_PATIENCE_S = 60.0


class ParentSocket:
    """While the other side waits for a reply, it hears from us regularly."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self.socket = socket.socket(fileno=fd)
        self.socket.settimeout(_PATIENCE_S)
        self.awaited = True
        self.hung_up = False
        self._mutex = threading.Lock()
        threading.Thread(target=self._pulse, daemon=True).start()

    def reply(self, message: Message | wire.Record) -> None:
        with self._mutex:  # no pulse may follow a reply: `run` takes the next byte for the end of the lease
            self.awaited = False
            self._send(wire.encode(message))

    def _send(self, data: bytes) -> None:
        try:
            self.socket.sendall(data)
        except OSError:
            self.hung_up = True
            with contextlib.suppress(OSError):  # both sides now read the end of the stream
                self.socket.shutdown(socket.SHUT_RDWR)

    def _pulse(self) -> None:
        while not self.hung_up:
            time.sleep(_PULSE_S)
            with self._mutex:
                # Unread pulses must not crowd out the reply.
                if self.awaited and sockets.is_ready(self.socket.fileno(), write=True):
                    self._send(wire.STILL_WORKING)
