"""Plain HTTP for a proxy that allows no tunnel to its port. It gets each request as a browser would send it."""

import base64
import re

from profilelease.core.parsers.proxy import Proxy

_MAX_HEAD_BYTES = 256 * 1024
# TRACE would bring the proxy's password back in its answer.
_LINE = re.compile(rb"(?!(?i:TRACE) )(\S+) (/\S* HTTP/1\.[01])")
_LENGTH = re.compile(rb"content-length: *(\d{1,18}) *")
_CHUNK_SIZE = re.compile(rb"[0-9A-Fa-f]{1,15}")


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def login_headers(proxy: Proxy) -> list[str]:
    if proxy.username is None:
        return []
    secret = base64.b64encode(f"{proxy.username}:{proxy.password or ''}".encode()).decode()
    return [f"Proxy-Authorization: Basic {secret}"]


class Forwarding:
    """Gives each request of one connection its site's address and the proxy's password."""

    def __init__(self, proxy: Proxy, host: str, port: int) -> None:
        self._origin = f"http://{authority(host, port).removesuffix(':80')}".encode()
        self._login = [header.encode() for header in login_headers(proxy)]
        self._unread = b""
        self._left_bytes = 0  # of a body or a chunk
        self._chunked = False

    def rewrite(self, data: bytes) -> bytes:
        """Raises ConnectionError if a request's end is not certain, since a password could land in its body."""
        data, ready = self._unread + data, []
        while data:
            if self._left_bytes:
                part, data = data[: self._left_bytes], data[self._left_bytes :]
                self._left_bytes -= len(part)
                ready.append(part)
                continue
            start, whole, rest = data.partition(b"\r\n" if self._chunked else b"\r\n\r\n")
            if len(start) > _MAX_HEAD_BYTES:
                raise ConnectionAbortedError("a request's head is too long")
            if not whole:
                break
            ready += [self._begin_chunk(start) if self._chunked else self._begin_request(start), whole]
            data = rest
        self._unread = data
        return b"".join(ready)

    def _begin_request(self, head: bytes) -> bytes:
        first, *headers = head.split(b"\r\n")
        match [
            h for h in map(bytes.lower, headers) if h.startswith((b"content-length", b"transfer-encoding"))
        ]:
            case []:
                pass
            case [b"transfer-encoding: chunked"]:
                self._chunked = True
            case [header] if length := _LENGTH.fullmatch(header):
                self._left_bytes = int(length[1])
            case _:
                raise ConnectionAbortedError("a request's length is not certain")
        if not (line := _LINE.fullmatch(first)):
            raise ConnectionAbortedError("not a request that can be forwarded")
        return b"\r\n".join([line[1] + b" " + self._origin + line[2], *self._login, *headers])

    def _begin_chunk(self, line: bytes) -> bytes:
        if not _CHUNK_SIZE.fullmatch(line):
            raise ConnectionAbortedError("a chunk's length is not certain")
        self._chunked, self._left_bytes = int(line, 16) > 0, int(line, 16) + len(b"\r\n")
        return line
