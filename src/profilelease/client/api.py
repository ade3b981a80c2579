"""`acquire()`, and the choice of its transport."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from profilelease.client.lease import Lease
from profilelease.client.local import LocalTransport
from profilelease.client.transport import Transport
from profilelease.protocol.options import DEFAULTS, LeaseOptions
from profilelease.settings import ACCESS_TOKEN_VARIABLE, SERVER_VARIABLE

P = ParamSpec("P")
T = TypeVar("T")


def start(options: LeaseOptions, program: str = "") -> Transport:
    """A worker's request, to the server if one is set."""
    if not (server := os.environ.get(SERVER_VARIABLE)):
        return LocalTransport(options, program)
    from profilelease.client.remote import RemoteTransport

    return RemoteTransport(options, program, server, os.environ.get(ACCESS_TOKEN_VARIABLE))


def takes(record: Callable[P, LeaseOptions]) -> Callable[[Callable[[LeaseOptions], T]], Callable[P, T]]:
    """Give a function the record's fields as its arguments, for callers, type checkers and `help` alike."""

    def decorate(function: Callable[[LeaseOptions], T]) -> Any:
        def public(profile: str | None = None, **given: Any) -> T:
            given |= {name: bool(given[name]) for name in given if type(getattr(DEFAULTS, name, 0)) is bool}
            return function(LeaseOptions(profile, **given))

        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(public, name, getattr(function, name))
        vars(public)["__wrapped__"] = _Signed(function)
        return public

    return decorate


class _Signed:
    """Where `inspect` finds such a function's signature. It is made on demand, as that module is slow to load."""

    def __init__(self, function: Callable[[LeaseOptions], object]) -> None:
        self._function = function

    @property
    def __signature__(self) -> object:
        import inspect

        first, *rest = (
            each.replace(annotation=each.annotation.__origin__)  # the type, without its check and its text
            for each in inspect.signature(LeaseOptions).parameters.values()
        )
        keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in rest]
        return inspect.signature(self._function).replace(parameters=[first, *keywords])


@takes(LeaseOptions)
@contextlib.contextmanager
def acquire(options: LeaseOptions) -> Iterator[Lease]:
    """Lease a profile, or any free one with a tag, for the length of a `with` block. Times are seconds.

    Leaving the block normally records the task as done. Leaving it by an exception starts a recovery, and
    the exception gets a note with the decision.
    """
    transport = start(options)
    lease = transport.begin()
    try:
        yield lease
    except BaseException as error:
        transport.leave(error)
        raise
    transport.leave(None)
