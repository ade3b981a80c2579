"""Carrying a CDP connection over a break in the network.

Each end counts the messages that it has received, and keeps the last ones that it sent. After a break each tells
its count, and the other sends what is missing. So no command is lost, and none is run twice.
"""

from collections import deque

MAX_KEPT_BYTES = 4 << 20
_OVERHEAD_BYTES = 64  # of a message in memory

RECEIVED_HEADER = "ProfileLease-Received"
# The close codes of a proxy that restarts, and of a connection that was lost. 1002 is for Caddy 2.6, whose
# goodbye to the server breaks the protocol.
BREAKS = (1001, 1002, 1005, 1006)
MAX_SILENCE_S = 20.0
MAX_IDLE_S = 60  # of a connection that a worker keeps for its marks. The server keeps it a little longer


def silence_s(patience_s: float) -> float:
    """A connection that has been silent for so long is lost, and there is still time to make another.

    A working server is heard from at least eight times in a lease's patience, and every five seconds.
    """
    return min(max(patience_s / 3, 5.0), MAX_SILENCE_S)


class Sent:
    def __init__(self) -> None:
        self._count = self._kept_bytes = 0
        self._kept: deque[bytes] = deque()

    def add(self, message: bytes) -> None:
        while self._kept_bytes > MAX_KEPT_BYTES:
            self._kept_bytes -= len(self._kept.popleft()) + _OVERHEAD_BYTES
        self._kept.append(message)
        self._kept_bytes += len(message) + _OVERHEAD_BYTES
        self._count += 1

    def after(self, received: int) -> list[bytes] | None:
        """What the other end lacks. None if some of it is no longer kept."""
        missing = self._count - received
        return list(self._kept)[len(self._kept) - missing :] if 0 <= missing <= len(self._kept) else None
