"""What a route can ask for: the fleet, the caller in a role, a name from the path, and a body.

The API's records are msgspec's, which FastAPI can neither read nor describe, so that is done here.
"""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, Path
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request

from profilelease.core.access import Role, Token
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import check_name
from profilelease.server.rendering import Problem
from profilelease.server.visits import Visits
from profilelease.services.context import Fleet
from profilelease.services.views import name_in_path


async def _name(name: Annotated[str, Path(description="The profile's name, percent-encoded.")]) -> str:
    return check_name("profile name", name_in_path(name))


async def _task(task: Annotated[str, Path(description="The task's id, percent-encoded.")]) -> str:
    return name_in_path(task)


async def _fleet(connection: HTTPConnection) -> Fleet:
    fleet: Fleet = connection.app.state.fleet
    return fleet


async def _visits(connection: HTTPConnection) -> Visits:
    visits: Visits = connection.app.state.visits
    return visits


def _in_role(needed: Role) -> Callable[[HTTPConnection], Awaitable[Token]]:
    async def check(connection: HTTPConnection) -> Token:
        token: Token = connection.state.token
        if not token.may(needed):
            raise HTTPException(
                403, f"That needs the role {needed}, and '{token.name}' has the role {token.role}."
            )
        return token

    return check


Name = Annotated[str, Depends(_name)]
TaskId = Annotated[str, Depends(_task)]
TheFleet = Annotated[Fleet, Depends(_fleet)]
TheVisits = Annotated[Visits, Depends(_visits)]
Reviewer = Annotated[Token, Depends(_in_role(Role.REVIEWER))]
Admin = Annotated[Token, Depends(_in_role(Role.ADMIN))]


T = TypeVar("T")

_REFERENCE = "#/components/schemas/{name}"
_FAILURES = {
    "4XX": "400: bad input. 401: no valid token. 403: not this role, or not this site. 404: no such thing. "
    "409: not in the profile's present state. 413: too large.",
    "503": "The store cannot be used just now.",
}

components: dict[str, Any] = {}


def _content(shape: Any) -> dict[str, Any]:
    (schema,), named = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
    components.update(named)
    return {"application/json": {"schema": schema}}


def described(returns: Any, takes: Any = None) -> dict[str, Any]:
    """Keywords for a route's decorator. `returns` is a shape, or a media type."""
    success = {returns: {}} if isinstance(returns, str) else _content(returns)
    failures = {code: {"description": text, "content": _content(Problem)} for code, text in _FAILURES.items()}
    return {
        "responses": {200: {"description": "Success.", "content": success}, **failures},
        "openapi_extra": takes and {"requestBody": {"required": True, "content": _content(takes)}},
    }


def body_of(shape: type[T]) -> Callable[[Request], Awaitable[T]]:
    async def read(request: Request) -> T:
        try:
            return msgspec.json.decode(await request.body(), type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidInput(f"The body was refused: {error}. See /openapi.json.") from None

    return read
