"""A site that drops connections in many ways, and a real browser that pays it through a real gate."""

import contextlib
import socket
import socketserver
import struct
import threading
import time
from urllib.parse import urlsplit

from tests.support.needs import need
from tests.support.product.gates import TIMEOUT_S, RunningGate
from tests.support.waiting import until

OK = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nCache-Control: no-store\r\n"
    # No favicon: its request can occupy the used connection, and a payment on a new one is never repeated.
    b"Content-Security-Policy: img-src 'none'\r\nContent-Length: 2\r\n\r\nok"
)
PAY = """([path, size]) => {
    window.paid = fetch(path, {method: 'POST', body: 'x'.repeat(size)}).then(r => r.text()).catch(() => 'failed')
}"""
WHO_ARE_YOU = b'HTTP/1.1 401 Who Are You\r\nWWW-Authenticate: Basic realm="shop"\r\nContent-Length: 0\r\n\r\n'
A_WHILE_S = 0.6
KINDS = ["http", "tls1.2", "tls1.3"]


class DroppingSite(socketserver.ThreadingTCPServer):
    """Takes an order at /pay/HOW. The first `failing_orders` of them end as HOW says; later ones are answered."""

    daemon_threads = True

    def __init__(self, tls):
        super().__init__(("127.0.0.1", 0), None)
        self.tls, self.orders, self.failing_orders, self.drops = tls, 0, 1, 0
        self.url = f"{'https' if tls else 'http'}://localhost:{self.server_address[1]}"
        self.together = threading.Barrier(3)
        self.may_answer, self.may_hang_up, self.hung_up = (threading.Event() for _ in range(3))

    def finish_request(self, sock, _address):
        with contextlib.suppress(OSError):
            sock = self.tls.wrap_socket(sock, server_side=True) if self.tls else sock
            with sock, sock.makefile("rb") as stream:
                while (line := stream.readline()) and self._serve(sock, stream, line.split()[1].decode()):
                    pass

    def _serve(self, sock, stream, path):
        size, has_password = 0, False
        while (header := stream.readline().lower()).strip():
            if header.startswith(b"content-length:"):
                size = int(header.split(b":")[1])
            has_password |= header.startswith(b"authorization:")
        how = path.split("/")[-1]
        if "/private/" in path and not has_password:
            stream.read(size)
            # Corked, so that the ending comes with the answer however busy this machine is.
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
            sock.sendall(WHO_ARE_YOU)
            return self._act(sock, how)
        if "/private/" in path:
            how = "answer"
        if path.startswith("/pay/"):
            self.orders += 1
            how = how if self.orders <= self.failing_orders else "answer"
        if how != "mid-upload":
            stream.read(size)
        if "/late/" in path and how != "answer":
            time.sleep(A_WHILE_S)
        return self._act(sock, how)

    def _act(self, sock, how):
        """Say whether the connection stays open."""
        if how in ("continue", "half-head"):
            sock.sendall(b"HTTP/1.1 100 Continue\r\n\r\n" if how == "continue" else OK[:20])
        if how == "torn":  # an answer that only its connection's end delimits, cut off
            sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\nhal")
        if how == "once":
            self.drops += 1
            if self.drops == 1:
                return False
        if how in ("reset", "continue", "half-head", "mid-upload", "torn"):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.socket(fileno=sock.detach()).close()
            return False
        if how.startswith("bytes"):  # its body is a TLS record of its own
            size = int(how.removeprefix("bytes"))
            sock.sendall(b"HTTP/1.1 200 OK\r\nCache-Control: no-store\r\nContent-Length: %d\r\n\r\n" % size)
            sock.sendall(b"x" * size)
            return True
        if how.startswith("headers"):  # once HTTP/2 has seen a header, it takes one byte
            headers = b"".join(b"X-%d: y\r\n" % number for number in range(int(how.removeprefix("headers"))))
            sock.sendall(
                b"HTTP/1.1 204 No Content\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n" + headers + b"\r\n"
            )
            return True
        if how == "408":
            sock.sendall(b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n")
            return True
        if how == "close":
            return False
        if how == "hasty":  # promises to keep the connection, and closes it without a close_notify
            sock.sendall(OK)
            self.may_hang_up.wait(TIMEOUT_S)
            socket.socket.shutdown(sock, socket.SHUT_WR)
            self.hung_up.set()
            return False
        if how in ("last", "endless"):
            head = b"Content-Length: 2\r\n" if how == "last" else b""
            sock.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\n" + head + b"\r\nok")
        elif how != "goodbye":
            if how.startswith("together"):
                self.together.wait(TIMEOUT_S)
            if how == "slow":
                self.may_answer.wait(TIMEOUT_S)
            sock.sendall(OK)
            if how != "idle":
                return True
            self.may_hang_up.wait(TIMEOUT_S)
        if self.tls and how == "goodbye":
            sock.unwrap()  # sends close_notify and waits for the browser's, so no FIN gives it away
        elif self.tls:
            sock.setblocking(False)
            with contextlib.suppress(OSError):
                sock.unwrap()
        socket.socket.shutdown(sock, socket.SHUT_WR)
        self.hung_up.set()
        return False


class GatedBrowser:
    """A browser behind the gate, with the part of the recorder that reports writes."""

    def __init__(self, browser, running):
        self.running, self.page = running, browser.new_page()
        self._cdp = browser.new_browser_cdp_session()
        self._cdp.on("Fetch.requestPaused", self._paused)
        stages = [{"urlPattern": "*/pay/*", "requestStage": stage} for stage in ("Request", "Response")]
        self._cdp.on("Fetch.authRequired", self._give_password)
        self._cdp.send("Fetch.enable", {"patterns": stages, "handleAuthRequests": True})

    def visit(self, url, *, protected=True):
        """With `protected=None`, the gate is not told of writes at all."""
        self._protected, self.seen = protected, []
        self.page.goto(url)

    def pay(self, how, size=1):
        self.start_paying(how, size)
        return self.page.evaluate("paid")

    def start_paying(self, how, size=1):
        self.page.evaluate(PAY, [f"/pay/{how}", size])

    def start_slow_payment(self, site):
        self.visit(site.url)
        self.start_paying("slow")
        until(lambda: self.page.evaluate("true") and site.orders, "the order")

    def post(self, path):
        return self.page.evaluate(
            "path => fetch(path, {method: 'POST', keepalive: true}).then(r => r.status)", path
        )

    def get(self, *paths):
        return self.page.evaluate("paths => Promise.all(paths.map(p => fetch(p).then(r => r.text())))", paths)

    def _paused(self, event):
        gate, write_id = self.running.gate, event["requestId"]
        if "responseStatusCode" in event or "responseErrorReason" in event:
            self.seen.append("failed" if "responseErrorReason" in event else "answered")
            self.passage = self.running.call(gate.close_write, write_id)
        else:
            self.seen.append("sent")
            url = urlsplit(event["request"]["url"])
            options = {"protect": self._protected, "method": event["request"]["method"]}
            if self._protected is not None:
                self.running.call(gate.open_write, write_id, url.hostname, url.port, **options)
        self._cdp.send("Fetch.continueRequest", {"requestId": write_id})

    def _give_password(self, event):
        answer = {"response": "ProvideCredentials", "username": "ann", "password": "secret"}
        self._cdp.send(
            "Fetch.continueWithAuth", {"requestId": event["requestId"], "authChallengeResponse": answer}
        )


@contextlib.contextmanager
def gated_browser(playwright, proxy_url=None):
    with RunningGate(proxy_url) as running:
        args = [f"--proxy-server=socks5://127.0.0.1:{running.watched}", "--proxy-bypass-list=<-loopback>"]
        args.append("--ignore-certificate-errors")
        with playwright.chromium.launch(executable_path=need("chromium"), args=args) as chromium:
            yield GatedBrowser(chromium, running)
