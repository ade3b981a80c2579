"""The guard's process: it reads its parent's request, serves it, and exits."""

import gc
import json
import os
import sys

import msgspec

from profilelease.core.access import Scope
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.leasing.phases import Phase
from profilelease.core.terms import Terms
from profilelease.guard.control.parent_socket import ParentSocket
from profilelease.guard.life.phases import Phases
from profilelease.guard.watchdog import Deadline
from profilelease.host import process, spawning
from profilelease.protocol import wire
from profilelease.protocol.errors import ProfileLeaseError, about_this_host
from profilelease.protocol.names import clip
from profilelease.protocol.options import Acquire, Recover
from profilelease.services.context import Fleet, new_id


def main() -> None:
    gc.freeze()
    gc.enable()
    parent, code = ParentSocket(int(sys.argv[1])), 0
    deadline = Deadline()
    deadline.enter(Phase.PREPARING, lambda error: parent.reply(wire.failure(error)))  # opening the home
    deadline.start()
    spawning.adopt_orphans()
    try:
        with parent.socket.makefile("rb") as file:
            message = json.loads(file.readline(wire.MAX_LINE_BYTES) or "null")
        if message and "options" in message:
            _acquire(parent, wire.load(Acquire, message), deadline)
        elif message:
            _recover(parent, wire.load(Recover, message), deadline)
    except ProfileLeaseError as error:
        parent.reply(wire.failure(error))
    except BaseException:
        code = 1
        sys.excepthook(*sys.exc_info())
    spawning.reap_adopted()
    os._exit(code)  # a thread may still hang on a store that is out of reach


def _recover(parent: ParentSocket, asked: Recover, deadline: Deadline) -> None:
    from profilelease.guard.lost_guard import recover_for_worker

    with Fleet(on_progress=deadline.progress) as fleet:
        deadline.enter(Phase.RECOVERING)
        parent.reply(recover_for_worker(fleet, asked))


def _acquire(parent: ParentSocket, asked: Acquire, deadline: Deadline) -> None:
    asked.options.check_together()
    terms = Terms.of(asked)
    parent.socket.settimeout(terms.ttl_s + terms.grace_s)  # a worker frozen for longer has lost its lease
    with about_this_host():
        process.check_watchable()
    worker = process.identify(asked.pid)
    if worker is None or os.getppid() != worker.pid:
        return
    with about_this_host():
        fleet = Fleet(on_progress=deadline.progress)
    owner = fleet.owner(worker, clip(asked.program))
    request = LeaseRequest(
        id=new_id(),
        owner=owner,
        kind=LeaseKind(asked.kind),
        task=asked.options.task,
        options=asked.options,
        terms=terms,
        fresh_s=asked.fresh_s,
        scope=msgspec.convert(asked.scope, Scope | None),
        max_browsers=asked.max_browsers,
    )
    Phases(fleet, parent, request, deadline).run()
