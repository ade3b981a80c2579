"""The socket between a guard and the process that started it, and what that is told of its lease."""

import contextlib
import os
import socket
import threading
import time
import unicodedata
from collections.abc import Collection

from profilelease.core.leasing import admission
from profilelease.core.records import Incident
from profilelease.core.writes.approvals import MAX_APPROVALS_IN_A_ROW
from profilelease.guard.addresses import Addresses
from profilelease.host import sockets
from profilelease.protocol import wire
from profilelease.protocol.results import Doubt, Grant, SentWrite, Summary
from profilelease.protocol.wire import Message
from profilelease.services.holder import Holder

_PULSE_S = 0.5
_PATIENCE_S = 60.0


class ParentSocket:
    """While the other side waits for a reply, it hears from us regularly."""

    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self.socket = socket.socket(fileno=fd)
        self.socket.settimeout(_PATIENCE_S)
        self.awaited = True
        self.hung_up = False
        self._mutex = threading.Lock()
        threading.Thread(target=self._pulse, daemon=True).start()

    def reply(self, message: Message | wire.Record) -> None:
        with self._mutex:  # no pulse may follow a reply: `run` takes the next byte for the end of the lease
            self.awaited = False
            self._send(wire.encode(message))

    def _send(self, data: bytes) -> None:
        try:
            self.socket.sendall(data)
        except OSError:
            self.hung_up = True
            with contextlib.suppress(OSError):  # both sides now read the end of the stream
                self.socket.shutdown(socket.SHUT_RDWR)

    def _pulse(self) -> None:
        while not self.hung_up:
            time.sleep(_PULSE_S)
            with self._mutex:
                # Unread pulses must not crowd out the reply.
                if self.awaited and sockets.is_ready(self.socket.fileno(), write=True):
                    self._send(wire.STILL_WORKING)


def details(holder: Holder, addresses: Addresses) -> Grant:
    terms = holder.lease.terms
    approvals_s = MAX_APPROVALS_IN_A_ROW * terms.approve_within_s if terms.approve else 0
    return Grant(
        **summary(holder)._asdict(),
        control=addresses.control_address,
        patience_s=terms.ttl_s + terms.grace_s + approvals_s,
        cdp_url=addresses.cdp_url,
        debugger_address=addresses.debugger_address,
        executable_path=str(addresses.shim),
        user_data_dir=str(holder.directory),
        proxy_url=addresses.proxy_url,
    )


def summary(holder: Holder, only_step: str | None = None) -> Summary:
    task = holder.task
    finished: Collection[str] = task.ledger.finished if task else ()
    if only_step is not None:
        name = unicodedata.normalize("NFC", only_step)
        finished = [name] if name in finished else []
    return Summary(
        profile=holder.name,
        task=task.id if task and task.named else None,
        token=holder.token,
        attempt=task.attempts if task else 1,
        resume=admission.resume_point(task),
        finished=tuple(finished),
        doubt=_doubt(holder.doubt) if holder.doubt else None,
        hand_offs=task.ledger.hand_offs if task else 0,
    )


def _doubt(incident: Incident) -> Doubt:
    writes = tuple(SentWrite(w.method, w.url, w.operation, w.status) for w in incident.evidence.writes)
    return Doubt(incident.id, incident.reason or "", incident.evidence.unfinished_steps[0], writes)
