"""Chromium's `Cookies` file. No value is ever read out of it."""

import contextlib
import hashlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import apsw

from profilelease.browsers import databases
from profilelease.browsers.layout import cookies_path
from profilelease.core.cookies import CookieKey, Row, Stored, partition, site_of
from profilelease.protocol.errors import BrowserUnavailable, StoreUnavailable

_WINDOWS_EPOCH_S = 11_644_473_600  # Chromium counts microseconds from 1601
# Chromium starts by deleting the rows that are not persistent. It loads one like this as a session cookie.
_KEPT_SESSION_COOKIE = "is_persistent AND NOT has_expires"


class Summary(NamedTuple):
    cookie_count: int = 0
    needs_schema: int | None = None  # the oldest schema that a browser may know and still read the file
    prefixes: frozenset[bytes] = frozenset()  # b"v10" and so on, which tell the key store


def stored_cookies(folder: Path) -> tuple[float | None, dict[CookieKey, Stored]]:
    """When the file was last written, and its lasting cookies. Times are in Unix seconds."""
    path = cookies_path(folder)
    if not path.exists():
        return None, {}
    try:
        return path.stat().st_mtime, lasting_cookies(path)
    except (apsw.Error, OSError, UnicodeDecodeError) as error:
        raise BrowserUnavailable(
            f"Cannot read {str(path)!r} ({type(error).__name__}). Run `profilelease doctor` on the directory."
        ) from None


def lasting_cookies(path: Path) -> dict[CookieKey, Stored]:
    """Raises OSError or apsw.Error if the file cannot be read."""
    with databases.reading(path) as connection:
        return _lasting(connection)


def read_rows(folder: Path, sites: Collection[str]) -> dict[str, tuple[Row, ...]]:
    path = cookies_path(folder)
    found: dict[str, list[Row]] = {site: [] for site in sites}
    try:
        with databases.reading(path) as connection:
            kinds = dict[Any, Any](connection.execute("SELECT name, type FROM pragma_table_info('cookies')"))
            numbers, texts, blobs = ([n for n in kinds if kinds[n] == k] for k in ("INTEGER", "TEXT", "BLOB"))
            selected = [*map(_quoted, numbers), *(f"CAST({_quoted(name)} AS BLOB)" for name in texts + blobs)]
            for key, values in _select(connection, selected):
                if (site := site_of(key[0])) in found:
                    named = dict(zip(numbers + texts + blobs, values, strict=True))
                    groups = ({name: named[name] for name in names} for names in (numbers, texts, blobs))
                    found[site].append(Row(key, bool(named.get("has_expires")), *groups))
    except (apsw.Error, OSError) as error:
        raise StoreUnavailable(f"Cannot read {str(path)!r} ({type(error).__name__}).") from None
    return {site: tuple(rows) for site, rows in found.items()}


def put_rows(folder: Path, rows: Mapping[str, Collection[Row]], leave: Collection[CookieKey]) -> bool:
    """Make these the rows of their sites, but for the keys in `leave`. All or nothing: returns which.

    The caller holds the directory's lock, and no browser runs.
    """
    path = cookies_path(folder)
    try:
        if not (rows or _has_kept_session_cookies(path)):
            return True
        with contextlib.closing(apsw.Connection(str(path), apsw.SQLITE_OPEN_READWRITE)) as connection:
            connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
            with connection:
                connection.execute(f"DELETE FROM cookies WHERE {_KEPT_SESSION_COOKIE}")
                for key, (number,) in list(_select(connection, ["rowid"])):
                    if site_of(key[0]) in rows and key not in leave:
                        connection.execute("DELETE FROM cookies WHERE rowid = ?", (number,))
                for row in (row for of_site in rows.values() for row in of_site if row.key not in leave):
                    _insert(connection, row)
    except (apsw.Error, OSError):  # no file yet, or another schema
        return not rows
    return True


def summarise(path: Path) -> Summary:
    """Raises OSError or apsw.Error if the file is there and cannot be read."""
    if not path.exists():
        return Summary()
    with databases.reading(path) as connection:
        present = databases.columns(connection, "cookies")
        if not present:
            return Summary()
        count = connection.execute("SELECT count(*) FROM cookies").get
        schema, prefixes = None, frozenset[bytes]()
        if {"key", "value"} <= databases.columns(connection, "meta"):
            query = "SELECT max(CAST(value AS INTEGER)) FROM meta WHERE key = 'last_compatible_version'"
            schema = connection.execute(query).get
        if "encrypted_value" in present:
            query = "SELECT DISTINCT substr(CAST(encrypted_value AS BLOB), 1, 3) FROM cookies LIMIT 16"
            prefixes = frozenset(row[0] for row in connection.execute(query) if row[0])
        return Summary(count, schema, prefixes)


def has_another_key(path: Path) -> bool:
    """Are its "v10" cookies encrypted with another key than Linux's fixed one, as they are on macOS?

    Only each one's last block is decrypted, to see whether its padding is sound.
    """
    query = """SELECT substr(CAST(encrypted_value AS BLOB), 4) AS sealed FROM cookies
        WHERE substr(CAST(encrypted_value AS BLOB), 1, 3) = CAST('v10' AS BLOB)
        AND length(sealed) > 0 AND length(sealed) % 16 = 0 LIMIT 16"""
    with databases.reading(path) as connection:
        values = [row[0] for row in connection.execute(query)]
    return sum(map(_opens_with_the_fixed_key, values)) < len(values) / 2


def _opens_with_the_fixed_key(sealed: bytes) -> bool:
    from Cryptodome.Cipher import AES

    chain = b" " * 16 + sealed
    key = hashlib.pbkdf2_hmac("sha1", b"peanuts", b"saltysalt", 1, 16)
    last = AES.new(key, AES.MODE_CBC, chain[-32:-16]).decrypt(chain[-16:])
    return 0 < last[-1] <= 16 and last.endswith(last[-1:] * last[-1])


def keep_session_cookies(folder: Path) -> None:
    """Have the next browser load those that the last one left. Best effort, and no browser may run."""
    with (
        contextlib.suppress(apsw.Error),
        contextlib.closing(
            apsw.Connection(str(cookies_path(folder)), apsw.SQLITE_OPEN_READWRITE)
        ) as connection,
    ):
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_TRIGGER, 0)
        connection.execute("UPDATE cookies SET is_persistent = 1 WHERE NOT has_expires")


def _has_kept_session_cookies(path: Path) -> bool:
    with databases.reading(path) as connection:
        return bool(connection.execute(f"SELECT count(*) FROM cookies WHERE {_KEPT_SESSION_COOKIE}").get)


def _insert(connection: apsw.Connection, row: Row) -> None:
    values = {**row.numbers, **row.texts, **row.blobs, "is_persistent": 1}
    places = ", ".join("CAST(? AS TEXT)" if name in row.texts else "?" for name in values)
    connection.execute(
        f"INSERT INTO cookies ({', '.join(map(_quoted, values))}) VALUES ({places})", tuple(values.values())
    )


def _lasting(connection: apsw.Connection) -> dict[CookieKey, Stored]:
    present = databases.columns(connection, "cookies")
    if not present:
        return {}
    selected = [
        f"CAST(max({_column(present, 'last_update_utc', '0')}, creation_utc) AS INTEGER)",
        f"CAST({_column(present, 'expires_utc', '0')} AS INTEGER)",
        _column(present, "has_expires", "1"),
    ]
    found: dict[CookieKey, Stored] = {}
    for key, (updated, expires, lasting) in _select(connection, selected):
        if lasting:
            stored = Stored(updated / 1e6 - _WINDOWS_EPOCH_S, expires / 1e6 - _WINDOWS_EPOCH_S)
            found[key] = max(stored, found.get(key, stored))
    return found


def _select(connection: apsw.Connection, selected: list[str]) -> Iterator[tuple[CookieKey, Any]]:
    """Each row's key, and the selected values. A site may put any bytes in what SQLite takes for text."""
    present = databases.columns(connection, "cookies")
    texts = ("host_key", "name", "path", _column(present, "top_frame_site_key", "''"))
    of_key = [*(f"CAST({text} AS BLOB)" for text in texts), _column(present, "has_cross_site_ancestor", "1")]
    for row in connection.execute(f"SELECT {', '.join(of_key + selected)} FROM cookies"):
        domain, name, path, top = (text.decode(errors="backslashreplace") for text in row[:4])
        yield (domain, name, path, partition(top, cross_site=bool(row[4]))), row[5:]


def _column(present: set[str], name: str, otherwise: str) -> str:
    """Schemas have gained columns."""
    return name if name in present else otherwise


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
