"""The guard's copies of what pages store, which travel in the cookie jar."""

import contextlib
import json
import os
import re
import zlib
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from profilelease.core.writes.secrets import is_random
from profilelease.host.files import write_atomically

MAX_BYTES = 256 * 1024  # it is saved, and uploaded, with every cookie jar
MAX_ITEM_BYTES = 64 * 1024  # so that a page's cache does not crowd out its token
MAX_ORIGINS = 32
JUST_BEFORE_S = 5.0  # between a page's note that it signs in and its leaving, it may look its provider up

_TOKEN = re.compile(r"(?i:token|jwt|credential)|eyJ")
_IN_PROGRESS = re.compile(r"in.?progress|interaction.?status|(sign|logg)ing.?in", re.IGNORECASE)
_OF_A_FLOW = re.compile(r"flow|lock|nonce|pending|redirect|sign.?in|start|stat(e|us)|verifier", re.IGNORECASE)
_OF_A_LOGIN = re.compile(r"account|session|sid|user", re.IGNORECASE)

# An earlier document on this origin has had its turn, and may have cleared the storage on purpose. An error page
# is in the origin's history too, but it is no referrer, and its unloading is not timed.
_PUT_BACK = """if (self === top && origin === %s && !sessionStorage.length && !(navigation.activation?.from
    && (document.referrer.startsWith(origin + "/") || performance.timing.unloadEventEnd)))
    for (const [key, value] of %s) sessionStorage.setItem(key, value)"""

MAX_LOCAL_BYTES = 256 * 1024  # it is saved, and uploaded, with every cookie jar
MAX_READ_BYTES = 4 << 20  # of one origin's IndexedDB, before it is compressed
MAX_TRIES = 3

_REPEAT_CHANGES = """if (origin !== %s) throw new Error();
for (const [key, value] of %s)
    if (key === null) localStorage.clear();
    else if (value === null) localStorage.removeItem(key);
    else localStorage.setItem(key, value)"""

Item = tuple[str, str | None]  # an origin and a key; without a key, the clearing of that origin


@dataclass
class Tab:
    """A page that leaves for its sign-in provider first notes that it has, and signs in no more while the note is
    there. Only this tab can come back and remove it, so no other may be given it."""

    origin: str = ""
    leaving: bool = False  # its page has asked to go elsewhere
    added_s: dict[tuple[str, str], float] = field(default_factory=dict)  # by origin and key, the oldest first
    notes: set[tuple[str, str]] = field(default_factory=set)

    @property
    def left_behind(self) -> set[tuple[str, str]]:
        return {note for note in self.notes if self.leaving or note[0] != self.origin}

    def added(self, origin: str, key: str, now_s: float) -> None:
        self._forget_before(now_s - JUST_BEFORE_S)
        self.added_s.setdefault((origin, key), now_s)
        if self.leaving:
            self.notes.add((origin, key))

    def leave(self, now_s: float) -> None:
        self._forget_before(now_s - JUST_BEFORE_S)
        self.leaving = True
        self.notes.update(self.added_s)

    def arrive(self, origin: str) -> None:
        self.origin, self.leaving = origin, False
        self.notes = self.left_behind

    def _forget_before(self, moment_s: float) -> None:
        while self.added_s and self.added_s[oldest := next(iter(self.added_s))] < moment_s:
            del self.added_s[oldest]


class SessionStorage:
    """Chromium forgets it with its tab. All tabs of an origin share one copy."""

    def __init__(self, saved: str = "") -> None:
        self.tabs: dict[str, Tab] = {}
        self._withheld: AbstractSet[tuple[str, str]] = frozenset()  # from the text
        self._origins: dict[str, dict[str, str]] = {}  # the latest to be written last
        self._size_bytes = 0
        self._text: str | None = None
        for origin, items in json.loads(saved or "{}").items():
            for key, value in items.items():
                self.set(origin, key, value)

    def text(self) -> str:
        """ASCII, since a page's strings need not be valid Unicode. Empty if there is nothing to keep."""
        withheld = {note for tab in self.tabs.values() for note in self._notes_of(tab)}
        if self._text is None or withheld != self._withheld:
            origins = {
                origin: kept
                for origin, items in self._origins.items()
                if (kept := {key: value for key, value in items.items() if (origin, key) not in withheld})
            }
            self._text = json.dumps(origins, separators=(",", ":")) if origins else ""
            self._withheld = withheld
        return self._text

    def has(self, origin: str, key: str) -> bool:
        return key in self._origins.get(origin, ())

    def close_tab(self, session: str) -> None:
        for note in self._notes_of(self.tabs.pop(session, Tab())):
            self.remove(*note)

    def _notes_of(self, tab: Tab) -> list[tuple[str, str]]:
        """A page may also store a login and go on to another origin, and that stays."""
        return [
            (origin, key)
            for origin, key in tab.left_behind
            if self.has(origin, key) and not _is_login(key, self._origins[origin][key])
        ]

    def scripts(self) -> dict[str, str]:
        """For each origin, the script that gives a new tab its items."""
        return {
            origin: _PUT_BACK % (json.dumps(origin), json.dumps(list(items.items())))
            for origin, items in self._origins.items()
        }

    def set(self, origin: str, key: str, value: str) -> None:
        """Other origins make room, and for a token other items too. What still does not fit is left out."""
        self.remove(origin, key)
        size_bytes = _size_bytes(origin, key, value)
        if size_bytes > MAX_ITEM_BYTES or _says_in_progress(key, value):
            return
        others = [each for each in self._origins if each != origin]
        while others and (len(others) >= MAX_ORIGINS or self._size_bytes + size_bytes > MAX_BYTES):
            self.clear(others.pop(0))
        while self._size_bytes + size_bytes > MAX_BYTES and _TOKEN.search(f"{key} {value}"):
            self.remove(origin, max(self._origins[origin].items(), key=lambda item: len(item[1]))[0])
        if self._size_bytes + size_bytes <= MAX_BYTES:
            self._origins[origin] = items = self._origins.pop(origin, {})
            items[key] = value
            self._size_bytes, self._text = self._size_bytes + size_bytes, None

    def remove(self, origin: str, key: str) -> None:
        items = self._origins.get(origin, {})
        if key in items:
            self._size_bytes, self._text = self._size_bytes - _size_bytes(origin, key, items.pop(key)), None
            if not items:
                del self._origins[origin]

    def clear(self, origin: str) -> None:
        for key in list(self._origins.get(origin, ())):
            self.remove(origin, key)


def _says_in_progress(key: str, value: str) -> bool:
    """Such a note also outlives a sign-in in a popup, and may be in an earlier release's jar."""
    return bool(_IN_PROGRESS.search(f"{key} {value}" if len(value) < 40 else key))


def _is_login(key: str, value: str) -> bool:
    may_be = _OF_A_LOGIN.search(key) or is_random(value)
    return bool(_TOKEN.search(f"{key} {value}") or (may_be and not _OF_A_FLOW.search(key)))


def _size_bytes(origin: str, key: str, value: str) -> int:
    """At least what the item adds to the text."""
    return len(json.dumps([origin, key, value]))


class LocalChanges:
    """What pages have changed in localStorage since a roaming profile's last snapshot."""

    def __init__(self, saved: str = "", *, whole: bool = True) -> None:
        self.text = saved  # for the jar, as of the last `publish`
        self.whole = whole  # False once a change has not fitted
        self._values: dict[Item, str | None] = {}  # in the order in which to repeat them; None: removed
        self._sizes_bytes: dict[Item, int] = {}
        self._size_bytes = 0
        for origin, key, value in json.loads(saved or "[]"):
            self._put((origin, key), value)

    def change(self, origin: str, key: str | None, value: str | None) -> None:
        """A token goes out at once. The rest waits for a mark, since some pages write all the time."""
        if key is None:
            for item in [item for item in self._values if item[0] == origin]:
                self._drop(item)
        self._put((origin, key), value)
        if key is None or _TOKEN.search(f"{key} {value}"):
            self.publish()

    def publish(self) -> None:
        """ASCII, since a page's strings need not be valid Unicode."""
        rows = [(*item, value) for item, value in self._values.items()]
        self.text = json.dumps(rows, separators=(",", ":")) if rows else ""

    def scripts(self) -> dict[str, str]:
        """For each origin, the script that repeats its changes."""
        by_origin: dict[str, list[tuple[str | None, str | None]]] = {}
        for (origin, key), value in self._values.items():
            by_origin.setdefault(origin, []).append((key, value))
        return {
            origin: _REPEAT_CHANGES % (json.dumps(origin), json.dumps(rows))
            for origin, rows in by_origin.items()
        }

    def _put(self, item: Item, value: str | None) -> None:
        """The largest make room, so that a page's cache does not crowd out its token."""
        self._drop(item)
        self._values[item], self._sizes_bytes[item] = value, len(json.dumps([*item, value]))
        self._size_bytes += self._sizes_bytes[item]
        while self._size_bytes > MAX_LOCAL_BYTES:
            self._drop(max(self._sizes_bytes, key=self._sizes_bytes.__getitem__))
            self.whole = False

    def _drop(self, item: Item) -> None:
        self._values.pop(item, None)
        self._size_bytes -= self._sizes_bytes.pop(item, 0)


Listing = dict[str, tuple[int, int]]  # by path: the size, and the time of the last change


class IndexedDbCopies:
    """CDP cannot read a record as it is, so an origin's files are copied, as a kill would leave them."""

    def __init__(self, folder: Path, saved: dict[str, dict[str, bytes]]) -> None:
        self.files = saved  # for the jar. It is replaced, and never changed
        self.whole = True  # False once a token has not fitted
        self.marked = False  # the worker has set a mark since the last copy
        self._folder = folder / "IndexedDB"
        self._scanned: dict[str, Listing] = {origin: {} for origin in saved}  # the latest to be opened last
        self._copied: dict[str, Listing] = {}
        self._with_new_token: set[str] = set()

    def watch(self, origin: str) -> None:
        url = urlsplit(origin)
        if url.scheme in ("http", "https"):
            name = f"{url.scheme}_{url.netloc.removesuffix(f':{url.port}')}_{url.port or 0}"  # as on disk
            self._scanned[name] = self._scanned.pop(name, {})

    def copy(self) -> None:
        """A token goes out at once. The rest waits for a mark, since some pages write all the time."""
        marked, self.marked = self.marked, False
        for origin in list(self._scanned)[-MAX_ORIGINS:]:
            for _ in range(MAX_TRIES):
                with contextlib.suppress(OSError):  # the browser has replaced a file meanwhile
                    if self._copy(origin, marked):
                        break

    def put_back(self) -> None:
        """Before the browser starts. The origin's other files belong to an older state."""
        for origin, files in self.files.items():
            for path in self._list(origin).keys() - files.keys():
                (self._folder / path).unlink()
            for path, packed in files.items():
                (self._folder / path).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self._folder / path, zlib.decompress(packed))

    def _copy(self, origin: str, marked: bool) -> bool:
        """False if the files changed while they were read."""
        listing, before = self._list(origin), self._scanned.get(origin, {})  # `watch` runs on another thread
        if any(self._has_new_token(path, now, before) for path, now in listing.items()):
            self._with_new_token.add(origin)
        self._scanned[origin], has_token = listing, origin in self._with_new_token
        if listing == self._copied.get(origin, {}) or not (marked or has_token):
            return True
        if fits := sum(size for size, _ in listing.values()) <= MAX_READ_BYTES:
            packed = {path: zlib.compress((self._folder / path).read_bytes(), 1) for path in listing}
            if self._list(origin) != listing:
                return False
            files = self.files | {origin: packed}
            if fits := sum(len(data) for each in files.values() for data in each.values()) <= MAX_LOCAL_BYTES:
                self.files = files
        self.whole &= fits or not has_token
        self._copied[origin] = listing
        self._with_new_token.discard(origin)
        return True

    def _has_new_token(self, path: str, now: tuple[int, int], before: Listing) -> bool:
        if before.get(path) == now or not path.endswith((".log", "-wal")):  # new records are written there
            return False
        with open(self._folder / path, "rb") as file:
            file.seek(before[path][0] if path in before and path.endswith(".log") else 0)  # which only grows
            return bool(_TOKEN.search(file.read(MAX_READ_BYTES).replace(b"\0", b"").decode("latin-1")))

    def _list(self, origin: str) -> Listing:
        found = {
            os.path.relpath(path := Path(parent, name), self._folder): path.stat()
            for ending in (".indexeddb.leveldb", ".indexeddb.blob", "")
            for parent, _, names in os.walk(self._folder / f"{origin}{ending}")
            for name in names
            if not name.startswith(("LOCK", "LOG")) and not name.endswith("-shm")
        }
        return {path: (stat.st_size, stat.st_mtime_ns) for path, stat in found.items()}


class StorageChanges(NamedTuple):
    """Only a roaming profile has them."""

    local: LocalChanges
    indexed_db: IndexedDbCopies
