"""What pages have changed in localStorage since a roaming profile's last snapshot. It travels in the cookie jar."""

import json

from profilelease.guard.browser.session_storage import TOKEN

MAX_BYTES = 256 * 1024  # it is saved, and uploaded, with every cookie jar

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
