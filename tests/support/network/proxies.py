"""Small real proxies on loopback. They record what they carry, and connect to loopback only.

    with http_proxy(username="ann", password="secret") as proxy:
        ...  # use proxy.url
        assert proxy.targets == [("127.0.0.1", port)]

Names under `.test` and `localhost` resolve to 127.0.0.1, here and nowhere else.
"""

import base64
import contextlib
import functools
import http.client
import io
import ipaddress
import selectors
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
from pathlib import Path
from urllib.parse import quote, urlsplit

from tests.support.needs import need

_PER_HOP = ("connection", "content-length", "transfer-encoding")


def make_certificate(folder, name="localhost"):
    """A self-signed certificate for loopback, and a server context that presents it."""
    cert, key = Path(folder, "cert.pem"), Path(folder, "key.pem")
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    names = f"subjectAltName=DNS:{name},DNS:shop.test,IP:127.0.0.1"
    subprocess.run(
        [need("openssl"), *command.split(), "-addext", names, "-out", cert, "-keyout", key],
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return cert, context


class ProxyServer(socketserver.ThreadingTCPServer):
    """`targets` were connected to, `refused` were not. `sent` is every byte that went to a target."""

    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, scheme, username, password, port):
        super().__init__(("127.0.0.1", port), None)
        self.scheme, self.username, self.password = scheme, username, password
        self.port = self.server_address[1]
        self.targets, self.refused, self.sent, self.bad_logins = [], [], bytearray(), 0
        self.tunnel_ports = None  # if set, others get 403, and need plain requests
        self.ca_file = self.tls = None
        self._sockets, self._stopped = set(), False

    @property
    def url(self):
        login = f"{quote(self.username, safe='')}:{quote(self.password, safe='')}@" if self.username else ""
        return f"{self.scheme}://{login}127.0.0.1:{self.port}"

    def stop(self):
        """Go down, and drop every tunnel."""
        self.shutdown()
        self._stopped = True
        for sock in list(self._sockets):
            _shutdown(sock, socket.SHUT_RDWR)
        self.server_close()

    def finish_request(self, client, _address):
        with contextlib.suppress(OSError, EOFError), contextlib.ExitStack() as stack:
            if self.tls:
                client = self.tls.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
            self._hold(stack, client)
            handshake = self._socks if self.scheme == "socks5" else self._http
            if site := handshake(client):
                self._hold(stack, site)
                self._splice(client, site)

    def _hold(self, stack, sock):
        stack.enter_context(sock)
        self._sockets.add(sock)
        stack.callback(self._sockets.discard, sock)
        if self._stopped:
            raise EOFError
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _http(self, client):
        while True:
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                head += _read(client, 1)
                if not head[:1].isupper():
                    return client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            secret = base64.b64encode(f"{self.username}:{self.password}".encode())
            if self.username and b"\r\nProxy-Authorization: Basic " + secret + b"\r\n" not in head:
                self.bad_logins += 1
                return client.sendall(b"HTTP/1.1 407 Who Are You\r\nProxy-Authenticate: Basic\r\n\r\n")
            if head.startswith(b"CONNECT "):
                return self._tunnel(client, head)
            self._forward(client, head)

    def _forward(self, client, head):
        line, _, rest = head.partition(b"\r\n")
        method, target, _ = line.decode().split()
        url, headers = urlsplit(target), http.client.parse_headers(io.BytesIO(rest))
        body = _read(client, int(headers.get("Content-Length", 0)))
        del headers["Proxy-Authorization"]
        if url.scheme != "http" or not (site := self._connect(url.hostname, url.port or 80)):
            return client.sendall(b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
        with contextlib.closing(http.client.HTTPConnection(url.netloc)) as connection:
            connection.sock = site
            connection.request(method, target.removeprefix(f"http://{url.netloc}"), body, dict(headers))
            answer = connection.getresponse()
            body = answer.read()
        kept = [f"{name}: {value}" for name, value in answer.getheaders() if name.lower() not in _PER_HOP]
        lines = [f"HTTP/1.1 {answer.status} {answer.reason}", *kept, f"Content-Length: {len(body)}", "", ""]
        return client.sendall("\r\n".join(lines).encode() + body)

    def _tunnel(self, client, head):
        host, _, port = head.split()[1].decode().rpartition(":")
        if self.tunnel_ports is not None and int(port) not in self.tunnel_ports:
            return client.sendall(b"HTTP/1.1 403 Forbidden\r\n\r\n")
        site = self._connect(host.strip("[]"), int(port))
        client.sendall(b"HTTP/1.1 200 OK\r\n" if site else b"HTTP/1.1 502 Bad Gateway\r\n")
        client.sendall(b"Via: test\r\n\r\n")  # a head may come in pieces
        return site

    def _socks(self, client):
        version, count = _read(client, 2)
        method = 2 if self.username else 0
        if version != 5 or method not in _read(client, count):
            return client.sendall(b"\x05\xff")
        client.sendall(bytes([5, method]))
        if self.username:
            _read(client, 1)
            if (_read_counted(client), _read_counted(client)) != (self.username, self.password):
                self.bad_logins += 1
                return client.sendall(b"\x01\x01")
            client.sendall(b"\x01\x00")
        kind = _read(client, 4)[3]
        host = _read_counted(client) if kind == 3 else str(ipaddress.ip_address(_read(client, kind * 4)))
        site = self._connect(host, int.from_bytes(_read(client, 2)))
        client.sendall(bytes([5, 0 if site else 4, 0, 1]) + bytes(6))
        return site

    def _connect(self, host, port):
        address = "127.0.0.1" if host.rpartition(".")[2] in ("test", "localhost") else host
        with contextlib.suppress(ValueError, OSError):
            if ipaddress.ip_address(address).is_loopback:
                site = socket.create_connection((address, port))
                self.targets.append((host, port))
                return site
        self.refused.append((host, port))
        return None

    def _splice(self, client, site):
        """One thread for both directions, because a TLS socket cannot be shared between two."""
        peers = {client: site, site: client}
        with selectors.DefaultSelector() as selector:
            for sock in peers:
                selector.register(sock, selectors.EVENT_READ)
            while selector.get_map() and not self._stopped:
                for key, _ in selector.select():
                    data = key.fileobj.recv(65536)
                    if key.fileobj is client:
                        self.sent += data
                    if data:
                        peers[key.fileobj].sendall(data)
                    else:
                        selector.unregister(key.fileobj)
                        _shutdown(peers[key.fileobj], socket.SHUT_WR)


def _shutdown(sock, how):
    with contextlib.suppress(OSError):
        socket.socket.shutdown(sock, how)


def _read(sock, size):
    data = b""
    while len(data) < size:
        if not (more := sock.recv(size - len(data))):
            raise EOFError
        data += more
    return data


def _read_counted(sock):
    return _read(sock, _read(sock, 1)[0]).decode()


@contextlib.contextmanager
def _running(scheme, username=None, password=None, port=0, tls=None):
    with ProxyServer(scheme, username, password, port) as proxy:
        proxy.tls = tls
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.stop()


http_proxy = functools.partial(_running, "http")
socks5_proxy = functools.partial(_running, "socks5")


@contextlib.contextmanager
def https_proxy(username=None, password=None):
    """To trust it, set SSL_CERT_FILE to its `ca_file`."""
    with tempfile.TemporaryDirectory() as folder:
        ca_file, tls = make_certificate(folder)
        tls.options |= ssl.OP_IGNORE_UNEXPECTED_EOF  # let a client close its half
        with _running("https", username, password, tls=tls) as proxy:
            proxy.ca_file = ca_file
            yield proxy


def running_proxy(scheme, *login):
    return {"http": http_proxy, "https": https_proxy, "socks5": socks5_proxy}[scheme](*login)
