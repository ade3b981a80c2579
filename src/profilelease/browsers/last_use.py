"""What a directory tells of the browser that last used it. All of it may be missing."""

import contextlib
import re
import struct
from pathlib import Path

import apsw

from profilelease.browsers import cookie_db, databases
from profilelease.browsers.layout import cookies_path, last_used_folder, lookup, read_settings, read_start
from profilelease.core.writes.requests import redact
from profilelease.host.files import write_atomically

_MAX_SESSION_BYTES = 16 << 20
_NAVIGATION = struct.Struct("<HB12xI")  # a session file's command: size, kind, tab and index, URL's length
_UPDATE_TAB_NAVIGATION = 6
_HEADLESS_SCREEN = (800, 600)
_UNREADABLE = (OSError, apsw.Error, ValueError)


def browser_version(directory: Path) -> str | None:
    """The headless shell records none by itself."""
    text = read_start(directory / "Last Version", 64) or read_start(directory / "compatibility.ini", 4096)
    match = re.search(rb"^(?:LastVersion=|\xef\xbb\xbf)?(\d{1,4}(?:\.\d{1,6}){1,3})", text, re.MULTILINE)
    return match[1].decode() if match else None


def record_version(directory: Path, version: str) -> None:
    """As a full Chromium does, so that an older browser can be refused. It would wipe a newer one's IndexedDB."""
    if browser_version(directory) != version:
        with contextlib.suppress(OSError):  # the browser will say more clearly what is wrong
            write_atomically(directory / "Last Version", version.encode())


def had_window(directory: Path) -> bool:
    """A full Chromium notes the size of its screen, and a headless one makes that up."""
    place = lookup(read_settings(last_used_folder(directory) / "Preferences"), "browser", "window_placement")
    screen = lookup(place, "work_area_right"), lookup(place, "work_area_bottom")
    return None not in screen and screen != _HEADLESS_SCREEN


def cookie_count(directory: Path, family: str) -> int | None:
    with contextlib.suppress(*_UNREADABLE):
        if family == "chromium":
            return cookie_db.summarise(cookies_path(last_used_folder(directory))).cookie_count
        with databases.reading(directory / "cookies.sqlite") as connection:
            return int(connection.execute("SELECT count(*) FROM moz_cookies").get)
    return None


def last_url(directory: Path, family: str, *, deep: bool) -> str | None:
    """Without its secrets or its query. The history can be large, so only `deep` reads it."""
    with contextlib.suppress(*_UNREADABLE):
        if family == "chromium":
            folder = last_used_folder(directory)
            url = _from_sessions(folder)
            history, query = folder / "History", "SELECT url FROM urls ORDER BY last_visit_time DESC LIMIT 1"
        else:
            url, history = None, directory / "places.sqlite"
            query = "SELECT url FROM moz_places WHERE last_visit_date ORDER BY last_visit_date DESC LIMIT 1"
        if url is None and deep:
            with databases.reading(history) as connection:
                url = connection.execute(query).get
        if isinstance(url, str) and url.startswith(("http://", "https://")):
            return redact("".join(filter(str.isprintable, url))).partition("?")[0]
    return None


def _from_sessions(folder: Path) -> str | None:
    """Session files are written seconds sooner than the history is."""
    newest = max((folder / "Sessions").glob("Session_*"), default=None)
    data = read_start(newest, _MAX_SESSION_BYTES) if newest else b""
    url, position = None, 8
    while data.startswith(b"SNSS") and position + _NAVIGATION.size <= len(data):
        size_bytes, kind, url_bytes = _NAVIGATION.unpack_from(data, position)
        start, position = position + _NAVIGATION.size, position + 2 + size_bytes
        is_whole = start + url_bytes <= position <= len(data)
        if kind == _UPDATE_TAB_NAVIGATION and is_whole and data.startswith(b"http", start):
            url = data[start : start + url_bytes].decode(errors="replace")
    return url
