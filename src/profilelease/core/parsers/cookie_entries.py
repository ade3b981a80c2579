"""One cookie of a file, in the spelling of any tool, and what Chromium is to be given for it.

Chromium refuses a whole batch for one bad cookie, so its rules are checked here, a cookie at a time. One is
left to it, as it has its own public suffix list: no cookie may cover a domain such as ".co.uk".
"""

import ipaddress
import math
import re
from typing import Any

from msgspec import Struct, field

from profilelease.core.sites import same_site

_MAX_COOKIE_BYTES = 4096
_MAX_PATH_BYTES = 1024
_MAX_LIFETIME_S = 400 * 24 * 3600  # Chromium's own cap
_NOT_IN_A_COOKIE = re.compile(r"[\x00-\x1f\x7f;]|^ | $")
NOT_UTF8 = re.compile("[\ud800-\udfff]")
_HOST = re.compile(r"([a-z0-9_-]+\.)*[a-z_-][a-z0-9_-]*")
_ORIGIN = re.compile(r"(?P<scheme>https?)://(?P<host>\[[^\]]*\]|[^:/]*)(?::(?P<port>[0-9]{1,5}))?/?")
_WITH_PORT = re.compile(r"([^:]+|\[.*\]):[0-9]{1,5}")  # as wget writes it
_SAME_SITE = {
    "strict": "Strict",
    "lax": "Lax",
    "none": "None",
    "no_restriction": "None",  # extensions
    "unspecified": None,
    "default": None,  # Puppeteer
}


class Unusable(Exception):
    """One entry has to be left out. The message says why."""


class _Partition(Struct, frozen=True, rename="camel"):
    top_level_site: str | None = None
    source_origin: str | None = None  # Puppeteer's name for it
    has_cross_site_ancestor: bool | None = None


class SavedCookie(Struct, frozen=True, rename="camel"):
    name: str
    value: str
    domain: str  # with a leading dot, it covers subdomains
    host_only: bool | None = None  # extensions say so outright
    path: str = "/"
    expires: float | None = None  # Playwright and Puppeteer
    expiration_date: float | None = None  # extensions
    expiry: float | None = None  # Selenium
    session: bool | None = None
    http_only: bool = False
    secure: bool = False
    same_site: str | None = None
    partition_key: str | _Partition | None = None
    partition_key_opaque: bool | None = None
    has_cross_site_ancestor: bool | None = field(default=None, name="_crHasCrossSiteAncestor")
    priority: str | None = None


def as_cdp(cookie: SavedCookie, now: float) -> dict[str, Any]:
    domain = _domain(cookie)
    _check_text(cookie)
    _check_prefix(cookie, host_only=not domain.startswith("."))
    params: dict[str, Any] = {
        "name": cookie.name,
        "value": cookie.value,
        "domain": domain,
        "path": cookie.path or "/",
        "secure": cookie.secure,
        "httpOnly": cookie.http_only,
    }
    spellings = (cookie.expires, cookie.expiration_date, cookie.expiry)
    # For a session cookie, tools write -1, 0 or the year 1601.
    expires = next((each for each in spellings if not (each is None or each <= 0)), None)
    if expires and not cookie.session:
        require(not math.isnan(expires), "its expiry is not a number of seconds")
        require(expires > now, "it has expired")
        params["expires"] = min(expires, now + _MAX_LIFETIME_S)
    if cookie.same_site:
        require(cookie.same_site.lower() in _SAME_SITE, "its sameSite is not Strict, Lax or None")
        policy = _SAME_SITE[cookie.same_site.lower()]
        # Other browsers write "None" for "not given". Chromium would drop such a cookie unless it is Secure.
        if policy and (policy != "None" or cookie.secure):
            params["sameSite"] = policy
    if (priority := (cookie.priority or "").title()) in ("Low", "High"):
        params["priority"] = priority
    require(not cookie.partition_key_opaque, "its partition ended with the frame that it was set in")
    if partition := _partition(cookie, domain.removeprefix(".")):
        require(cookie.secure, "a partitioned cookie must be Secure")
        params["partitionKey"] = partition
    return params


def _partition(cookie: SavedCookie, host: str) -> dict[str, Any] | None:
    key = cookie.partition_key
    if not isinstance(key, _Partition):
        key = _Partition(key, has_cross_site_ancestor=cookie.has_cross_site_ancestor)
    if not (site := key.top_level_site or key.source_origin):
        return None
    top, cross_site = origin_of(site), key.has_cross_site_ancestor
    if cross_site is None:  # a cookie in its own site's partition was most likely set by that site's own page
        cross_site = not same_site(top, f"//{host}")
    return {"topLevelSite": top, "hasCrossSiteAncestor": cross_site}


def _check_text(cookie: SavedCookie) -> None:
    name, value, path = cookie.name, cookie.value, cookie.path or "/"
    require(not NOT_UTF8.search(name + value + path), "it is not UTF-8 text")
    for part, text in (("name", name), ("value", value), ("path", path)):
        require(
            not _NOT_IN_A_COOKIE.search(text),
            f"its {part} has a semicolon, a control character or a space at one end",
        )
    require(name or value, "it has neither name nor value")
    require("=" not in (name or value), 'its name has "=" in it')  # a value without a name is sent as one
    require(len((name + value).encode()) <= _MAX_COOKIE_BYTES, f"it is over {_MAX_COOKIE_BYTES} bytes")
    require(path.startswith("/"), 'its path does not start with "/"')
    require(len(path.encode()) <= _MAX_PATH_BYTES, f"its path is over {_MAX_PATH_BYTES} bytes")


def _check_prefix(cookie: SavedCookie, *, host_only: bool) -> None:
    name = (cookie.name or cookie.value).lower()
    if name.startswith(("__secure-", "__host-", "__http-")):
        require(cookie.name and cookie.secure, "a name with its prefix must be Secure")
    if name.startswith("__host-"):
        require(
            host_only and cookie.path in ("/", ""), 'a __Host- cookie must be for one host and the path "/"'
        )
    if name.startswith(("__http-", "__host-http-")):
        require(cookie.http_only, "a name with its prefix must be HttpOnly")


def _domain(cookie: SavedCookie) -> str:
    text = cookie.domain.removeprefix(".")
    host = _host(parts[1] if (parts := _WITH_PORT.fullmatch(text)) else text)  # a cookie goes to every port
    wide = cookie.domain.startswith(".") if cookie.host_only is None else not cookie.host_only
    has_subdomains = "." in host and _HOST.fullmatch(host)  # an address or "localhost" has none
    return "." + host if wide and has_subdomains else host


def _host(text: str) -> str:
    require(len(text) <= 253 and "%" not in text, "its host is not a name or an address")
    try:
        if ":" in text:
            return f"[{ipaddress.IPv6Address(text.removeprefix('[').removesuffix(']'))}]"
        host = text.encode("idna").decode().lower()
        return host if _HOST.fullmatch(host) else str(ipaddress.IPv4Address(host))
    except ValueError:
        raise Unusable("its host is not a name or an address") from None


def origin_of(text: str) -> str:
    if not (parts := _ORIGIN.fullmatch(text.lower())) or int(parts["port"] or 0) > 65535:
        raise Unusable("its origin is not like https://example.com")
    default_port = {"http": 80, "https": 443}[parts["scheme"]]
    port = int(parts["port"] or default_port)
    return f"{parts['scheme']}://{_host(parts['host'])}" + ("" if port == default_port else f":{port}")


def require(condition: object, cause: str) -> None:
    if not condition:
        raise Unusable(cause)
