"""The routes that begin a lease, mark it and end it."""

import asyncio
import json
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Depends, Header, Path, Query
from msgspec import Meta, Struct
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from profilelease.core.access import Token
from profilelease.core.leasing.progress import MAX_CHECKPOINT_BYTES
from profilelease.core.records import Status
from profilelease.core.states import Outcome
from profilelease.protocol import calls, wire
from profilelease.protocol.errors import InvalidInput, LeaseLost
from profilelease.protocol.names import check_name
from profilelease.protocol.wire import Message
from profilelease.server.context import TheFleet, body_of, described
from profilelease.server.leases import answers, requests
from profilelease.server.leases.answers import Answer
from profilelease.server.leases.registry import RemoteLeases
from profilelease.server.leases.requests import (
    NamedLease,
    TheLease,
    TheLeases,
    Worker,
    named_lease,
    origin_of,
)
from profilelease.server.request_checks import MAX_BODY_BYTES, with_bounded_body
from profilelease.services.context import Fleet

Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key", max_length=200, description="Random. With it, a request may be sent again."
    ),
]
Caller = Annotated[
    str | None,
    Query(
        max_length=64,
        description="Names a helper process. Its repeatable steps and its questions last while it sends heartbeats.",
    ),
]

MAX_PUNCTUATION = MAX_CHECKPOINT_BYTES + 1000  # no other mark has as much
_MARKS = ", ".join(f"`{kind.method}`" for kind in calls.made_by(calls.By.WORKER | calls.By.OUTSIDER))

router = APIRouter(prefix="/api/v1/leases", default_response_class=Response)


class Grant(Struct, frozen=True):
    url: Annotated[str, Meta(description="Of the lease's own routes. It is a secret, and so is `cdp_url`.")]
    cdp_url: str
    profile: str
    task: str | None
    token: int
    attempt: int
    resume: dict[str, Any] | None
    finished: list[str]
    doubt: dict[str, Any] | None
    hand_offs: int
    patience_s: Annotated[float, Meta(description="How long the lease can outlast silence.")]


class Ended(Struct, frozen=True):
    done: bool
    outcome: Outcome | None
    summary: str | None
    warnings: list[str]


class Failure(Struct, frozen=True):
    cause: Literal["task_failed", "worker_crashed"] = "task_failed"
    detail: Annotated[str, Meta(description="For the reviewer. It is stored, so put no secret in it.")] = ""


class OfTask(Failure, frozen=True):
    profile: str | None = None
    task: str | None = None


class DoneTask(Struct, frozen=True, forbid_unknown_fields=True):
    profile: str | None = None
    task: str | None = None


@router.post("", **described(Grant, dict[str, Any]))
async def begin_lease(
    request: Request,
    me: Worker,
    leases: TheLeases,
    body: Annotated[Message, Depends(body_of(dict[str, Any]))],
    key: Key = None,
) -> Response:
    """Role: worker. The body has the arguments of `acquire()`."""

    async def begin() -> Message:
        requests.check_nothing(request.query_params, "this route's URL", "Put them in the body.")
        return (await leases.begin(me, requests.checked(body), key)).grant(origin_of(request))

    return Answer(begin)


@router.post("/done", **described(Ended, DoneTask))
async def finish_task(
    me: Worker, fleet: TheFleet, leases: TheLeases, body: Annotated[DoneTask, Depends(body_of(DoneTask))]
) -> Response:
    """Role: worker. Ends a lease that this token began at `/connect`, and records its task as done."""

    async def finish() -> Message:
        if lease := await _lease_of_task(fleet, leases, me, body):
            return await lease.done()
        if await run_in_threadpool(_is_done, fleet, me, body):
            return {"done": True, "outcome": None, "summary": None, "warnings": []}
        raise _no_lease(body)

    return Answer(finish)


@router.post("/failed", **described(Ended, OfTask))
async def fail_task(
    me: Worker, fleet: TheFleet, leases: TheLeases, body: Annotated[OfTask, Depends(body_of(OfTask))]
) -> Response:
    """Role: worker. Ends such a lease as failed, and answers with the decision."""

    async def fail() -> Message:
        if lease := await _lease_of_task(fleet, leases, me, body):
            return await lease.fail(body.cause, body.detail)
        raise _no_lease(body)

    return Answer(fail)


@router.get("/{lease}", **described(Grant))
async def get_lease(request: Request, lease: TheLease) -> Response:
    """The grant, with the task as it stands now."""

    async def describe() -> Message:
        now = wire.raise_if_failed(await mark_of(lease, calls.GetLease.method, {}))
        assert lease.live
        return lease.live.grant(origin_of(request), now) | {"warnings": now.get("warnings", [])}

    return Answer(describe)


@router.post("/{lease}/marks/{method}", **described(dict[str, Any], dict[str, Any]))
async def make_mark(
    request: Request,
    lease: TheLease,
    method: Annotated[str, Path(pattern="^[A-Za-z]{1,40}$", description=f"One of {_MARKS}.")],
    key: Key = None,
    caller: Caller = None,
) -> Response:
    """The body has the parameters of that CDP method, and the answer its result."""
    requests.check_nothing(request.query_params.keys() - {"caller"}, "a mark's URL", "Put them in the body.")
    params = await _body(request, wire.MAX_LINE_BYTES)
    return Answer(lambda: mark_of(lease, method, params, key, caller))


@router.post("/{lease}/heartbeat", **described(dict[str, Any]))
async def send_heartbeat(request: Request, lease: TheLease, caller: Caller = None) -> Response:
    """Answers after a few seconds, or with 410 once the lease is over. Send the next at once."""

    async def hold() -> Message:
        if lease.live:
            hung_up = asyncio.create_task(answers.until_hung_up(request.receive))
            try:
                await lease.live.heartbeat(caller, hung_up)
            finally:
                hung_up.cancel()
            if not lease.live.result.done():
                return {}
        raise await lease.lost()

    return answers.response(await answers.settled(hold()))


@router.post("/{lease}/done", **described(Ended))
async def finish_lease(request: Request, lease: TheLease) -> Response:
    """Ends the lease, and records its task as done. It may be sent again."""
    given = await _body(request, MAX_BODY_BYTES) or request.query_params
    requests.check_nothing(given, "`done`", "It records the task as done, and `failed` says that it is not.")
    return Answer(lease.done)


@router.post("/{lease}/failed", **described(Ended, Failure))
async def fail_lease(request: Request, lease: TheLease) -> Response:
    """Ends the lease as failed, and answers with the decision. It may be sent again."""
    try:
        failure = msgspec.convert(await _body(request, MAX_BODY_BYTES), Failure)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The body was refused: {error}. See /openapi.json.") from None
    return Answer(lambda: lease.fail(failure.cause, failure.detail))


async def mark_of(
    lease: NamedLease, method: str, params: object, key: str | None = None, caller: str | None = None
) -> Message:
    if lease.live and not (reply := await lease.live.mark(method, params, key, caller)).get("over"):
        return reply
    raise await lease.lost(method)


async def _body(request: Request, max_bytes: int) -> object:
    body = (await (await with_bounded_body(request.receive, max_bytes))())["body"]
    if wire.punctuation(body) > MAX_PUNCTUATION:
        raise InvalidInput("The body has more values than any mark takes. Keep a checkpoint under 1 MB.")
    try:
        return json.loads(body or "{}")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The body is not JSON ({error}). See /openapi.json.") from None


async def _lease_of_task(
    fleet: Fleet, leases: RemoteLeases, me: Token, of: OfTask | DoneTask
) -> NamedLease | None:
    """Only one from `/connect`. Any other has an id, which a late word of an earlier attempt cannot know."""
    name, task_id = _names(of)
    task = await run_in_threadpool(fleet.store.task, task_id) if task_id else None
    for lease in list(leases.live.values()):
        held = lease.local.profile
        if lease.began_by_connection and lease.owner == me and held == (name or (task and task.profile)):
            s = await run_in_threadpool(fleet.store.read, held)
            present = s.task.id if s.task and s.task.named else None
            if s.profile.token == lease.local.token and present == task_id:
                return named_lease(fleet, leases, lease.id)
    return None


def _is_done(fleet: Fleet, me: Token, of: OfTask | DoneTask) -> bool:
    name, task_id = _names(of)
    task = fleet.store.task(task_id) if task_id else None
    if task is None or task.status is not Status.DONE or name not in (None, task.profile):
        return False
    return me.scope.covers(task.profile, fleet.store.read(task.profile, or_blank=True).profile.options.tags)


def _names(of: OfTask | DoneTask) -> tuple[str | None, str | None]:
    if not (of.profile or of.task):
        raise InvalidInput("Say which lease to end: give the `profile` and `task` of its URL.")
    return (
        check_name("profile", of.profile) if of.profile else None,
        check_name("task", of.task) if of.task else None,
    )


def _no_lease(of: OfTask | DoneTask) -> LeaseLost:
    return LeaseLost(
        "This token has no such lease from /connect on this server. It may have ended as a crash, if it was "
        "disconnected for longer than `grace`. Delivering the task again is safe.",
        profile=of.profile,
        task=of.task,
    )
