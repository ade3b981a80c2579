"""What users may call things, and how their text is made safe to show."""

import unicodedata

from profilelease.protocol.errors import InvalidInput

MAX_NAME_CHARS = 200
MAX_TEXT_CHARS = 2000

_UNPRINTABLE = {"Cc", "Cs", "Zl", "Zp"}
_REORDERS_TEXT = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def _is_control(char: str) -> bool:
    return unicodedata.category(char) in _UNPRINTABLE or char in _REORDERS_TEXT


def printable(text: str, keep: str = "") -> str:
    """`text` with its control characters, except those in `keep`, written as escapes."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if c not in keep and _is_control(c) else c for c in text)


def check_name(kind: str, text: object) -> str:
    """Return `text` in its composed form if it can name a profile, task, tag, account or step."""
    if not isinstance(text, str):
        raise InvalidInput(f"The {kind} must be text, not {type(text).__name__}. Pass a string.")
    if not text.strip():
        raise InvalidInput(f"The {kind} is empty. Give it at least one visible character.")
    if len(text) <= MAX_NAME_CHARS:
        # Two spellings of one accent must not make two tasks. A few letters become two or three.
        text = unicodedata.normalize("NFC", text)
    if len(text) > MAX_NAME_CHARS:
        counted = "" if text.isascii() else ", where an accent may count as one"
        raise InvalidInput(f"The {kind} has {len(text)} characters{counted}. Shorten it to {MAX_NAME_CHARS}.")
    if printable(text) != text:
        raise InvalidInput(f"The {kind} '{printable(text)}' has a control character. Remove it.")
    return text


def clip(text: str) -> str:
    """Free text (a note, a reason) as it is stored: bounded, and harmless in a terminal."""
    return printable(text[:MAX_TEXT_CHARS])
