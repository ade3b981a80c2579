"""Which cookies to put back: the jar's, unless the directory has seen something newer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

Cookie = dict[str, Any]  # as CDP spells it
CookieKey = tuple[str, str, str, str]

# A browser that was writing its database as the jar was read may not have included the jar's newest.
_FLUSH_MARGIN_S = 2.0
_SETTABLE = ("name", "value", "domain", "path", "secure", "httpOnly", "sameSite", "priority", "partitionKey")


class Jar(Struct, frozen=True, kw_only=True):
    format: int = 1
    token: int
    sequence: int
    at: float  # by the clock that stamps the directory's files
    cookies: tuple[Cookie, ...]
    leave: frozenset[CookieKey] = frozenset()  # known to be newer in the directory
    restoring: bool = False  # a launch began to put it back, so later writes to the directory are ours


class Plan(NamedTuple):
    put_back: list[Cookie]
    leave: frozenset[CookieKey]  # newer in the directory; any other cookie that the jar lacks was deleted


def key_of(cookie: Cookie) -> CookieKey:
    site = (cookie.get("partitionKey") or {}).get("topLevelSite", "")
    return (cookie["domain"], cookie["name"], cookie.get("path", "/"), site)


def is_session(cookie: Cookie) -> bool:
    return bool(cookie.get("expires", -1) < 0)


def plan(jar: Jar, written_at: float | None, on_disk: Mapping[CookieKey, float]) -> Plan:
    """`written_at` and `on_disk` say when the browser's database, and each cookie in it, last changed."""
    if written_at is None or written_at <= jar.at:
        return Plan(list(jar.cookies), jar.leave)
    newer = jar.leave | {key for key, updated_at in on_disk.items() if updated_at > jar.at}
    # A database written after the jar would hold its lasting cookies, unless they were deleted.
    complete = written_at > jar.at + _FLUSH_MARGIN_S and not jar.restoring
    put_back = [
        cookie
        for cookie in jar.cookies
        if key_of(cookie) not in newer and (is_session(cookie) or key_of(cookie) in on_disk or not complete)
    ]
    return Plan(put_back, newer)


def settable(cookie: Cookie) -> Cookie:
    """A cookie as read from CDP, in the form that CDP accepts back."""
    param = {field: cookie[field] for field in _SETTABLE if field in cookie}
    if not is_session(cookie):
        param["expires"] = cookie["expires"]
    return param


def expired(cookie: Cookie) -> Cookie:
    """Setting this deletes the cookie."""
    return {**settable(cookie), "expires": 1}
