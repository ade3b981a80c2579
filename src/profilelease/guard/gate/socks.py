"""SOCKS5 messages (RFC 1928 and 1929), as pure functions over bytes.

A parser returns None while its message is incomplete, and otherwise how many bytes it took.
"""

import ipaddress
import re
from enum import IntEnum

VERSION = 5
NO_PASSWORD, PASSWORD, NO_METHOD = 0x00, 0x02, 0xFF
_CONNECT = 1
_IPV4, _NAME, _IPV6 = 1, 3, 4

# A name goes on into an HTTP proxy's request line and into the trail, so it must not be able to end either.
_HOST_NAME = re.compile(rb"[A-Za-z0-9._~!$&'()*+,;=-]+")


class Reply(IntEnum):
    SUCCEEDED = 0
    FAILED = 1
    NOT_ALLOWED = 2
    HOST_UNREACHABLE = 4
    COMMAND_NOT_SUPPORTED = 7
    ADDRESS_NOT_SUPPORTED = 8


class SocksError(Exception):
    """The message cannot be served. `answer` tells its sender so."""

    def __init__(self, message: str, answer: bytes = b"") -> None:
        super().__init__(message)
        self.answer = answer


def parse_greeting(data: bytes) -> int | None:
    if data and data[0] != VERSION:
        raise SocksError("not SOCKS5")
    if len(data) < 2 or len(data) < (size := 2 + data[1]):
        return None
    if NO_PASSWORD not in data[2:size]:
        raise SocksError("the client insists on logging in", bytes([VERSION, NO_METHOD]))
    return size


def parse_request(data: bytes) -> tuple[str, int, int] | None:
    """The host, the port and the size of a CONNECT request."""
    size = message_size(data)
    if size is None or len(data) < size:
        return None
    if data[1] != _CONNECT:
        raise SocksError("only CONNECT is served", reply(Reply.COMMAND_NOT_SUPPORTED))
    address, port = data[4 : size - 2], int.from_bytes(data[size - 2 : size])
    host = _parse_name(address[1:]) if data[3] == _NAME else str(ipaddress.ip_address(address))
    return host, port, size


def message_size(data: bytes) -> int | None:
    """The size of a request or a reply, which its first five bytes give."""
    if data and data[0] != VERSION:
        raise SocksError("not SOCKS5")
    if len(data) < 5:
        return None
    address_size = {_IPV4: 4, _IPV6: 16, _NAME: 1 + data[4]}.get(data[3])
    if address_size is None:
        raise SocksError("unknown kind of address", reply(Reply.ADDRESS_NOT_SUPPORTED))
    return 4 + address_size + 2


def _parse_name(name: bytes) -> str:
    if _HOST_NAME.fullmatch(name):
        return name.decode().lower()
    if re.fullmatch(rb"\[?[0-9A-Fa-f:.]+\]?", name):  # browsers send IPv6 addresses as names
        try:
            return str(ipaddress.IPv6Address(name.decode().strip("[]")))
        except ValueError:
            pass
    raise SocksError("not a host name", reply(Reply.ADDRESS_NOT_SUPPORTED))


def reply(code: Reply) -> bytes:
    return bytes([VERSION, code, 0, _IPV4]) + bytes(6)


def request(host: str, port: int) -> bytes:
    try:
        ip = ipaddress.ip_address(host)
        address = bytes([_IPV4 if ip.version == 4 else _IPV6]) + ip.packed
    except ValueError:
        address = bytes([_NAME]) + _counted(host)
    return bytes([VERSION, _CONNECT, 0]) + address + port.to_bytes(2)


def login(username: str, password: str) -> bytes:
    return b"\x01" + _counted(username) + _counted(password)


def _counted(text: str) -> bytes:
    data = text.encode()
    return bytes([len(data)]) + data
