"""What a route can ask for: the fleet, the caller in a role, and a name from the path."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Path
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from profilelease.core.access import Role, Token
from profilelease.protocol.names import check_name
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
