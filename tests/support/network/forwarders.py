"""A TCP forwarder to a port on loopback, which can lose a reply, stall, and cut its connections."""

import contextlib
import socket
import threading


class Forwarder:
    """`with Forwarder(port) as forwarder:` listens on `forwarder.port`, or on the `listener` given."""

    def __init__(self, target_port, listener=None):
        self._target_port = target_port
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.sent = bytearray()  # by all clients, while `recording`
        self.recording = False
        self.lost = []  # the marks whose replies were lost
        self._marks = []
        self._sockets = set()
        self._stall_at, self._flowing = None, threading.Event()
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _end(self._listener, *list(self._sockets))
        self._listener.close()

    def lose_reply_to(self, mark):
        """The next message with these bytes reaches the server. When it answers, the client is cut off."""
        self._marks.append(mark)

    @contextlib.contextmanager
    def stalled(self, mark=b""):
        """A message with these bytes, by default any, waits in either direction until the block ends."""
        self._flowing.clear()
        self._stall_at = mark
        try:
            yield
        finally:
            self._stall_at = None
            self._flowing.set()

    def cut(self):
        _end(*list(self._sockets))

    def _wait_if_stalled(self, data):
        if (mark := self._stall_at) is not None and mark in data:
            self._flowing.wait()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True).start()

    def _serve(self, client):
        with client, socket.socket() as server, contextlib.suppress(OSError):
            server.connect(("127.0.0.1", self._target_port))
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {client, server}
            doomed = []
            replies = threading.Thread(target=self._reply, args=(server, client, doomed), daemon=True)
            replies.start()
            try:
                while data := client.recv(1 << 16):
                    self._note(data, doomed)
                    self._wait_if_stalled(data)
                    server.sendall(data)
            finally:
                _end(server)
                replies.join()
                self._sockets -= {client, server}

    def _note(self, data, doomed):
        with self._lock:
            if self.recording:
                self.sent += data
            if mark := next((mark for mark in self._marks if mark in data), None):
                self._marks.remove(mark)
                doomed.append(mark)

    def _reply(self, server, client, doomed):
        with contextlib.suppress(OSError):
            while (data := server.recv(1 << 16)) and not doomed:
                self._wait_if_stalled(data)
                client.sendall(data)
        self.lost += doomed
        _end(client)


def _end(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
