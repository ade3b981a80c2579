"""`Lease`: what a worker holds."""

import contextlib
import logging
import os
import threading
import unicodedata
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

from profilelease.client.guard_process import encode, receive
from profilelease.core import hints
from profilelease.core.errors import InvalidInput, LeaseLost, ProfileLeaseError
from profilelease.core.messages import Message
from profilelease.host.sockets import connect_locally
from profilelease.protocol.results import Checkpoint, Denial, Doubt, DoubtedWrite

GUARD_VARIABLE = "PROFILELEASE_GUARD"
MAX_MARKS_AT_ONCE = 16
_ADDRESSES = ("cdp_url", "debugger_address", "executable_path", "user_data_dir", "proxy_url")
_MARK_MARGIN_S = 30.0  # for cookies, a screenshot and open writes, on top of waiting for the store

_log = logging.getLogger("profilelease")


def _doubt(told: Message) -> Doubt:
    writes = tuple(DoubtedWrite(**write) for write in told["writes"])
    return Doubt(told["incident"], told["reason"], told["step"], writes)


class LeaseDetails:
    """What was granted, and the ways to reach the browser."""

    cdp_url: str
    debugger_address: str
    executable_path: str
    user_data_dir: str
    proxy_url: str

    def __init__(self, granted: Message) -> None:
        self.profile: str = granted["profile"]
        self.token: int = granted["token"]
        self._take_on(granted)
        self.doubt: Doubt | None = _doubt(granted["doubt"]) if granted.get("doubt") else None
        self._launch_options: Callable[[], dict[str, Any]] | None = granted.get("launch_options")
        vars(self).update({name: granted[name] for name in _ADDRESSES if name in granted})

    if not TYPE_CHECKING:  # a misspelled name must stay an error there

        def __getattr__(self, name):
            if name in _ADDRESSES:
                raise InvalidInput(
                    f"This lease's browser runs on a server, so it has no {name} here. Use lease.cdp_url, as in "
                    "playwright.chromium.connect_over_cdp(lease.cdp_url).contexts[0]."
                )
            return super().__getattribute__(name)

    def _take_on(self, told: Message) -> None:
        self.task: str | None = told["task"]
        self.attempt: int = told["attempt"]
        self.resume: Checkpoint | None = Checkpoint(**told["resume"]) if told["resume"] else None

    @property
    def playwright_options(self) -> dict[str, Any]:
        """For `launch_persistent_context(**lease.playwright_options)`."""
        if self._launch_options:
            return self._launch_options()
        return {
            "user_data_dir": self.user_data_dir,
            "executable_path": self.executable_path,
            "proxy": {"server": self.proxy_url},
        }

    def __repr__(self) -> str:
        return f"<Lease on {self.profile!r}, task {self.task!r}, token {self.token}>"


class Lease(LeaseDetails):
    """One profile, for one task at a time. Its methods may be called from any thread or forked child."""

    def __init__(self, granted: Message, explain_loss: Callable[[str], str] | None = None) -> None:
        super().__init__(granted)
        self._granted = granted
        self._control: str = granted["control"]
        self._patience_s: float = granted["patience_s"] + _MARK_MARGIN_S
        self._explain_loss = explain_loss
        self._turns: dict[int, threading.Semaphore] = {}  # by process, as a fork copies a held one

    def checkpoint(self, name: str, data: Any = None) -> None:
        """All before this is finished, and continuing from here is safe. `data` is JSON, up to 1 MB."""
        self._call("checkpoint", {"name": name, "data": data})

    @contextlib.contextmanager
    def step(self, name: str, *, sensitive: bool = False, repeatable: bool = False) -> Iterator[None]:
        """A named part of the task, on disk before its body runs.

        A sensitive step never starts twice. What a repeatable one sends may be sent again.
        """
        self._begin_step(name, sensitive, repeatable)
        try:
            yield
        except BaseException as error:
            self._end_step(name, error)
            raise
        self._end_step(name, None)

    def once(
        self,
        name: str,
        action: Callable[[], object],
        *,
        check: Callable[[], bool],
        prepare: Callable[[], object] | None = None,
        within: float = 10,
    ) -> None:
        """Do `action` exactly once for this task, in a sensitive step, however often the task is delivered.

        `check` looks at the site, and says whether the effect is there. It is asked for up to `within` seconds
        after the action, and before it in a later attempt. `prepare` may run again.
        """
        from profilelease.client import once

        once.blocking(self, name, action, check, prepare, within)

    def finished(self, name: str) -> bool:
        """Did this task finish that step? Starting over forgets those that are not sensitive."""
        return unicodedata.normalize("NFC", name) in self._call("getLease", {})["finished"]

    def resolve(self, went_through: bool, note: str = "") -> None:
        """Settle `doubt` by what the site shows. If the step went through, it counts as finished."""
        self._call("resolve", {"went_through": went_through, "note": note})
        self.doubt = None

    def flag(self, reason: str) -> None:
        """Send the profile to review when the lease ends."""
        self._call("flag", {"reason": reason})

    def logged_out(self, reason: str) -> NoReturn:
        """Take the profile out of use until it is logged in again. Raises `NeedsLogin`: the task is not done."""
        self._call("loggedOut", {"reason": reason})
        raise AssertionError("the guard answers with NeedsLogin")

    def rest(self, seconds: float, reason: str) -> None:
        """The site said "slow down": after this lease, the profile gets no task until that time has passed."""
        self._call("rest", {"seconds": seconds, "reason": reason})

    def next_task(self, task: str | None) -> None:
        """Record the present task as done and begin `task`, in one commit. The browser stays as it is.

        If `task` is refused, as `acquire` would refuse it, or is `None`, the lease goes on with no task.
        """
        try:
            self._take_on(self._call("nextTask", {"task": task}))
        except LeaseLost:
            raise
        except ProfileLeaseError:
            with contextlib.suppress(ProfileLeaseError):  # the present task may be over all the same
                self._take_on(self._call("getLease", {}))
            raise

    def denials(self) -> list[Denial]:
        """This task's writes that waited for approval and never left, each with who denied it and why."""
        return [Denial(**denial) for denial in self._call("denials", {})["denials"]]

    def check(self) -> None:
        """Raise `LeaseLost` if the lease is over."""
        self._call("getLease", {})

    def _begin_step(self, name: str, sensitive: bool, repeatable: bool) -> None:
        self._call("beginStep", {"name": name, "sensitive": bool(sensitive), "repeatable": bool(repeatable)})

    def _end_step(self, name: str, error: BaseException | None) -> None:
        try:
            self._call("endStep", {"name": name, "ok": error is None})
        except ProfileLeaseError:
            if error is None:  # else it is unfinished either way, and that error matters more
                raise

    def _call(self, method: str, params: Message) -> Message:
        # A mark's patience begins with its turn, so that a crowd of them is never taken for a lost guard.
        with self._turns.setdefault(os.getpid(), threading.Semaphore(MAX_MARKS_AT_ONCE)):
            reply = ask(self._control, method, params, self._patience_s)
        if reply is None:
            rest = self._explain_loss(method) if self._explain_loss else hints.see(self.profile)
            raise LeaseLost(
                f"The lease on '{self.profile}' is over. {rest}", profile=self.profile, task=self.task
            )
        for warning in reply.get("warnings", ()):
            _log.warning("%s", warning)
        return reply


def ask(control: str, method: str, params: Message, timeout_s: float | None) -> Message | None:
    """One call to a guard. None if it is gone or ending."""
    if control.startswith("http"):
        from profilelease.client.remote import marks

        return marks.ask(control, method, params, timeout_s or _MARK_MARGIN_S)
    address, secret = control.rsplit(" ", 1)
    line = encode({"secret": secret, "method": method, "params": params})
    with contextlib.suppress(OSError), connect_locally(address, _MARK_MARGIN_S) as connection:
        connection.sendall(line)
        return receive(connection, timeout_s)
    return None


def current() -> Lease:
    """The lease of a process that was started by `profilelease run`."""
    control = os.environ.get(GUARD_VARIABLE, "")
    if " " not in control and not control.startswith("http"):
        raise InvalidInput("This process has no lease. Start it with: profilelease run NAME -- COMMAND")
    granted = ask(control, "describe", {}, _MARK_MARGIN_S)
    if granted is None:
        name = os.environ.get("PROFILELEASE_PROFILE", "NAME")
        raise LeaseLost(f"The lease on '{name}' is over. {hints.see(name)}", profile=name)
    return Lease(granted)
