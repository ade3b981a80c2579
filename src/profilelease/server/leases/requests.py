"""Reading a worker's request: who sends it, which lease it names, and which options it asks for."""

import asyncio
import contextlib
import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Path
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from profilelease.core.access import Role, Token
from profilelease.core.states import Cause
from profilelease.protocol import wire
from profilelease.protocol.errors import InvalidInput, LeaseLost
from profilelease.protocol.names import check_name, clip
from profilelease.protocol.options import Acquire, LeaseOptions
from profilelease.protocol.results import Result
from profilelease.protocol.wire import Message
from profilelease.server.context import TheFleet
from profilelease.server.leases.endings import Granted, read_id
from profilelease.server.leases.registry import RemoteLeases
from profilelease.services.context import Fleet

FIELDS = wire.fields(LeaseOptions)
_TEXTS = {"program", "key", "token", *(name for name in FIELDS if FIELDS[name].kind in (str, Sequence[str]))}
_UNSET = ("undefined", "null", "none")  # what JavaScript and Python write into a URL for a missing value
_STRAY = re.compile(rf"[;?](?:{'|'.join(FIELDS)})(?![^=&])")
_SHOWN = ("done", "outcome", "summary", "refusal", "warnings", "proxy_error", "asked", "used")


class NamedLease:
    """The lease that an id names. It may have ended, or be another server's."""

    def __init__(self, leases: RemoteLeases, lease_id: str, granted: Granted) -> None:
        self._leases, self._id, self._granted = leases, lease_id, granted
        self.live = leases.live.get(lease_id)

    async def result(self, late_mark: str | None = None) -> Result:
        """Waits for the lease to end."""
        if self.live:
            self._leases.endings.remember(self._id, await asyncio.shield(self.live.result))
        return await self._leases.endings.result(self._id, self._granted, late_mark)

    async def lost(self, late_mark: str | None = None) -> LeaseLost:
        return self._lost("is over", await self.result(late_mark))

    async def done(self) -> Message:
        """The result, which is also a failure unless the task is recorded as done."""
        if self.live:
            self.live.end(None)
        result = await self.result("finish")
        if result.refusal:
            return _shown(result) | wire.dump(result.refusal)
        if result.done:
            return _shown(result)
        return _shown(result) | wire.failure(
            self._lost("was lost before the task was recorded as done", result)
        )

    async def fail(self, cause: str, detail: str) -> Message:
        if self.live:
            self.live.end(Cause(cause), clip(detail))
        return _shown(await self.result())

    def _lost(self, what: str, result: Result) -> LeaseLost:
        name = self._granted.profile
        rest = result.summary or "Acquire the profile again."
        return LeaseLost(f"The lease on '{name}' {what}. {rest}", profile=name)


def named_lease(fleet: Fleet, leases: RemoteLeases, lease_id: str) -> NamedLease:
    granted = read_id(fleet, lease_id)
    if granted is None:
        raise HTTPException(404, "There is no such lease. Use the `url` or `cdp_url` of its grant, whole.")
    return NamedLease(leases, lease_id, granted)


def origin_of(connection: HTTPConnection) -> str:
    """The server, as this caller reaches it. Only `--url` can say that a proxy in front speaks HTTPS."""
    host = connection.headers["host"].lower()
    named: list[str] = connection.app.state.urls
    same = (url for url in named if url.partition("//")[2] == host.removesuffix(":443"))
    return next(same, f"http://{host}")


def _shown(result: Result) -> Message:
    """By name, so that a new field does not leave this host unasked."""
    told = wire.dump(result)
    return {name: told[name] for name in _SHOWN}


async def _leases(connection: HTTPConnection) -> RemoteLeases:
    leases: RemoteLeases = connection.app.state.leases
    return leases


async def _worker(connection: HTTPConnection) -> Token:
    token: Token = connection.state.token
    if not token.may(Role.WORKER):
        raise HTTPException(
            403,
            f"Only a worker's token can lease, and '{token.name}' has the role {token.role}. "
            "Next: profilelease token create NAME --role worker --profile NAME",
        )
    return token


TheLeases = Annotated[RemoteLeases, Depends(_leases)]
Worker = Annotated[Token, Depends(_worker)]


async def _named_lease(
    fleet: TheFleet,
    leases: TheLeases,
    lease: Annotated[str, Path(description="The secret at the end of `url`.")],
) -> NamedLease:
    return named_lease(fleet, leases, lease)


TheLease = Annotated[NamedLease, Depends(_named_lease)]


def checked(given: Message) -> Acquire:
    """A remote worker gives the options, and may name its program."""
    given = dict(given)
    program = given.pop("program", None)
    try:
        options = wire.load(LeaseOptions, given)
    except wire.UnknownKey as unknown:
        raise InvalidInput(
            f"This server runs profilelease {version('profilelease')}, which has no option "
            f"'{unknown.key}'. Check its spelling, or upgrade the server."
        ) from None
    if not options.headless:
        raise InvalidInput(
            "A server's browser has no window. Leave `headless` out, and watch it in the console."
        )
    return Acquire(options, "" if program is None else check_name("program", program))


def from_query(query: str) -> Message:
    """What can be read in two ways is refused: a guess might drop a safeguard, or give two jobs one task id."""
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise InvalidInput("The URL's query is not UTF-8. Percent-encode its values as that.") from None
    if stray := _STRAY.search(query):
        raise InvalidInput(f"The URL has '{stray[0]}' inside a value. Put a & before each parameter.")
    given: Message = {}
    for name, text in pairs:
        said = f"'{clip(name[:100])}'"
        if name in given:
            raise InvalidInput(f"The URL has {said} twice. Give it once.")
        if not text:
            example = f", as in {name}=true" if name in FIELDS and FIELDS[name].kind is bool else ""
            raise InvalidInput(f"The URL has {said} with no value. Give it one{example}, or leave it out.")
        if name in ("task", "key") and text.lower() in _UNSET:
            raise InvalidInput(f"The URL's {name} is '{text}', as from a variable that is not set. Set it.")
        given[name] = text if name in _TEXTS else _value(text)
    return given


def check_nothing(given: object, where: str, instead: str) -> None:
    """For a request that has no use for them: whoever sent them expects something else to happen."""
    if given:
        raise InvalidInput(f"Nothing was done: {where} takes no parameters. {instead}")


def _value(text: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return None if text.lower() == "none" else json.loads(text)
    return text
