"""The way from the gate to a site: through a proxy if one applies, and then no other way."""

import asyncio
import base64
import functools
import ipaddress
import itertools
import re
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from profilelease.browsers import builds
from profilelease.core.outsiders import GUARDS_ADDRESS, OUTSIDERS_ADDRESS, is_public, leads_to_guards
from profilelease.core.parsers.proxy import MachineProxies, Proxy
from profilelease.core.terms import Terms
from profilelease.guard.gate import socks
from profilelease.guard.gate.raw_socket import Clearance, RawSocket, unchecked
from profilelease.guard.gate.resends import Site
from profilelease.host.sockets import is_own_address
from profilelease.protocol.errors import BrowserUnavailable

if TYPE_CHECKING:
    import ssl

CONNECT_TIMEOUT_S = 30
MAX_ROUND_TRIP_S = 0.5  # a proxy's answer also takes the time of a name's look-up
_NEXT_ADDRESS_AFTER_S = 2
_MAX_HEAD_BYTES = 16 * 1024
_NOWHERE = "proxy-check.invalid"  # reserved by RFC 6761: it never resolves
_SOCKS_CAUSES = {
    2: "its rules forbid that",
    3: "the network is unreachable",
    4: "the host is unreachable",
    5: "the connection was refused",
    6: "the site did not answer in time",
}

_MAX_REQUEST_HEAD_BYTES = 256 * 1024
# TRACE would bring the proxy's password back in its answer.
_LINE = re.compile(rb"(?!(?i:TRACE) )(\S+) (/\S* HTTP/1\.[01])")
_LENGTH = re.compile(rb"content-length: *(\d{1,18}) *")
_CHUNK_SIZE = re.compile(rb"[0-9A-Fa-f]{1,15}")

MAX_TOLD = 10
MAX_LATEST = 3


class _BadProxy(Exception):
    """The proxy itself is at fault, whichever site is asked for."""


class _Declined(Exception):
    """The proxy works, and did not connect to this site."""

    def __init__(self, cause: str, *, by_rule: bool = False) -> None:
        super().__init__(cause)
        self.by_rule = by_rule


class NoTunnel(OSError):
    """An HTTP proxy allows no tunnel to that port. It may still take plain requests."""

    def __init__(self, cause: str, proxy: Proxy, *, pinned: bool) -> None:
        super().__init__(cause)
        self.proxy, self.pinned = proxy, pinned


async def check_proxy(proxy: Proxy, timeout_s: float = 10, *, pinned: bool = True) -> None:
    """Raise BrowserUnavailable if the proxy is down or refuses the password. No site is reached."""
    with _blaming(proxy, pinned), suppress(_Declined):
        async with asyncio.timeout(timeout_s):
            sock = await _dial(proxy.host, proxy.port, unchecked)
            try:
                await _greet(sock, proxy)
                if proxy.scheme != "socks5":
                    # HTTP checks a password only with a request. Some proxies refuse a host by hanging up.
                    await _ask_http(sock, proxy, _NOWHERE, 443, unchecked)
            finally:
                sock.close(reset=False)


async def connect(
    proxies: Proxy | MachineProxies | None, host: str, port: int, clearance: Clearance, terms: Terms
) -> RawSocket:
    """Raises BrowserUnavailable if the proxy is at fault, and OSError if the site is.

    A pinned proxy resolves names itself, and from its own network, so the terms do not bind it.
    """
    proxy = proxies.for_site(host, port) if isinstance(proxies, MachineProxies) else proxies
    if proxy is None:
        return await _dial(host, port, clearance, public_only=terms.public_only, outsider=terms.outsider)
    pinned = proxy is proxies
    if judged := terms.public_only and not pinned:  # the machine's proxy is behind the machine's firewall
        found = await _addresses(host, port, public_only=True)
        host = min(found, key=lambda each: each[0] != socket.AF_INET)[1][0]
    sock = await connect_to_proxy(proxy, clearance, pinned=pinned)
    try:
        with _blaming(proxy, pinned):
            began_s = time.monotonic()
            await (_ask_socks if proxy.scheme == "socks5" else _ask_http)(sock, proxy, host, port, clearance)
            sock.round_trip_s = min(time.monotonic() - began_s, MAX_ROUND_TRIP_S)
    except BaseException as error:
        sock.close(reset=True)
        if not isinstance(error, _Declined):
            raise
        cause = f"the proxy {proxy.id} {error}"
        if error.by_rule and port != 443 and not judged:  # a plain request would name the host again
            raise NoTunnel(cause, proxy, pinned=pinned) from None
        raise OSError(cause) from None
    return sock


async def connect_to_proxy(proxy: Proxy, clearance: Clearance, *, pinned: bool) -> RawSocket:
    with _blaming(proxy, pinned):
        sock = await _dial(proxy.host, proxy.port, clearance)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await _greet(sock, proxy)
        except BaseException:
            sock.close(reset=True)
            raise
    return sock


def explain(host: str, port: int, error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        cause = f"its name does not resolve ({error.strerror})"
    else:
        cause = (
            "it did not answer in time" if isinstance(error, TimeoutError) else error.strerror or str(error)
        )
    return f"{authority(host, port)} could not be reached: {cause}."


@contextmanager
def _blaming(proxy: Proxy, pinned: bool) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, socks.SocksError, _BadProxy) as error:
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else str(error)
        which = f"pinned proxy {proxy.id}" if pinned else f"proxy {proxy.id}, from http_proxy or its kin,"
        raise BrowserUnavailable(
            f"The {which} cannot be used: {cause}. Nothing was sent without it. "
            "Try again once it works, or pin another with `profilelease set NAME --proxy URL`."
        ) from None


async def _addresses(host: str, port: int, *, public_only: bool) -> list[tuple[int, Any]]:
    """The very addresses that are dialled are judged, so a name gains nothing by changing its answer."""
    async with asyncio.timeout(CONNECT_TIMEOUT_S):
        found = await _resolve(host, port)
    if allowed := [each for each in found if not public_only or _is_elsewhere(*each)]:
        return allowed
    raise PermissionError(
        "its address is private or the server's own, which only `serve --allow-private` lets a browser reach"
    )


async def _dial(
    host: str, port: int, clearance: Clearance, *, public_only: bool = False, outsider: bool = False
) -> RawSocket:
    *others, last = await _addresses(host, port, public_only=public_only)
    for family, address in others:
        try:
            return await _dial_address(family, address, clearance, _NEXT_ADDRESS_AFTER_S, outsider=outsider)
        except OSError:
            continue
    return await _dial_address(*last, clearance, CONNECT_TIMEOUT_S, outsider=outsider)


def _is_elsewhere(family: int, address: Any) -> bool:
    """At its own public address, this host could be reached from behind its firewall."""
    try:
        return is_public(address[0]) and not is_own_address(family, address[0])
    except OSError:  # as on a host without IPv6
        return False


async def _dial_address(
    family: int, address: Any, clearance: Clearance, timeout_s: float, *, outsider: bool
) -> RawSocket:
    marked = outsider and leads_to_guards(address[0])
    if marked:
        family, address = socket.AF_INET, (GUARDS_ADDRESS, address[1])
    sock = RawSocket(plain := socket.socket(family))
    try:
        if marked:
            plain.bind((OUTSIDERS_ADDRESS, 0))
        await clearance()
        async with asyncio.timeout(timeout_s):
            await sock.connect(address)
    except BaseException:
        sock.close(reset=True)
        raise
    return sock


async def _resolve(host: str, port: int) -> list[tuple[int, Any]]:
    """At most eight addresses, the families taking turns so that a broken one costs one short wait."""
    if host.rstrip(".").rpartition(".")[2] == "localhost":  # as browsers do; not every resolver does
        return [(socket.AF_INET, ("127.0.0.1", port)), (socket.AF_INET6, ("::1", port))]
    try:
        return [
            (socket.AF_INET if ipaddress.ip_address(host).version == 4 else socket.AF_INET6, (host, port))
        ]
    except ValueError:
        found = await asyncio.get_running_loop().getaddrinfo(host.encode(), port, type=socket.SOCK_STREAM)
    by_family: dict[int, list[tuple[int, Any]]] = {}
    for family, _, _, _, address in found:
        by_family.setdefault(family, []).append((family, address))
    return [each for turn in itertools.zip_longest(*by_family.values()) for each in turn if each][:8]


async def _greet(sock: RawSocket, proxy: Proxy) -> None:
    """All that comes before a site is named."""
    if proxy.scheme == "https":
        await sock.start_tls(_tls_context(), proxy.host)
    elif proxy.scheme == "socks5":
        methods = [socks.NO_PASSWORD] if proxy.username is None else [socks.NO_PASSWORD, socks.PASSWORD]
        await sock.write(bytes([socks.VERSION, len(methods), *methods]))
        version, method = await sock.read_exactly(2)
        if version != socks.VERSION:
            raise _BadProxy("it does not speak SOCKS5")
        if method not in methods:
            raise _refused_login(proxy)
        if method == socks.PASSWORD:
            await sock.write(socks.login(proxy.username or "", proxy.password or ""))
            if (await sock.read_exactly(2))[1] != 0:
                raise _refused_login(proxy)


@functools.cache
def _tls_context() -> "ssl.SSLContext":
    import ssl

    context = ssl.create_default_context()
    context.options |= ssl.OP_NO_RENEGOTIATION  # so a write never has to wait for a read
    return context


async def _ask_socks(sock: RawSocket, proxy: Proxy, host: str, port: int, clearance: Clearance) -> None:
    await sock.write(socks.request(host, port), clearance)
    try:
        async with asyncio.timeout(CONNECT_TIMEOUT_S):
            start = await sock.read_exactly(5)
            if (code := start[1]) != socks.Reply.SUCCEEDED:
                raise _Declined(f"says that {_SOCKS_CAUSES.get(code, f'it failed, with code {code}')}")
            await sock.read_exactly((socks.message_size(start) or 0) - len(start))
    except EOFError:
        raise _Declined("hung up") from None


async def _ask_http(sock: RawSocket, proxy: Proxy, host: str, port: int, clearance: Clearance) -> None:
    target = authority(host, port)
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}", *login_headers(proxy)]
    await sock.write("\r\n".join([*lines, "", ""]).encode(), clearance)

    head = bytearray()
    async with asyncio.timeout(CONNECT_TIMEOUT_S):
        # Byte by byte, because what follows the head is the site's.
        while not head.endswith((b"\n\r\n", b"\n\n")) and (byte := await sock.read(1)):
            head += byte
            if len(head) > _MAX_HEAD_BYTES or not b"HTTP/".startswith(head[:5]):
                raise _BadProxy("it does not speak HTTP")
    if not (found := re.match(rb"HTTP/\S+ +(([0-9]{3})[ A-Za-z]{0,60})", head)):
        raise _Declined("hung up")
    status = int(found[2])
    if status in (401, 407):
        raise _refused_login(proxy)
    if status // 100 != 2:
        cause = f"answered CONNECT with {found[1].decode().strip()}"
        raise _Declined(cause, by_rule=status in (400, 403, 405, 501))


def _refused_login(proxy: Proxy) -> _BadProxy:
    if proxy.username is None:
        return _BadProxy("it wants a user name and password")
    return _BadProxy("it refused the user name or password")


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def login_headers(proxy: Proxy) -> list[str]:
    if proxy.username is None:
        return []
    secret = base64.b64encode(f"{proxy.username}:{proxy.password or ''}".encode()).decode()
    return [f"Proxy-Authorization: Basic {secret}"]


class Forwarding:
    """Plain HTTP for a proxy that allows no tunnel to its port, as a browser would send it.

    It gives each request of one connection its site's address and the proxy's password.
    """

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
            if len(start) > _MAX_REQUEST_HEAD_BYTES:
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


class Failures:
    """Why sites could not be reached in one task. A browser gives every cause as ERR_SOCKS_CONNECTION_FAILED."""

    def __init__(self, tell: Callable[[Site, str], None]) -> None:
        self._tell = tell
        self._told: set[str] = set()
        self._latest: dict[Site, str] = {}

    @property
    def latest(self) -> str | None:
        """Of the sites that have not been reached since."""
        return " ".join(dict.fromkeys(self._latest.values())) or None

    def note(self, site: Site, why: str, *, is_proxys: bool = False) -> None:
        if builds.is_vendors_host(site[0]) and not is_proxys:  # the browser calls these by itself
            return
        self.reached(site)
        self._latest = dict([*self._latest.items(), (site, why)][-MAX_LATEST:])
        if why not in self._told and len(self._told) < MAX_TOLD:
            self._told.add(why)
            self._tell(
                site, why if len(self._told) < MAX_TOLD else f"{why} Further such failures are not listed."
            )

    def reached(self, site: Site) -> None:
        self._latest.pop(site, None)
