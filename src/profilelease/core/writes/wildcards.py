"""A rule's wildcards, `*` and `{id}`. A match takes time in proportion to the text's length, whatever the pattern."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

from profilelease.core.writes.secrets import MASKED_KEY

ANY_ID = "{id}"
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
# A random key is a whole segment of a path. It differs from a name such as addToCartV2 by having two places that
# names seldom have one of: a letter after a digit, or a capital that begins no word.
KEY = (
    r"(?<=/)(?![0-9a-fA-F]{32})"  # a digest may name a function of the site
    r"(?=(?>[\w-]{0,126}?(?:\d[A-Za-z]|[a-z][A-Z][A-Z\d])){2})[\w-]{10,128}+(?![\w-])"
)

_WILDCARD = re.compile(r"(\*|{id})")
_KEYS = [re.compile(f"(?=({kind}))") for kind in (UUID, KEY, MASKED_KEY)]
_DIGITS = re.compile(r"\d+")


def fits(pattern: str, text: str) -> bool:
    return bool(_outline(pattern).fullmatch(text)) and (
        ANY_ID not in pattern or _fits_with_ids(pattern, text)
    )


class Texts:
    """One search of them all rules out most patterns, so a thousand cost little more than a few."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts = set(texts)
        self.joined = "".join(self._texts)

    def any_fits(self, pattern: str) -> bool:
        return longest_piece(pattern) in self.joined and any(fits(pattern, text) for text in self._texts)


@functools.lru_cache(maxsize=2048)
def longest_piece(pattern: str) -> str:
    """Whatever the pattern fits has it."""
    return str(max(_WILDCARD.split(pattern)[::2], key=len))


@functools.lru_cache(maxsize=2048)
def _outline(pattern: str) -> re.Pattern[str]:
    """Takes each id for a star. A piece between two stars takes its first place and keeps it."""
    first, *rest = map(re.escape, _WILDCARD.split(pattern)[::2])
    middle = "".join(f"(?>.*?{piece})" for piece in rest[:-1])
    return re.compile(f"{first}{middle}.*{rest[-1]}" if rest else first, re.DOTALL)


def _fits_with_ids(pattern: str, text: str) -> bool:
    """A regular expression would try one by one the ways to share digits out. This follows them all at once.

    A set of places in the text is a number, with one bit for each.
    """

    def places(spans: Iterable[tuple[int, int]]) -> int:
        bits = bytearray(b"0" * (len(text) + 1))
        for start, end in spans:
            bits[start:end] = b"1" * (end - start)
        return int(bits[::-1], 2)

    @functools.cache
    def starts_of(piece: str) -> int:
        return places(
            (each.start(), each.start() + 1) for each in re.finditer(f"(?={re.escape(piece)})", text)
        )

    spans_by_length = defaultdict(list)
    for key in (each for kind in _KEYS for each in kind.finditer(text)):
        spans_by_length[len(key[1])].append((key.start(), key.start() + 1))
    keys = {length: places(spans) for length, spans in spans_by_length.items()}
    digits = places(run.span() for run in _DIGITS.finditer(text))

    reached = 1  # where the pattern so far can end
    for part in filter(None, _WILDCARD.split(pattern)):
        if part == "*":
            reached |= -reached  # every place from the first on
        elif part == ANY_ID:
            begun, first = reached, reached & digits
            reached = (((first + digits) ^ digits | first) & digits) << 1  # the carry runs along a number
            for length, starts in keys.items():
                reached |= (begun & starts) << length
        else:
            reached = (reached & starts_of(part)) << len(part)
    return bool(reached >> len(text) & 1)
