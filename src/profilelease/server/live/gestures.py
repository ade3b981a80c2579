"""All that a page may ask of a live browser. CDP itself never reaches the page: it could read the cookies."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.json import Decoder

from profilelease.protocol.errors import InvalidInput

MAX_MESSAGE_BYTES = 256 * 1024
MAX_TYPED_CHARS = 500

_NAMED_KEYS = {"\b": ("Backspace", "", 8), "\n": ("Enter", "\r", 13)}
_Short = Annotated[str, Meta(max_length=64)]
_Pixels = Annotated[float, Meta(ge=-100_000, le=100_000)]
_Small = Annotated[int, Meta(ge=0, le=255)]


class _Gesture(Struct, frozen=True, tag=str.lower, tag_field="do", rename="camel"):
    pass


class Mouse(_Gesture, frozen=True):
    """The fields are those of CDP's Input.dispatchMouseEvent, and the `number` of a click that it ends."""

    type: Literal["mousePressed", "mouseReleased", "mouseMoved", "mouseWheel"]
    x: _Pixels
    y: _Pixels
    modifiers: _Small = 0
    button: Literal["none", "left", "middle", "right"] = "none"
    buttons: _Small = 0
    click_count: _Small = 0
    delta_x: _Pixels = 0
    delta_y: _Pixels = 0
    number: int = 0


class Key(_Gesture, frozen=True):
    """The fields are those of CDP's Input.dispatchKeyEvent."""

    type: Literal["keyDown", "keyUp"]
    key: _Short
    code: _Short = ""
    text: Annotated[str, Meta(max_length=2)] = ""
    windows_virtual_key_code: _Small = 0
    modifiers: _Small = 0


class Insert(_Gesture, frozen=True):
    text: str


class Type(_Gesture, frozen=True):
    """What a keyboard that composes words has changed at the end of its text."""

    erase: Annotated[int, Meta(ge=0, le=MAX_TYPED_CHARS)]
    text: Annotated[str, Meta(max_length=MAX_TYPED_CHARS)]

    def as_keys(self) -> Iterator[Key]:
        """One at a time, as a page with a box for each digit of a code expects."""
        for character in "\b" * self.erase + self.text:
            virtual = ord(character.upper()) if re.fullmatch("[ 0-9A-Za-z]", character) else 0
            key, text, virtual = _NAMED_KEYS.get(character, (character, character, virtual))
            yield Key("keyDown", key, text=text, windows_virtual_key_code=virtual)
            yield Key("keyUp", key, windows_virtual_key_code=virtual)


class Go(_Gesture, frozen=True):
    address: Annotated[str, Meta(max_length=8192)]


class Step(_Gesture, frozen=True):
    """Back, reload or forward."""

    by: Literal[-1, 0, 1]


class Show(_Gesture, frozen=True):
    tab: _Short


class Answer(_Gesture, frozen=True):
    """To an alert, a confirmation, a prompt or a picker."""

    dialog: int
    accept: bool
    text: str = ""


class Resize(_Gesture, frozen=True):
    width: Annotated[int, Meta(ge=200, le=2000)]
    height: Annotated[int, Meta(ge=200, le=2000)]


class Seen(_Gesture, frozen=True):
    """A frame has been drawn."""


class Close(_Gesture, frozen=True):
    """A second one says not to wait for the site's answers."""


class Unknown(_Gesture, frozen=True):
    """It stands for a message that could not be read."""


Gesture = Mouse | Key | Insert | Type | Go | Step | Show | Answer | Resize | Seen | Close | Unknown
decode = Decoder[Gesture](Gesture).decode


def web_url(address: str) -> str:
    """What was typed, as a URL of the web. `file:` and `chrome:` would show the server's own files."""
    address = address.strip()
    if re.match(r"https?://", address, re.IGNORECASE):
        return address
    if re.match(r"[\w.-]+(:\d+)?([/?#]|$)", address):
        return f"https://{address}"
    raise InvalidInput("Only web pages open here. Give an address that starts with https:// or http://.")
