"""How remote leases ended, for workers that ask late, twice, or at a server that never held them."""

import base64
import contextlib
import hmac
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from profilelease.core.leasing import leases
from profilelease.core.processes import Liveness
from profilelease.core.records import Status
from profilelease.guard.lost_guard import recover_for_worker
from profilelease.host import process
from profilelease.protocol.errors import LeaseLost, StoreUnavailable
from profilelease.protocol.options import Recover
from profilelease.protocol.results import Result
from profilelease.services.context import Fleet

MAX_REMEMBERED = 1000


class Granted(NamedTuple):
    """Enough to learn from the store how a lease ended, when the server that held it is gone."""

    profile: str
    token: int
    verifies: str | None  # the task, if it came to settle a doubt


def make_id(fleet: Fleet, granted: Granted, server: str) -> str:
    """The secret that opens the lease. Any server of the fleet can read it, and a balancer its `server`'s name."""
    text = base64.urlsafe_b64encode(msgspec.json.encode(granted)).decode().rstrip("=")
    return f"{server}.{text}.{_signature(fleet, text)}".removeprefix(".")


def read_id(fleet: Fleet, lease_id: str) -> Granted | None:
    rest, _, signature = lease_id.rpartition(".")
    text = rest.rpartition(".")[2]
    if not hmac.compare_digest(signature.encode(), _signature(fleet, text).encode()):
        return None
    return msgspec.json.decode(base64.urlsafe_b64decode(text + "=="), type=Granted)


def _signature(fleet: Fleet, text: str) -> str:
    return fleet.key.digest(f"lease id {fleet.store_id} {text}".encode())[:40]


@dataclass
class _Ending:
    result: Result
    noted: bool = False  # one late mark in the trail is enough


class Endings:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._known: dict[str, _Ending] = {}

    def remember(self, lease_id: str, result: Result) -> _Ending:
        if len(self._known) >= MAX_REMEMBERED:
            del self._known[next(iter(self._known))]
        return self._known.setdefault(lease_id, _Ending(result))

    async def result(self, lease_id: str, granted: Granted, late_mark: str | None = None) -> Result:
        """`late_mark` is entered in the trail as refused, as a local worker's is."""
        ending = self._known.get(lease_id)
        if ending is None:
            found = await run_in_threadpool(self._look_up, granted)
            if not (found.done or found.outcome):
                return found  # a later look may find the decision
            ending = self.remember(lease_id, found)
        if late_mark and not ending.noted and not (late_mark == "finish" and ending.result.done):
            ending.noted = True
            await run_in_threadpool(self._note, granted, late_mark)
        return ending.result

    def _look_up(self, granted: Granted) -> Result:
        store = self._fleet.store
        s = store.read(granted.profile)
        lease = s.profile.lease
        if (
            lease
            and leases.holds(s, granted.token)
            and process.liveness(lease.owner.worker) is not Liveness.DEAD
        ):
            raise HTTPException(
                421, "Another server holds that lease. Send its requests to the one that granted it."
            )
        task = store.task(granted.verifies) if granted.verifies else None
        unresolved = task is not None and task.status is not Status.DONE
        return recover_for_worker(self._fleet, Recover(granted.profile, granted.token, None, unresolved))

    def _note(self, granted: Granted, mark: str) -> None:
        with contextlib.suppress(LeaseLost, StoreUnavailable):
            self._fleet.store.update(
                granted.profile, lambda s: leases.refuse_if_stale(s, granted.token, mark)
            )
