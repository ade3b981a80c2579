"""Which cookies to put back: the jar's, unless the directory has seen something newer."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct
from msgspec.structs import replace

Cookie = dict[str, Any]  # as CDP spells it
CookieKey = tuple[str, str, str, str]  # domain, name, path, partition

# A browser that was writing its database as the jar was read may not have included the jar's newest.
_FLUSH_MARGIN_S = 2.0
_SETTABLE = (
    *("name", "value", "domain", "path", "secure", "httpOnly", "sameSite", "priority"),
    *("partitionKey", "sourceScheme", "sourcePort"),
)
# No URL has such a path. CDP would rewrite it into one that a URL can have.
_PATH_OF_NO_URL = re.compile(r'[^!-~]|["#<>?\\`{}]|/(\.|%2e){1,2}(/|$)', re.IGNORECASE)


class Row(Struct, frozen=True):
    """A cookie as the browser's own database has it, still encrypted."""

    key: CookieKey
    lasting: bool
    numbers: dict[str, int]  # by column
    texts: dict[str, bytes]
    blobs: dict[str, bytes]


class Jar(Struct, frozen=True, kw_only=True):
    """The cookies of one profile folder. The jar on disk is that of the last one used, and holds the others."""

    format: int = 1
    token: int
    sequence: int
    at: float  # by the clock that stamps the directory's files
    cookies: tuple[Cookie, ...]  # in the order in which they are sent
    leave: frozenset[CookieKey] = frozenset()  # known to be newer in the directory
    restoring: bool = False  # a launch began to put it back, so later writes to the directory are ours
    folder: str | None = None  # the first release did not record it
    rows: dict[str, tuple[Row, ...]] = {}  # all those of each site that has a garbled cookie
    session_storage: str = ""
    local_storage: str = ""  # of a roaming profile: the changes since its last snapshot
    indexed_db: dict[str, dict[str, bytes]] = {}  # likewise: for each origin, its files, compressed
    local_storage_whole: bool = True  # have both fitted?
    local_storage_due: bool = False  # they were made on another host, and these files lack them
    others: tuple["Jar", ...] = ()


class Stored(NamedTuple):
    """A lasting cookie in the browser's database."""

    updated_at: float
    expires_at: float


def partition(top_level_site: str, *, cross_site: bool) -> str:
    """A site has one partition for itself, and another for its frames inside other sites' frames."""
    return f"{top_level_site} same-site" if top_level_site and not cross_site else top_level_site


def key_of(cookie: Cookie) -> CookieKey:
    given = cookie.get("partitionKey") or {}
    part = partition(given.get("topLevelSite", ""), cross_site=given.get("hasCrossSiteAncestor", True))
    return (cookie["domain"], cookie["name"], cookie.get("path", "/"), part)


def site_of(domain: str) -> str:
    """The same for any two cookies that one request can carry. It need not tell all sites apart."""
    return ".".join(domain.strip(".").split(".")[-2:])


def is_session(cookie: Cookie) -> bool:
    return bool(cookie.get("expires", -1) < 0)


def is_garbled(cookie: Cookie) -> bool:
    """CDP leaves out bytes that are not UTF-8, but still tells how many there were."""
    size_bytes = len((cookie["name"] + cookie["value"]).encode(errors="ignore"))
    return bool(cookie.get("size", size_bytes) != size_bytes)


def is_the_accounts(cookie: Cookie) -> bool:
    """Not one that ends with its `credentialless` frame, nor one that can never be sent."""
    # A partition that CDP cannot name shows only by this field being there. It may well be false.
    unnamed = "partitionKeyOpaque" in cookie and "partitionKey" not in cookie
    return not (unnamed or _PATH_OF_NO_URL.search(cookie.get("path", "/")))


def carried(listed: Iterable[Cookie]) -> tuple[Cookie, ...]:
    """Those of the account's cookies that CDP can set again as they are."""
    found: dict[object, Cookie] = {}
    for cookie in listed:
        if is_the_accounts(cookie) and not is_garbled(cookie):
            # Of two that look alike, the first had its path garbled: longer paths are listed first.
            identity = key_of(cookie), cookie.get("sourceScheme"), cookie.get("sourcePort")
            found.pop(identity, None)
            found[identity] = cookie
    return tuple(found.values())


def parts(jar: Jar) -> list[Jar]:
    """One for each folder."""
    return [replace(jar, others=()), *jar.others]


def reconciled(jar: Jar, written_at: float | None, on_disk: Mapping[CookieKey, Stored]) -> Jar:
    """Without what was deleted since, and noting what is newer. `written_at` is the database's last change."""
    if written_at is None or written_at <= jar.at:
        return jar
    newer = jar.leave | {key for key, stored in on_disk.items() if stored.updated_at > jar.at}
    # A database written after the jar would hold its lasting cookies, unless they were deleted.
    complete = written_at > jar.at + _FLUSH_MARGIN_S and not jar.restoring

    def remains(key: CookieKey, lasting: bool) -> bool:
        return key in on_disk or not (lasting and complete)

    # A logout by hand could not reach the sessionStorage that only the jar has.
    deleted = (c for c in jar.cookies if c.get("expires", -1) > written_at and not remains(key_of(c), True))
    return replace(
        jar,
        leave=newer,
        session_storage=_without_hosts(jar.session_storage, [c["domain"] for c in deleted]),
        cookies=tuple(c for c in jar.cookies if remains(key_of(c), not is_session(c))),
        rows={site: tuple(r for r in rows if remains(r.key, r.lasting)) for site, rows in jar.rows.items()},
    )


def _without_hosts(session_storage: str, domains: list[str]) -> str:
    """Without the origins that were sent the cookies of those domains."""
    if not (session_storage and domains):
        return session_storage

    def is_sent(host: str) -> bool:
        return any(f".{host}".endswith(each) if each[:1] == "." else host == each for each in domains)

    origins = json.loads(session_storage).items()
    kept = {origin: items for origin, items in origins if not is_sent(urlsplit(origin).hostname or "")}
    return json.dumps(kept, separators=(",", ":")) if kept else ""


def wanted(jar: Jar, present: Iterable[Cookie]) -> list[Cookie]:
    """What the browser should hold, in order. One that is newer in the browser keeps its place."""
    newer = {key_of(c): c for c in carried(present) if key_of(c) in jar.leave}
    known = [newer.pop(key_of(c), None) if key_of(c) in jar.leave else c for c in carried(jar.cookies)]
    return [*filter(None, known), *newer.values()]


def changes(present: Iterable[Cookie], goal: Iterable[Cookie]) -> tuple[list[Cookie], list[Cookie]]:
    """Which to delete, and which to set after that.

    Cookies with one path are sent oldest first, and only setting one anew makes it younger. So from the first
    that is missing or out of place, all that follow it are set anew.
    """
    waiting, to_delete, to_set = defaultdict(list), [], []
    for cookie in carried(present):
        waiting[site_of(cookie["domain"]), cookie["path"]].append(settable(cookie))
    for cookie in map(settable, goal):
        queue = waiting[site_of(cookie["domain"]), cookie.get("path", "/")]
        while queue and queue[0] != cookie:
            to_delete.append(queue.pop(0))
        if queue:
            queue.pop(0)
        else:
            to_set.append(cookie)
    return [*to_delete, *(cookie for queue in waiting.values() for cookie in queue)], to_set


def settable(cookie: Cookie) -> Cookie:
    """A cookie as read from CDP, in the form that CDP accepts back."""
    param = {field: cookie[field] for field in _SETTABLE if field in cookie}
    if param.get("secure") and param.get("sourceScheme") == "NonSecure":
        del param["sourceScheme"]  # CDP refuses the pair
    if not is_session(cookie):
        param["expires"] = cookie["expires"]
    return param


def expired(cookie: Cookie) -> Cookie:
    """Setting this deletes the cookie."""
    return {**settable(cookie), "expires": 1}
