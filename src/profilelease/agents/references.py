"""References to elements. Each connection numbers them from the start, so an old one could hit a new element.

From the second connection on they therefore carry its number, as in `e12@2`, and any other is refused.
"""

import contextlib
import re
from pathlib import Path
from typing import Any

from profilelease.protocol.errors import InvalidInput

MAX_FILE_BYTES = 20 << 20

_OF_PLAYWRIGHT, _OF_DEVTOOLS = r"(?:f\d+)?e\d+", r"\d+_\d+"
_SHOWN = re.compile(rf"\[ref={_OF_PLAYWRIGHT}(?=\])|(?<!\S)uid={_OF_DEVTOOLS}\b")  # and never in a URL
_GIVEN = re.compile(rf"((?:aria-ref=)?{_OF_PLAYWRIGHT}|{_OF_DEVTOOLS})(?:@(\d{{1,9}}))?")
_TAKES_ONE = re.compile(r"(?i)(target|ref|uid|^args)$")
_SNAPSHOT_FILE = re.compile(r"(?m)^- \[Snapshot\]\((.+)\)$")


class References:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._connection = 1

    def expire(self) -> None:
        self._connection += 1

    def for_tools(self, value: Any, name: str = "") -> Any:
        """A call's arguments, as the browser tools take them."""
        if isinstance(value, dict):
            return {key: self.for_tools(each, key) for key, each in value.items()}
        if isinstance(value, list):
            return [self.for_tools(each, name) for each in value]
        if not (isinstance(value, str) and _TAKES_ONE.search(name) and (given := _GIVEN.fullmatch(value))):
            return value
        if int(given[2] or 1) != self._connection:
            raise InvalidInput(  # without the number, which a model would only add to the old one
                f"Nothing was done: {value} is from before the browser was last connected. Take a new snapshot, "
                "and give its references exactly as it shows them."
            )
        return given[1]

    def for_agent(self, text: str) -> str:
        """A result's text. The snapshot that it links to is changed too."""
        if self._connection == 1:
            return text
        for link in _SNAPSHOT_FILE.findall(text)[-1:]:  # what a page says comes before it
            with contextlib.suppress(OSError, ValueError):  # then its references are refused
                path = Path(link).resolve()
                if path.is_relative_to(self._folder) and path.stat().st_size <= MAX_FILE_BYTES:
                    path.write_text(self._numbered(path.read_text("utf-8")), "utf-8")
        return self._numbered(text)

    def _numbered(self, text: str) -> str:
        return _SHOWN.sub(rf"\g<0>@{self._connection}", text)
