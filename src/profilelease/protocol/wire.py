"""Records and errors as JSON, one object a line. This is the one place that refuses unknown keys and wrong types.

A record is a `NamedTuple`, since importing `dataclasses` would slow every worker's start.
A field is text, a number, a switch, a `Literal`, `Any`, a record, or a `tuple[X, ...]`, or one of those or None.
In `Annotated[...]`, a string describes the field, and a function `(name, value)` checks it in place of its type.
"""

import functools
import json
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, Union, get_args, get_origin

from profilelease.protocol import errors
from profilelease.protocol.errors import AlreadyDone, InvalidInput, NoAnswer, ProfileLeaseError
from profilelease.protocol.names import printable
from profilelease.protocol.results import Checkpoint, Failure

Message = dict[str, Any]
Record = tuple[Any, ...]
R = TypeVar("R", bound=Record)

MAX_LINE_BYTES = 8 << 20  # a checkpoint's 1 MB can grow sixfold when it is escaped
MAX_SPAN_S = 366 * 86_400.0
STILL_WORKING = b"\n"
WITH_PULSES = "application/x-ndjson"  # the media type of a server's reply that may begin with those
REQUIRED: Any = ...  # the default of a field that has none

_IN_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}


class UnknownKey(InvalidInput):
    """Never ignored in a request: `sensitve` would make an ordinary step of a payment."""

    key = ""


class Field(NamedTuple):
    kind: Any
    nullable: bool
    default: Any
    about: str
    check: Callable[[str, Any], Any] | None


@functools.cache
def fields(record: Any) -> dict[str, Field]:
    """Of a record's class, in their order."""
    found = {}
    for name, kind in record.__annotations__.items():
        kind, *notes = get_args(kind) if get_origin(kind) is Annotated else (kind,)
        if nullable := get_origin(kind) in (Union, UnionType):
            (kind,) = set(get_args(kind)) - {NoneType}
        about = next((note for note in notes if isinstance(note, str)), "")
        default = record._field_defaults.get(name, REQUIRED)
        found[name] = Field(kind, nullable, default, about, next(filter(callable, notes), None))
    return found


def dump(record: Record) -> Message:
    return {
        name: value if field.kind is Any else _dumped(value)
        for (name, field), value in zip(fields(type(record)).items(), record, strict=True)
    }


def _dumped(value: object) -> object:
    if not isinstance(value, tuple):
        return value
    return dump(value) if hasattr(value, "_fields") else [_dumped(each) for each in value]


def load(record: type[R], given: object, what: str = "", *, reply: bool = False) -> R:
    """Errors call the record `what`. Only a `reply` may have unknown keys, as its sender may be newer."""
    known, what = fields(record), what or record.__name__
    if not isinstance(given, dict):
        raise InvalidInput(f"{what} takes an object, not {type(given).__name__}.")
    if not reply and (unknown := [key for key in given if key not in known]):
        key = printable(unknown[0][:100])
        refusal = UnknownKey(f"{what} has no parameter '{key}'. It takes: {', '.join(known) or 'none'}.")
        refusal.key = key
        raise refusal
    values: Message = {}
    for name, field in known.items():
        value = given.get(name)
        if name not in given and field.default is not REQUIRED:
            continue
        if name not in given and (field.nullable or not field.check):  # a check has its own advice
            raise InvalidInput(f"{what} needs `{name}`. {field.about}".strip())
        if value is None and field.nullable:
            values[name] = None
        else:
            values[name] = field.check(name, value) if field.check else _typed(field.kind, name, value, reply)
    return record(**values)


def _typed(kind: Any, name: str, value: Any, reply: bool) -> Any:
    origin = get_origin(kind) or kind
    if hasattr(kind, "_fields"):
        return load(kind, value, f"`{name}`", reply=reply)
    if origin is tuple:
        return tuple(
            _typed(get_args(kind)[0], name, each, reply) for each in _typed(list, name, value, reply)
        )
    if origin is Literal:
        if value not in get_args(kind):
            choices = " or ".join(map(repr, get_args(kind)))
            raise InvalidInput(f"{name} is {value!r}. Give {choices}, or leave it out.")
    elif not (kind is Any or type(value) is origin or (origin, type(value)) == (float, int)):
        raise InvalidInput(f"`{name}` must be {_IN_WORDS.get(origin, 'an object')}.")
    return value


class Seconds(NamedTuple):
    """The check of a span of time. An impossible one is refused, never adjusted."""

    least: float = 0.0
    most: float = MAX_SPAN_S

    def __call__(self, name: str, value: object) -> float:
        least, most = self
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most:
            raise InvalidInput(f"{name} is {value!r}. Give a number of seconds from {least:g} to {most:.0f}.")
        return float(value)


def encode(message: Message | Record) -> bytes:
    return json.dumps(dump(message) if isinstance(message, tuple) else message).encode() + b"\n"


def encode_request(message: Message | Record) -> bytes:
    """It may hold whatever a user has passed."""
    try:
        line = encode(message)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"That is not JSON: {error}. Pass text, numbers, lists and dicts only.") from None
    if len(line) > MAX_LINE_BYTES:
        raise InvalidInput(
            "That is too much data: a checkpoint may hold 1 MB. Store it elsewhere and keep its key."
        )
    return line


def error_name(error: ProfileLeaseError) -> str:
    """The nearest public class."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == errors.__name__)


def failure_of(error: ProfileLeaseError) -> Failure:
    checkpoint = getattr(error, "checkpoint", None)
    name = error_name(error)
    declined = (error.by, error.note) if isinstance(error, NoAnswer) and error.by else None
    return Failure(
        name, str(error), error.retryable, error.profile, error.task, checkpoint, error.for_token, declined
    )


def error_of(told: Failure) -> ProfileLeaseError:
    error: ProfileLeaseError = getattr(errors, told.error)(told.message, profile=told.profile, task=told.task)
    error.for_token = told.for_token
    if isinstance(error, AlreadyDone) and told.checkpoint:
        error.checkpoint = Checkpoint(*told.checkpoint)
    if isinstance(error, NoAnswer) and told.declined:
        (error.by, error.note), error.retryable = told.declined, False
    return error


def punctuation(text: bytes) -> int:
    """How many brackets, commas and colons that JSON has. Once parsed, each can take 80 bytes."""
    return sum(map(text.count, b"[]{},:"))


def code_of(name: str) -> int:
    """Of the error with that name."""
    return int(getattr(errors, name, ProfileLeaseError).code)


def failure(error: ProfileLeaseError) -> Message:
    return dump(failure_of(error))


def raise_if_failed(reply: Message) -> Message:
    if "error" in reply:
        raise error_of(load(Failure, reply, reply=True))
    return reply
