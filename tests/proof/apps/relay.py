"""Stands between Caddy and an application, to make it a site that acts late, or fails."""

import contextlib
import socket
import socketserver
import threading
import time
from typing import NamedTuple

ERROR_PAGE = (
    "HTTP/1.1 {} Failed\r\nContent-Type: text/html\r\nContent-Length: 6\r\nConnection: close\r\n\r\nFailed"
)


class Fault(NamedTuple):
    status: int | None  # with None, the connection is cut
    after_acting: bool


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes on. Those of the job's action wait `lag_s`, and then arrive even if their sender is dead."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port, is_action):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.upstream_port, self.is_action = self.server_address[1], port, is_action
        self.lag_s = 0
        self.fault = None  # for the next action alone
        self.actions = 0  # that the application has got
        self.acting = set()  # connections whose action is not yet answered
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        self._holding, self._fault = False, None
        with socket.create_connection(("127.0.0.1", self.server.upstream_port)) as upstream:
            for end in (upstream, self.request):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            threading.Thread(target=self._pass_requests, args=[upstream], daemon=True).start()
            with contextlib.suppress(OSError):
                while (data := upstream.recv(1 << 16)) and not self._fault:
                    if not self._holding:
                        self.server.acting.discard(self)
                    with contextlib.suppress(OSError):  # the application is not told that its caller is dead
                        self.request.sendall(data)
                if self._fault and self._fault.status:
                    self.request.sendall(ERROR_PAGE.format(self._fault.status).encode())
            self.server.acting.discard(self)

    def _pass_requests(self, upstream):
        relay = self.server
        with contextlib.suppress(OSError):
            while data := self.request.recv(1 << 16):
                if relay.is_action(data):
                    self._fault, relay.fault = relay.fault, None
                    if self._fault and not self._fault.after_acting:
                        upstream.shutdown(socket.SHUT_RDWR)
                        return
                    lag_s, self._holding = relay.lag_s, True
                    relay.actions += 1
                    relay.acting.add(self)
                    time.sleep(lag_s)
                    self._holding = False
                upstream.sendall(data)
        with contextlib.suppress(OSError):
            upstream.shutdown(socket.SHUT_WR)
