"""The guard's copy of sessionStorage, which Chromium forgets with its tab. All tabs of an origin share one."""

import json
import re
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field

from profilelease.core.writes.secrets import is_random

MAX_BYTES = 256 * 1024  # it is saved, and uploaded, with every cookie jar
MAX_ITEM_BYTES = 64 * 1024  # so that a page's cache does not crowd out its token
MAX_ORIGINS = 32
JUST_BEFORE_S = 5.0  # between a page's note that it signs in and its leaving, it may look its provider up

TOKEN = re.compile(r"(?i:token|jwt|credential)|eyJ")
_IN_PROGRESS = re.compile(r"in.?progress|interaction.?status|(sign|logg)ing.?in", re.IGNORECASE)
_OF_A_FLOW = re.compile(r"flow|lock|nonce|pending|redirect|sign.?in|start|stat(e|us)|verifier", re.IGNORECASE)
_OF_A_LOGIN = re.compile(r"account|session|sid|user", re.IGNORECASE)

# An earlier document on this origin has had its turn, and may have cleared the storage on purpose. An error page
# is in the origin's history too, but it is no referrer, and its unloading is not timed.
_PUT_BACK = """if (self === top && origin === %s && !sessionStorage.length && !(navigation.activation?.from
    && (document.referrer.startsWith(origin + "/") || performance.timing.unloadEventEnd)))
    for (const [key, value] of %s) sessionStorage.setItem(key, value)"""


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
            self._text, self._withheld = (
                json.dumps(origins, separators=(",", ":")) if origins else "",
                withheld,
            )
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
        while self._size_bytes + size_bytes > MAX_BYTES and TOKEN.search(f"{key} {value}"):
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
    return bool(TOKEN.search(f"{key} {value}") or (may_be and not _OF_A_FLOW.search(key)))


def _size_bytes(origin: str, key: str, value: str) -> int:
    """At least what the item adds to the text."""
    return len(json.dumps([origin, key, value]))
