"""What pages have stored since a roaming profile's last snapshot. It travels in the cookie jar."""

import contextlib
import json
import os
import zlib
from pathlib import Path
from urllib.parse import urlsplit

from profilelease.guard.browser.session_storage import MAX_ORIGINS, TOKEN
from profilelease.host.files import write_atomically

MAX_BYTES = 256 * 1024  # it is saved, and uploaded, with every cookie jar
MAX_READ_BYTES = 4 << 20  # of one origin's IndexedDB, before it is compressed
MAX_TRIES = 3

_PUT_BACK = """if (origin !== %s) throw new Error();
for (const [key, value] of %s)
    if (key === null) localStorage.clear();
    else if (value === null) localStorage.removeItem(key);
    else localStorage.setItem(key, value)"""

Item = tuple[str, str | None]  # an origin and a key; without a key, the clearing of that origin


class LocalChanges:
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
        if key is None or TOKEN.search(f"{key} {value}"):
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
            origin: _PUT_BACK % (json.dumps(origin), json.dumps(rows)) for origin, rows in by_origin.items()
        }

    def _put(self, item: Item, value: str | None) -> None:
        """The largest make room, so that a page's cache does not crowd out its token."""
        self._drop(item)
        self._values[item], self._sizes_bytes[item] = value, len(json.dumps([*item, value]))
        self._size_bytes += self._sizes_bytes[item]
        while self._size_bytes > MAX_BYTES:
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
        listing = self._list(origin)
        if any(self._has_new_token(path, now, self._scanned[origin]) for path, now in listing.items()):
            self._with_new_token.add(origin)
        self._scanned[origin], has_token = listing, origin in self._with_new_token
        if listing == self._copied.get(origin, {}) or not (marked or has_token):
            return True
        if fits := sum(size for size, _ in listing.values()) <= MAX_READ_BYTES:
            packed = {path: zlib.compress((self._folder / path).read_bytes(), 1) for path in listing}
            if self._list(origin) != listing:
                return False
            files = self.files | {origin: packed}
            if fits := sum(len(data) for each in files.values() for data in each.values()) <= MAX_BYTES:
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
            return bool(TOKEN.search(file.read(MAX_READ_BYTES).replace(b"\0", b"").decode("latin-1")))

    def _list(self, origin: str) -> Listing:
        return {
            os.path.relpath(path := Path(parent, name), self._folder): (
                (s := path.stat()).st_size,
                s.st_mtime_ns,
            )
            for ending in (".indexeddb.leveldb", ".indexeddb.blob", "")
            for parent, _, names in os.walk(self._folder / f"{origin}{ending}")
            for name in names
            if not name.startswith(("LOCK", "LOG")) and not name.endswith("-shm")
        }
