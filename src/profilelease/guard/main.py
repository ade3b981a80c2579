"""The guard's process: it reads its parent's request, serves it, and exits."""

import gc
import json
import os
import sys

import msgspec

from profilelease.core import messages
from profilelease.core.access import Scope
from profilelease.core.admission import LeaseRequest
from profilelease.core.errors import InvalidInput, ProfileLeaseError, about_this_host
from profilelease.core.kinds import LeaseKind
from profilelease.core.messages import Message
from profilelease.core.names import check_name, clip
from profilelease.core.phases import Phase
from profilelease.core.terms import check_seconds, check_terms
from profilelease.fleet.context import Fleet, new_id
from profilelease.guard.control.parent_socket import ParentSocket
from profilelease.guard.deadline import Deadline
from profilelease.guard.phases import Phases, Wanted
from profilelease.host import process, spawning

_TERMS = (
    "ttl",
    "grace",
    "max_runtime",
    "resume_within",
    "repeatable",
    "read_only",
    "verify_after",
    "public_only",
    "outsider",
    "approve",
    "approve_within",
)


def main() -> None:
    gc.freeze()
    gc.enable()
    parent, code = ParentSocket(int(sys.argv[1])), 0
    deadline = Deadline()
    deadline.enter(Phase.PREPARING, lambda error: parent.reply(messages.failure(error)))  # opening the home
    deadline.start()
    spawning.adopt_orphans()
    try:
        with parent.socket.makefile("rb") as file:
            message = json.loads(file.readline(messages.MAX_LINE_BYTES) or "null")
        if message:
            (_recover if message["op"] == "lost_guard" else _acquire)(parent, message, deadline)
    except ProfileLeaseError as error:
        parent.reply(messages.failure(error))
    except BaseException:
        code = 1
        sys.excepthook(*sys.exc_info())
    spawning.reap_adopted()
    os._exit(code)  # a thread may still hang on a store that is out of reach


def _recover(parent: ParentSocket, message: Message, deadline: Deadline) -> None:
    from profilelease.guard.lost_guard import recover_for_worker

    with Fleet() as fleet:
        fleet.on_progress = deadline.progress
        deadline.enter(Phase.RECOVERING)
        parent.reply(recover_for_worker(fleet, message))


def _acquire(parent: ParentSocket, message: Message, deadline: Deadline) -> None:
    name, tag, task = (
        None if message[kind] is None else check_name(kind, message[kind])
        for kind in ("profile", "tag", "task")
    )
    if (name is None) == (tag is None):
        raise InvalidInput("Give either a profile's name or a tag.")
    terms = check_terms(*(message[key] for key in _TERMS))
    if terms.verify_after_s is not None and task is None:
        raise InvalidInput("verify_after needs a task id, by which the task can come back. Give it one.")
    parent.socket.settimeout(terms.ttl_s + terms.grace_s)  # a worker frozen for longer has lost its lease
    wait_s = None if message["wait"] is None else check_seconds("wait", message["wait"])
    with about_this_host():
        process.check_watchable()
    worker = process.identify(message["pid"])
    if worker is None or os.getppid() != worker.pid:
        return
    with about_this_host():
        fleet = Fleet()
    owner = fleet.owner(worker, clip(message["program"]))
    request = LeaseRequest(
        id=new_id(),
        owner=owner,
        kind=LeaseKind(message["kind"]),
        task=task,
        terms=terms,
        fresh_s=message["fresh"],
        scope=msgspec.convert(message["scope"], Scope | None),
        max_browsers=message["max_browsers"],
    )
    Phases(fleet, parent, request, deadline).run(Wanted(name, tag, wait_s, message["headless"]))
