"""`profilelease serve`: the routes behind the request checks, with recovery and the webhook beside them."""

import contextlib
import logging
import re
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal

import uvicorn
from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp

from profilelease.core.recovery import incidents
from profilelease.host import machine, signals
from profilelease.protocol import resumption, wire
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError, StoreUnavailable
from profilelease.protocol.options import DAY_S
from profilelease.server import context, rendering, visits
from profilelease.server.api import questions as questions_api
from profilelease.server.api import routes as api
from profilelease.server.api.metrics import FleetCollector
from profilelease.server.console import profiles, questions, reviews, rules, sign_in
from profilelease.server.context import TheFleet
from profilelease.server.forms import Results
from profilelease.server.leases import cdp, files, routes
from profilelease.server.leases.passage import Socket
from profilelease.server.leases.registry import DEFAULT_DRAIN_S, DEFAULT_MAX_BROWSERS, RemoteLeases
from profilelease.server.leases.requests import TheLeases
from profilelease.server.live import gestures, handoff, links, visiting, watching
from profilelease.server.live.viewer import Viewers
from profilelease.server.request_checks import RequestChecks
from profilelease.server.visits import Visits
from profilelease.services import access_tokens, rounds, webhooks
from profilelease.services.context import Fleet

router = APIRouter(include_in_schema=False)
ROUTERS = (
    router,
    *(
        each.router
        for each in (
            api,
            questions_api,
            sign_in,
            profiles,
            questions,
            reviews,
            rules,
            handoff,
            visiting,
            watching,
        )
    ),
)

MAX_CONNECTIONS = 1000
CONNECTIONS_PER_LEASE = 8
FILES_PER_CONNECTION = 4  # its own, and the socket and pipes of the guard that serves it
PING_S = 10  # a page that has lost its network counts as away after two of these
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@router.get("/healthz")
def health(fleet: TheFleet) -> Response:
    fleet.store.now()
    return rendering.as_json({"status": "ok"})


@router.get("/readyz")
def readiness(fleet: TheFleet, leases: TheLeases) -> Response:
    """Whether a balancer should send new work here."""
    if leases.stopping:
        return rendering.as_json({"status": "draining", "leases": len(leases.live)}, 503)
    fleet.store.now()
    return rendering.as_json({"status": "ready"})


@router.get("/metrics")
def metrics(fleet: TheFleet) -> Response:
    return Response(generate_latest(FleetCollector(fleet)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/static/{script}")
def static(script: Literal["console.js", "live.js", "replay.js"]) -> Response:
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
        named = document.get("components", {}).get("schemas", {}) | context.components
        return document | {
            "components": {"schemas": named, "securitySchemes": bearer},
            "security": [{"token": []}],
        }


def create_app(
    fleet: Fleet,
    urls: Sequence[str],
    *,
    allow_private: bool = False,
    leases: RemoteLeases | None = None,
    viewers: Viewers | None = None,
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
    app.state.leases, app.state.urls = leases or RemoteLeases(fleet), urls
    app.state.results = Results(fleet, [visits.Learned, links.NewLoginLink])
    app.state.viewers = viewers or Viewers()
    for each in (*ROUTERS, links.router, routes.router, files.router, cdp.router):
        app.include_router(each)
    for kind in (ProfileLeaseError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _on_error)
    return RequestChecks(app, fleet, urls)


def serve(
    fleet: Fleet,
    host: str,
    port: int,
    urls: Sequence[str],
    say: Callable[[str], None],
    tell: Callable[[str], None],
    *,
    allow_private: bool = False,
    max_browsers: int = DEFAULT_MAX_BROWSERS,
    drain_s: float = DEFAULT_DRAIN_S,
    name: str = "",
) -> None:
    """Until SIGINT or SIGTERM. `say` is for the addresses, `tell` for notices."""
    origins = [_origin(url) for url in urls]
    if not re.fullmatch(r"[a-z0-9-]{0,63}", name):
        raise InvalidInput("--name goes into URLs. Use up to 63 small letters, digits and hyphens.")
    wire.Seconds(0, DAY_S)("--drain", drain_s)
    _ = fleet.key, fleet.store_id  # a wrong key is refused now, not in the middle of a review
    with _listen(host, port) as listener:
        here = _EVERY_ADDRESS.get(host, host)
        origins.append(f"http://{f'[{here}]' if ':' in here else here}:{listener.getsockname()[1]}")
        leases = RemoteLeases(fleet, max_browsers=max_browsers, allow_private=allow_private, name=name)
        viewers = Viewers()
        config = uvicorn.Config(
            create_app(fleet, origins, allow_private=allow_private, leases=leases, viewers=viewers),
            lifespan="off",
            ws=Socket,
            ws_max_size=gestures.MAX_MESSAGE_BYTES,
            ws_ping_interval=PING_S,
            ws_ping_timeout=PING_S,
            ws_per_message_deflate=False,
            limit_concurrency=_room_for(MAX_CONNECTIONS + CONNECTIONS_PER_LEASE * max_browsers, tell),
            timeout_keep_alive=resumption.MAX_IDLE_S + 5,
            timeout_graceful_shutdown=visits.END_WAIT_S,
            proxy_headers=False,
            server_header=False,
            access_log=False,  # links, leases and /connect have secrets in their URLs
            log_level="error",
        )
        # uvicorn shuts down on SIGTERM and then raises it again. As an interrupt, it lets the rest end too.
        signals.interrupt_on_termination()
        with contextlib.suppress(KeyboardInterrupt), webhooks.sending(fleet, tell, origins[0]):
            threading.Thread(
                target=_keep_recovering, args=(fleet, tell), name="recovery", daemon=True
            ).start()
            say(f"The console is at {origins[0]}")
            if code := access_tokens.first_link(fleet):
                say(f"Sign in once, within an hour: {origins[0]}/login?code={code}")
            else:
                say("Sign in with a token. To get an admin's: profilelease token create NAME --role admin")
            if origins[0].startswith("http:") and not re.match(r"127\.|::1$", listener.getsockname()[0]):
                tell(
                    "Other machines can reach it, and it has no TLS. Put an HTTPS proxy in front, and give --url."
                )
            _Server(config, leases, viewers, drain_s, tell).run([listener])


class _Server(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        leases: RemoteLeases,
        viewers: Viewers,
        drain_s: float,
        tell: Callable[[str], None],
    ) -> None:
        super().__init__(config)
        self._leases, self._viewers, self._drain_s, self._tell = leases, viewers, drain_s, tell

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """It goes on listening until its leases have ended, since their workers must be answered."""
        if self._leases.live and self._drain_s:
            self._tell(
                f"Stopping. The running tasks ({len(self._leases.live)}) have {self._drain_s:g} s to finish. "
                "Ctrl-C ends them now."
            )
        await self._leases.drain(self._drain_s, hurried=lambda: self.force_exit)
        self._viewers.stop()
        await super().shutdown(sockets)


def _room_for(connections: int, tell: Callable[[str], None]) -> int:
    """Turning a caller away is better than a running lease's failure to open a file."""
    wanted = FILES_PER_CONNECTION * connections
    if (allowed := machine.allow_open_files(wanted)) < wanted:
        connections = allowed // FILES_PER_CONNECTION
        tell(
            f"It may open only {allowed} files, so it takes {connections} connections. Raise `ulimit -n` to {wanted}."
        )
    return connections


def _origin(url: str) -> str:
    """As a browser writes it in `Origin`."""
    origin = url.lower().removesuffix("/")
    if not re.fullmatch(r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?", origin):
        raise InvalidInput(
            f"--url '{url}' is not an origin. Write it like https://console.example, with no path."
        )
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        # With its protocol named, asyncio switches off Nagle's delay on each connection.
        return socket.socket(
            family, kind, protocol, socket.create_server(address[:2], family=family).detach()
        )
    except (OSError, UnicodeError) as error:
        raise ProfileLeaseError(
            f"Cannot listen on {host} port {port}: {error}. Change --host or --port."
        ) from None


def _keep_recovering(fleet: Fleet, tell: Callable[[str], None]) -> None:
    """It may be cut off at any moment, as any recoverer may."""
    while True:
        try:
            for incident in rounds.decisions(fleet, None, tell):
                tell(incidents.summary(incident))
        except Exception:  # one profile's surprise must not end recovery for all, unseen
            logging.getLogger("profilelease").exception("A round of recovery failed.")
            threading.Event().wait(rounds.EVERY_S * 10)
