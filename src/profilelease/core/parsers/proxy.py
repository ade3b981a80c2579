"""The proxy that a profile is pinned to, and the ways people write one down.

A profile with none takes the machine's own way out, as `http_proxy` and its kin give it.
"""

import contextlib
import hashlib
import ipaddress
import re
from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from typing import Literal
from urllib.parse import quote, unquote

from msgspec import Struct

from profilelease.protocol.errors import BrowserUnavailable, InvalidInput

Scheme = Literal["http", "https", "socks5"]

# The proxy always resolves names, so socks5h means the same as socks5.
_SCHEMES: dict[str, Scheme] = {"http": "http", "https": "https", "socks5": "socks5", "socks5h": "socks5"}
_DEFAULT_PORTS = {"http": 80, "https": 443, "socks5": 1080}
_MAX_TEXT_CHARS = 4096
_MAX_SOCKS_FIELD_BYTES = 255

_ADDRESS = r"(?P<host>\[[^\]]*\]|[^:@/\[\]]*)"
_SCHEME = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://")
_URL_FORM = re.compile(rf"(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?{_ADDRESS}(?::(?P<port>[0-9]+))?/?")
_LIST_FORM = re.compile(rf"{_ADDRESS}:(?P<port>[0-9]+):(?P<user>[^:]*):(?P<password>.*)")
_HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*\.?")


_THIS_MACHINE = ("localhost", "127.0.0.0/8", "0.0.0.0", "::1", "::")
_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]{1,5})")


class Proxy(Struct, frozen=True):
    scheme: Scheme
    host: str
    port: int
    username: str | None = None
    password: str | None = None

    @property
    def url(self) -> str:
        """Everything, password included. `parse_proxy` reads it back."""
        if self.username is None:
            return f"{self.scheme}://{self._address}"
        password = "" if self.password is None else ":" + quote(self.password, safe="")
        return f"{self.scheme}://{quote(self.username, safe='')}{password}@{self._address}"

    @property
    def id(self) -> str:
        """Names the exit without a secret. Providers pick the exit by user name, so that is part of it."""
        if self.username is None:
            return self.url
        user = quote(self.username, safe="")
        if self.password is None:  # a user name that stands alone is an API key
            user = "key-" + hashlib.sha256(self.username.encode()).hexdigest()[:12]
        return f"{self.scheme}://{user}@{self._address}"

    @property
    def _address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __repr__(self) -> str:
        return f"Proxy({self.id})"

    def __rich_repr__(self) -> list[tuple[str, str]]:  # the inherited one lists every field
        return [("id", self.id)]


def without_proxies(text: str) -> str:
    """A message about a proxy, without its id."""
    return re.sub(r"(?<=proxy) \w+://[^\s,]+", "", text)


def parse_proxy(text: str) -> Proxy:
    """Read a URL, `host:port` or `host:port:user:password`. Without a scheme it is an HTTP proxy."""
    text = text.removeprefix("\ufeff").strip()
    if len(text) > _MAX_TEXT_CHARS or not text.isprintable():
        raise _refusal(f"it has a control character or is longer than {_MAX_TEXT_CHARS} characters")
    prefix = _SCHEME.match(text)
    scheme = _SCHEMES.get(prefix["scheme"].lower()) if prefix else "http"
    if scheme is None:
        raise _refusal("its scheme is not http, https or socks5")
    rest = text[prefix.end() :] if prefix else text

    as_url, as_list = _URL_FORM.fullmatch(rest), _LIST_FORM.fullmatch(rest)
    if as_url and as_list:  # a password with "@" in it fits both forms
        if prefix and as_url["port"]:
            raise _refusal("it can be read in two ways (write a colon in a URL's password as %3A)")
        as_url = None
    parts = as_url or as_list
    if parts is None:
        raise _refusal("it is not in a known form")
    if parts["port"] is None and not prefix:
        raise _refusal("it has no port")
    port = int(parts["port"] or _DEFAULT_PORTS[scheme])
    if not 0 < port < 65536:
        raise _refusal("its port is not between 1 and 65535")

    username, password = parts["user"] or None, parts["password"] or None
    if as_url:
        username, password = _unescape(username), _unescape(password)
    _check_credentials(scheme, username, password)
    return Proxy(scheme, _parse_host(parts["host"]), port, username, password)


def _parse_host(text: str) -> str:
    try:
        if text.startswith("["):
            return str(ipaddress.IPv6Address(text[1:-1]))
        host = text.encode("idna").decode().lower()
    except ValueError:
        host = ""
    if not _HOST_NAME.fullmatch(host):
        raise _refusal("its host is not a name or an address")
    return host


def _unescape(text: str | None) -> str | None:
    try:
        return text and unquote(text, errors="strict")
    except UnicodeDecodeError:
        raise _refusal("its percent-encoding is not UTF-8 (write a percent sign as %25)") from None


def _check_credentials(scheme: Scheme, username: str | None, password: str | None) -> None:
    if username is None:
        if password is not None:
            raise _refusal("it has a password but no user name")
    elif scheme != "socks5":
        if ":" in username:
            raise _refusal("HTTP proxies allow no colon in a user name")
    elif password is None:
        raise _refusal("SOCKS5 needs a password with the user name")
    elif max(len(username.encode()), len(password.encode())) > _MAX_SOCKS_FIELD_BYTES:
        raise _refusal(f"SOCKS5 allows {_MAX_SOCKS_FIELD_BYTES} bytes for a user name or password")


def _refusal(cause: str) -> InvalidInput:
    # No part of the text is quoted: in a malformed proxy, any part may be the password.
    return InvalidInput(
        f"The proxy cannot be used: {cause}. Write it as http://user:password@host:port "
        "(or https://, socks5://), host:port or host:port:user:password."
    )


class MachineProxies(Struct, frozen=True):
    plain: Proxy  # for port 80. The gate is told a port, and no scheme
    secure: Proxy
    exempt: tuple[str, ...] = ()

    def for_site(self, host: str, port: int) -> Proxy | None:
        if any(_covers(entry, host.rstrip("."), port) for entry in (*_THIS_MACHINE, *self.exempt)):
            return None
        return self.plain if port == 80 else self.secure


def machine_proxies(environment: Mapping[str, str]) -> MachineProxies | None:
    """One variable stands in for the others, so that no part of an account's traffic leaves from elsewhere."""

    def spelling(name: str) -> str:
        return name if name in environment else name.upper()

    def proxy(name: str) -> Proxy | None:
        try:
            return parse_proxy(text) if (text := environment.get(spelling(name), "").strip()) else None
        except InvalidInput as error:
            raise BrowserUnavailable(
                f"{spelling(name)} is set, and the profile has no pinned proxy. {error} Mend or unset the "
                "variable, or pin a proxy with `profilelease set NAME --proxy URL`."
            ) from None

    plain = proxy("http_proxy") or proxy("all_proxy") or proxy("https_proxy")
    if plain is None:
        return None
    exempt = environment.get(spelling("no_proxy"), "").lower().replace(",", " ").split()
    return MachineProxies(plain, proxy("https_proxy") or proxy("all_proxy") or plain, tuple(exempt))


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a name with its subdomains, an address or a network, and may end in a port."""
    if with_port := _WITH_PORT.fullmatch(entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    try:
        address = ip_address(host)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*.").rstrip("."))
    with contextlib.suppress(ValueError):
        return address in ip_network(entry.strip("[]"), strict=False)
    return entry == "*"
