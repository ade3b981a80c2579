"""What a person has typed for a task, so that an address which repeats it can be told. It stays in memory."""

import re
from collections import deque
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any
from urllib.parse import unquote, unquote_plus

MASK = "{typed}"  # browsers escape braces in a path, so no page can send it
MAX_ENTRIES = 200
MAX_ENTRY_CHARS = 2000
# What is shorter is most likely a word or a number of the site's own.
MIN_VALUE_CHARS, MIN_SEGMENT_CHARS = 3, 4

_ORIGIN = re.compile(r"(?:[^/?#]*//[^/?#]*)?")
_PART = re.compile(r"(?<==)(?P<value>[^&#]+)|[^/?&#=]+")


class Typed:
    """An entry is a reply, or what was typed with no click, Enter or Tab between."""

    def __init__(self) -> None:
        self._entries = deque([""], maxlen=MAX_ENTRIES)

    def note_reply(self, text: str) -> None:
        self._entries.extend((text, ""))

    def note_input(self, method: str, params: Mapping[str, Any]) -> None:
        key = params.get("key") if params.get("type") != "keyUp" else None
        if key in ("Enter", "Tab") or params.get("type") == "mousePressed":
            if self._entries[-1]:
                self._entries.append("")
        elif key == "Backspace":
            self._entries[-1] = self._entries[-1][:-1]
        elif method in ("Input.insertText", "Input.dispatchKeyEvent"):
            self._entries[-1] = (self._entries[-1] + params.get("text", ""))[:MAX_ENTRY_CHARS]

    def hidden_in(self, url: str) -> str:
        """A value of its query is left out, and any other part is masked."""
        everything = "".join(self._entries)  # some forms have a box for each digit
        if not everything or url.startswith("about:"):
            return url

        def hide(part: re.Match[str]) -> str:
            texts = {unquote(part[0]), unquote_plus(part[0])}
            is_typed = any(
                self._has_entry(text) or (_tells(text, is_value=bool(part["value"])) and text in everything)
                for text in texts
            )
            return part[0] if not is_typed else "" if part["value"] else MASK

        rest = _ORIGIN.sub("", url, count=1)
        return url.removesuffix(rest) + _PART.sub(hide, rest)

    def _has_entry(self, text: str) -> bool:
        """As a word of its own."""
        return any(
            re.search(rf"(?<![^\W_]){re.escape(entry)}(?![^\W_])", text)
            for entry in self._entries
            if len(entry) >= MIN_SEGMENT_CHARS and entry in text
        )


def may_be_alike(one: str, other: str) -> bool:
    """Could they have been one address before either was masked?"""
    pairs = zip_longest(one.split("/"), other.split("/"))
    return all(pair[0] == pair[1] or MASK in pair for pair in pairs)


def _tells(piece: str, *, is_value: bool) -> bool:
    """Would it be no chance that it was typed? A path's words turn up in any text, such as an e-mail address."""
    if is_value:
        return len(piece) >= MIN_VALUE_CHARS
    return len(piece) >= MIN_SEGMENT_CHARS and any(map(str.isdigit, piece))
