"""The API's records are msgspec's, which FastAPI can neither read nor describe. This does both."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request

from profilelease.protocol.errors import InvalidInput
from profilelease.server.rendering import Problem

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
