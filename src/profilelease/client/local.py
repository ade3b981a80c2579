"""A lease on this host: starting its guard, and the socket to it."""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from profilelease.client.lease import Lease, log, receive
from profilelease.client.transport import Transport
from profilelease.host import machine, sockets, spawning
from profilelease.protocol import calls, wire
from profilelease.protocol.errors import LeaseLost, ProfileLeaseError, StoreUnavailable
from profilelease.protocol.options import Acquire, End, LeaseOptions, Recover
from profilelease.protocol.results import Grant, Result

if TYPE_CHECKING:
    from profilelease.core.kinds import LeaseKind

SILENCE_S = 60.0  # a working guard is heard from twice a second
ENDING_S = 600.0  # long enough for the snapshot of a large profile
_EXIT_S = 2.0

# The package's folder is passed on, in case the worker found it by changing `sys.path`.
# The worker waits for these imports. They make no garbage, so the collector waits until they are done.
# msgspec needs `typing_extensions` only on older Pythons, and loading it would be a sixth of the wait.
_START = (
    "import gc, sys; gc.disable(); sys.path.append(sys.argv[2]); "
    "sys.modules['typing_extensions'] = None; import msgspec; del sys.modules['typing_extensions']; "
    "from profilelease.guard.main import main; main()"
)
_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


class LocalTransport(Transport):
    """It starts a guard at once. `ours` are the further fields of `Acquire`."""

    def __init__(self, options: LeaseOptions, program: str = "", **ours: Any) -> None:
        super().__init__(options, program)
        self._loss: Result | None = None
        self._guard = _Guard(Acquire(options, self._program, self._pid, **ours))

    def begin(self) -> Lease:
        try:
            logger = log()  # loaded while the guard starts
            granted = receive(self._guard.socket, SILENCE_S)
            if granted is None:
                raise StoreUnavailable("The guard stopped before it had a lease. Try again.")
            grant = wire.load(Grant, granted, reply=True)
        except BaseException:
            self._guard.close()
            raise
        self.lease = Lease(grant, lambda mark: self.explain(self._recover_without_guard(mark)))
        if sockets.is_ready(self.ending_fd, read=True):  # we were frozen while we waited
            raise self._lost("it could be used", self.end("task_failed", "LeaseLost"))
        logger.info("acquired %r", self.lease)
        return self.lease

    def hang_up(self) -> None:
        self._guard.hang_up()

    def close(self) -> None:
        self._guard.close()

    @property
    def ending_fd(self) -> int:
        return self._guard.socket.fileno()  # during a lease, a guard speaks or goes only when it ends

    def adopt(self, pid: int, is_running: Callable[[], bool]) -> None:
        self.lease._ask(calls.Adopt(pid), 10)

    def _end(self, cause: str | None, detail: str) -> Result:
        result = self._guard.finish(min(self.lease._granted.patience_s + 5, SILENCE_S), End(cause, detail))
        if (cause and result.outcome) or result.done or result.unreachable or result.refusal:
            return result
        found = self._recover_without_guard(None if cause else "finish")
        return result._replace(
            done=found.done, outcome=found.outcome or result.outcome, summary=found.summary or result.summary
        )

    def _recover_without_guard(self, mark: str | None) -> Result:
        """Have a new process recover the lease if need be, and enter our late `mark` in the trail."""
        if self._loss is None or mark == "finish":  # one late mark in the trail is enough
            lease = self.lease
            helper = _Guard(Recover(lease.profile, lease.token, mark, unresolved=lease.doubt is not None))
            self._loss = helper.finish(SILENCE_S)
        return self._loss


class _Guard:
    """A guard process, from its client's side."""

    def __init__(self, request: Acquire | Recover) -> None:
        machine.check_supported()
        line = wire.encode_request(request)
        self.socket, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-c", _START, str(theirs.fileno()), _FOLDER]
            self._process = spawning.start_detached(command, theirs.fileno())
        self._send(line)

    def finish(self, silence_s: float, last_word: End | None = None) -> Result:
        """Wait for its result, and close."""
        try:
            if last_word:
                self._send(wire.encode_request(last_word))
            return wire.load(Result, receive(self.socket, silence_s, ENDING_S) or {}, reply=True)
        except ProfileLeaseError:
            return Result()
        finally:
            self.close()

    def hang_up(self) -> None:
        """Unlike closing, this works when forked children have the socket too, and wakes a blocked reader."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self.socket.close()
        try:
            self._process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:  # it is still trying to reach the store
            threading.Thread(target=self._process.wait, daemon=True).start()
        spawning.reap_inherited()

    def _send(self, line: bytes) -> None:
        with contextlib.suppress(OSError):  # the reply, or its absence, tells what happened
            self.socket.sendall(line)


class Hold:
    """A lease on this host for the length of a `with` block. An exception in the block is no incident.

    After the block, `ended_cleanly` and `notice` say how the lease ended.
    """

    def __init__(self, kind: "LeaseKind", name: str, program: str, *, wait: float = 0, **ours: Any) -> None:
        policy = kind.policy
        options = LeaseOptions(
            name, wait=wait, headless=policy.browser != "window", max_runtime=policy.max_runtime_s
        )
        self._transport = LocalTransport(options, program, kind=kind, **ours)
        self.ended_cleanly = False
        self.notice = ""  # empty if it ended cleanly, and there is nothing to add

    def __enter__(self) -> Self:
        self.lease = self._transport.begin()
        self.ask = self.lease._ask
        self.adopt, self.ending_fd = self._transport.adopt, self._transport.ending_fd
        return self

    def __exit__(self, *exception: object) -> None:
        result = self._transport.end()
        self.ended_cleanly = result.done
        if result.summary or not self.ended_cleanly:
            self.notice = self._transport.explain(result)

    def check_ending(self) -> None:
        if not self.ended_cleanly:
            raise LeaseLost(f"The browser's lease did not end cleanly. {self.notice}")
