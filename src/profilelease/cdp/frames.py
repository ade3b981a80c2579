"""CDP's messages: writing them, reading their ends, and splitting a pipe's stream at its NULs."""

import json
import math
import re
from typing import Any

Fields = dict[str, Any]

MAX_MESSAGE_BYTES = 256 << 20
MAX_CALL_BYTES = (100 << 20) - 1024  # at 100 MiB, Chromium stops reading its pipe for good
MAX_DEPTH = 298  # of a call's parameters
MAX_PAUSED_BYTES = 2 << 20  # enough for any body whose operation is read, at its most escaped
_KEPT_END_BYTES = 1 << 20  # an answer's headers follow the body

REFUSED, NO_SESSION, MALFORMED = -32000, -32001, -32600  # Chromium's codes
REPLY = re.compile(rb'\{"id": ?(-?\d+)')
PAUSED = b'{"method":"Fetch.requestPaused"'
# Inside a string every quote is escaped, so a page can forge neither.
_BODY_BEGINS = re.compile(rb'\},"(postData|hasPostData)":')
_AFTER_BODY = b',"initialPriority":'
_SESSION = re.compile(rb',"sessionId":"([^"]{1,64})"\}\Z')  # Chromium writes it last
_ANY_ID = re.compile(rb'"id"\s*:\s*(-?\d{1,18})\s*[,}]')
_ANY_SESSION = re.compile(rb'"sessionId"\s*:\s*"(\w{1,64})"')
_END_BYTES = 256


def call(number: int, method: str, params: object = None, session: str | None = None) -> bytes:
    return _encode(number, session, method=method, params=params or {})


def reply(number: object, session: object, result: object) -> bytes:
    return _encode(number, session, result=result)


def refusal(number: object, session: object, why: str, code: int = REFUSED) -> bytes:
    return _encode(number, session, error={"code": code, "message": why})


def refusal_unread(message: bytes, why: str) -> bytes:
    """For a call that cannot be parsed, or is too large to. Clients write its id and its session at either end."""
    ends = message[:_END_BYTES] + b"\0" + message[-_END_BYTES:]
    number, session = _ANY_ID.search(ends), _ANY_SESSION.search(ends)
    why = f"InvalidInput: That CDP message was not sent to the browser: {why}."
    return refusal(number and int(number[1]), session and session[1].decode(), why, MALFORMED)


def check_size(message: bytes) -> None:
    if len(message) > MAX_CALL_BYTES:
        raise ValueError(f"it has {len(message):,} bytes, and must be under 100 MiB. Send the data in parts")


def check_params(params: bytes) -> None:
    """Chromium refuses these too, but in a reply with no id, which could not be given to its client."""
    level = [_strict.decode(params.decode())]
    if not isinstance(level[0], dict | None):
        raise ValueError("`params` must be an object")
    for _ in range(MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level if each)
        if not (level := [each for values in inner for each in values if isinstance(each, dict | list)]):
            return
    raise ValueError(f"`params` is nested more than {MAX_DEPTH} deep")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("a number is out of range")
    return number


_strict = json.JSONDecoder(parse_float=_finite, parse_int=_finite, parse_constant=_finite)


def _encode(number: object, session: object, **body: object) -> bytes:
    """With spaces, which Chromium never writes, so that no filter of its messages takes one of ours."""
    return json.dumps({"id": number, **body, **({"sessionId": session} if session else {})}).encode()


def decode(message: bytes) -> Any:
    # Not msgspec: a page can put a lone surrogate in its title, which only `json` accepts.
    return json.loads(message)


def find_session(message: bytes) -> re.Match[bytes] | None:
    return _SESSION.search(message, max(len(message) - 82, 0))


class Framer:
    def __init__(self, limit_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self._limit_bytes = limit_bytes
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Raises ValueError at a message that is over the limit."""
        *whole, rest = data.split(b"\0")
        if whole and self._partial:
            whole[0], self._partial = self._completed(whole[0]), bytearray()
        self._partial += rest
        self._shorten()
        if max(map(len, whole), default=0) > self._limit_bytes or len(self._partial) > self._limit_bytes:
            raise ValueError(f"a message is over {self._limit_bytes} bytes")
        return whole

    def _completed(self, end: bytes) -> bytes:
        return b"".join((self._partial, end))

    def _shorten(self) -> None:
        pass


class BrowserFramer(Framer):
    """A paused request's event carries its whole body, and nothing turns that off. A large one is left out."""

    def __init__(self) -> None:
        super().__init__()
        self._paused_bytes = MAX_PAUSED_BYTES
        self._before_body: bytes | None = None

    def keep_bodies(self) -> None:
        """A client pauses requests too, and only an event's last bytes say whose it is."""
        self._paused_bytes = MAX_MESSAGE_BYTES - 2 * _KEPT_END_BYTES

    def _shorten(self) -> None:
        partial = self._partial
        too_long = self._before_body is None and len(partial) > self._paused_bytes
        if too_long and partial.startswith(PAUSED) and (body := _BODY_BEGINS.search(partial)):
            self._before_body = bytes(partial[: body.start() + 1])
        if self._before_body is not None:
            del partial[:-_KEPT_END_BYTES]

    def _completed(self, end: bytes) -> bytes:
        message, before_body, self._before_body = super()._completed(end), self._before_body, None
        if before_body is None:
            return message
        return b"".join((before_body, b',"hasPostData":true', message[message.rindex(_AFTER_BODY) :]))
