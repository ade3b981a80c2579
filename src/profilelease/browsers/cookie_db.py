"""What Chromium's `Cookies` file says about its cookies. Values are never read."""

from pathlib import Path
from typing import NamedTuple

import apsw

from profilelease.browsers import databases
from profilelease.browsers.layout import cookies_path, last_used_folder
from profilelease.core.errors import BrowserUnavailable

_WINDOWS_EPOCH_S = 11_644_473_600  # Chromium counts microseconds from 1601

CookieKey = tuple[str, str, str, str]  # domain, name, path, the partition's top-level site or ""


class Summary(NamedTuple):
    cookie_count: int = 0
    needs_schema: int | None = None  # the oldest schema that a browser may know and still read the file
    prefixes: frozenset[bytes] = frozenset()  # b"v10" and so on, which tell the key store


def stored_cookies(directory: Path) -> tuple[float | None, dict[CookieKey, float]]:
    """When the file was last written, and when each persistent cookie in it was, in Unix seconds."""
    path = cookies_path(last_used_folder(directory))
    if not path.exists():
        return None, {}
    try:
        written_at = path.stat().st_mtime
        with databases.reading(path) as connection:
            return written_at, _updates(connection)
    except (apsw.Error, OSError, UnicodeDecodeError) as error:
        raise BrowserUnavailable(
            f"Cannot read {str(path)!r} ({type(error).__name__}). Run `profilelease doctor` on the directory."
        ) from None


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


def _updates(connection: apsw.Connection) -> dict[CookieKey, float]:
    present = databases.columns(connection, "cookies")
    if not present:
        return {}

    def column(*names: str, otherwise: str) -> str:  # schemas have gained and renamed columns
        return next((name for name in names if name in present), otherwise)

    site = column("top_frame_site_key", otherwise="''")
    updated = column("last_update_utc", otherwise="0")
    persistent = column("is_persistent", "persistent", otherwise="1")
    rows = connection.execute(
        f"SELECT host_key, name, path, {site}, max(max({updated}, creation_utc)) FROM cookies "
        f"WHERE {persistent} GROUP BY host_key, name, path, {site}"
    )
    return {(host, name, path, top): at / 1e6 - _WINDOWS_EPOCH_S for host, name, path, top, at in rows}
