"""A distant network on loopback: python -m benchmarks.link PORT ROUND_TRIP_S prints its own port.

It delays each direction by half a round trip, and a new connection by one more, as TCP's handshake does.
"""

import contextlib
import queue
import socket
import subprocess
import sys
import threading
import time

PIECE_BYTES = 1 << 20
MAX_PIECES = 1024  # on their way in one direction


@contextlib.contextmanager
def distant(port, round_trip_s):
    """Yields the port that leads to `port`. It has a process of its own, and ends with this one."""
    command = [sys.executable, "-m", "benchmarks.link", str(port), str(round_trip_s)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as link:
        yield int(link.stdout.readline())


def _start(work, *arguments):
    (thread := threading.Thread(target=work, args=arguments, daemon=True)).start()
    return thread


def _carry(source, target, delay_s, open_at):
    def deliver():
        for due_at, data in iter(pieces.get, None):
            time.sleep(max(due_at - time.monotonic(), 0))
            with contextlib.suppress(OSError):
                target.sendall(data) if data else target.shutdown(socket.SHUT_WR)

    pieces = queue.Queue(MAX_PIECES)
    delivering = _start(deliver)
    with contextlib.suppress(OSError):
        while data := source.recv(PIECE_BYTES):
            pieces.put((max(time.monotonic(), open_at) + delay_s, data))
    pieces.put((time.monotonic() + delay_s, b""))
    pieces.put(None)
    delivering.join()


def _serve(client, port, round_trip_s):
    open_at = time.monotonic() + round_trip_s
    with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = _start(_carry, server, client, round_trip_s / 2, open_at)
        _carry(client, server, round_trip_s / 2, open_at)
        replies.join()


def _accept(listener, port, round_trip_s):
    while True:
        _start(_serve, listener.accept()[0], port, round_trip_s)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    _start(_accept, listener, int(sys.argv[1]), float(sys.argv[2]))
    print(listener.getsockname()[1], flush=True)
    sys.stdin.read()
