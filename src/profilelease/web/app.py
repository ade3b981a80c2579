"""The routes, put together behind the request checks."""

from collections.abc import Sequence
from typing import Any, Literal

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp

from profilelease.core.errors import ProfileLeaseError, StoreUnavailable
from profilelease.fleet.context import Fleet
from profilelease.web import rendering
from profilelease.web.api import routes as api
from profilelease.web.api import schemas
from profilelease.web.api.metrics import FleetCollector
from profilelease.web.console import profiles, reviews, rules, sign_in
from profilelease.web.context import TheFleet
from profilelease.web.forms import Results
from profilelease.web.leases import cdp, routes
from profilelease.web.leases.registry import RemoteLeases
from profilelease.web.live import links, visiting, watching
from profilelease.web.request_checks import RequestChecks
from profilelease.web.visits import Visits

router = APIRouter(include_in_schema=False)
ROUTERS = (router, *(each.router for each in (api, sign_in, profiles, reviews, rules, visiting, watching)))


@router.get("/healthz")
def health(fleet: TheFleet) -> Response:
    fleet.store.now()
    return rendering.as_json({"status": "ok"})


@router.get("/metrics")
def metrics(fleet: TheFleet) -> Response:
    return Response(generate_latest(FleetCollector(fleet)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/static/{script}")
def static(script: Literal["console.js", "live.js"]) -> Response:
    return rendering.script(script)


async def _on_error(connection: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, StoreUnavailable) and connection.state.token is None:
        error = StoreUnavailable(
            "The store cannot be reached. Try again shortly."
        )  # no details for a stranger
    return await rendering.refusal(connection, error)


class _Console(FastAPI):
    def openapi(self) -> dict[str, Any]:
        bearer = {"token": {"type": "http", "scheme": "bearer"}}
        document = super().openapi()
        named = document.get("components", {}).get("schemas", {}) | schemas.components
        return document | {
            "components": {"schemas": named, "securitySchemes": bearer},
            "security": [{"token": []}],
        }


def create_app(
    fleet: Fleet, urls: Sequence[str], *, allow_private: bool = False, leases: RemoteLeases | None = None
) -> ASGIApp:
    """`urls` are the console's origins, the one for links first."""
    app = _Console(
        title="profilelease",
        version="1",
        docs_url=None,  # those two pages load their scripts from other sites
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.fleet, app.state.visits, app.state.url = fleet, Visits(allow_private), urls[0]
    app.state.leases, app.state.urls, app.state.results = leases or RemoteLeases(fleet), urls, Results()
    for each in (*ROUTERS, links.router, routes.router, cdp.router):
        app.include_router(each)
    for kind in (ProfileLeaseError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _on_error)
    return RequestChecks(app, fleet, urls)
