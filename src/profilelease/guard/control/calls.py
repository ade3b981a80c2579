"""A worker's marks, whether they come from a `Lease` or as `ProfileLease.*` CDP calls."""

import contextlib
import json
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import Any

from profilelease.core import leases, login_marks, logins, progress, verdicts
from profilelease.core.errors import InvalidInput, NeedsReview, ProfileLeaseError
from profilelease.core.messages import Message
from profilelease.core.names import check_name, clip, printable
from profilelease.core.records import LoginStatus, StoredCheckpoint
from profilelease.core.terms import check_seconds
from profilelease.core.writes import outcomes
from profilelease.core.writes.ledger import Step
from profilelease.fleet.holding.holder import Holder
from profilelease.guard.addresses import Addresses
from profilelease.guard.browser import login_check, windows
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.control.details import details, summary
from profilelease.guard.control.next_task import NextTask
from profilelease.guard.control.worker import Worker
from profilelease.guard.store_writer import StoreWriter
from profilelease.guard.writes.counter import Counter
from profilelease.guard.writes.recorder import Recorder
from profilelease.guard.writes.repeatable_steps import Caller

# A key that is misspelt must not be ignored: `sensitve` would make an ordinary step of a payment.
_KEYS = {
    "checkpoint": ("name", "data"),
    "beginStep": ("name", "sensitive", "repeatable"),
    "endStep": ("name", "ok", "confirmed"),
    "flag": ("reason",),
    "resolve": ("went_through", "note"),
    "loggedOut": ("reason",),
    "rest": ("seconds", "reason"),
    "nextTask": ("task",),
    "upload": ("name", "file", "data"),
    "download": ("file", "offset"),
    "removeFile": ("file",),
}
_ABOUT_NO_TASK = ("getLease", "denials", "rest", "upload", "download", "removeFile")


class Calls:
    def __init__(
        self,
        holder: Holder,
        addresses: Addresses,
        worker: Worker,
        store_writer: StoreWriter,
        browser: Browser,
        recorder: Recorder,
        counter: Counter,
        next_task: NextTask,
    ) -> None:
        self._holder, self._store_writer, self._browser = holder, store_writer, browser
        self._recorder, self._counter, self._next_task = recorder, counter, next_task
        self._addresses, self._worker = addresses, worker
        self._under_way: list[str] = []  # the marks that are about the task

    async def answer(self, method: str, params: Message, caller: Caller) -> Message:
        if method == "describe":
            return details(self._holder, self._addresses)
        if method == "adopt":  # `run` names its program, whose freezing must stop the heartbeat too
            self._worker.adopt(params["pid"])
            return {}
        if method == "presence":
            self._worker.report(params["heard_s"], params["absent"])
            return {}
        if method == "mark":  # a remote worker's, which must reach none of the methods here
            remote_caller = self._worker.caller(params["caller"])
            return await self.mark(params["method"], params["params"], remote_caller)
        if method == "checkLogin":
            return await self.check_login(leave_open=True)
        if method == "loginCommandEnded":
            await self._store_writer.commit(login_marks.login_command_ended, params["succeeded"])
            return {}
        if method == "unansweredWrites":
            return await self._unanswered_writes()
        if method == "awaitsSite":
            loading = await windows.is_loading(self._browser.running)
            return {"awaits": loading or not (await self._unanswered_writes())["settled"]}
        if method == "window":
            return await self._window(params["url"])
        return await self.mark(method, params, caller)

    async def _unanswered_writes(self) -> Message:
        """They are settled only after a look at which none ended: an answer may cause the next write."""
        before = self._recorder.open_writes.unanswered
        await self._browser.wait_for_writes()
        after = self._recorder.open_writes.unanswered
        return {"writes": after, "settled": not (before or after)}

    async def _window(self, url: str | None) -> Message:
        running = await self._browser.start()
        if url:
            await running.pipe.call("Target.createTarget", {"url": url})
        await windows.all_closed(running)
        return {}

    async def mark(self, method: str, params: Any, caller: Caller) -> Message:
        methods: dict[str, Callable[[Message], Awaitable[Message | None]]] = {
            "getLease": self._get_lease,
            "checkpoint": self._checkpoint,
            "beginStep": partial(self._begin_step, caller),
            "endStep": self._end_step,
            "waitForWrites": self._begin_look,
            "flag": self._flag,
            "resolve": self._resolve,
            "loggedOut": self._logged_out,
            "rest": self._rest,
            "denials": self._denials,
            "nextTask": self._go_to_next_task,
        }
        if self._holder.lease.terms.outsider:
            files = self._browser.transfers
            methods |= {"upload": files.upload, "download": files.download, "removeFile": files.remove}
        if method not in methods or not isinstance(params, dict):
            raise InvalidInput(f"ProfileLease has the methods {', '.join(methods)}, each with an object.")
        if unknown := [key for key in params if key not in _KEYS.get(method, ())]:
            known = ", ".join(_KEYS.get(method, ())) or "none"
            raise InvalidInput(
                f"{method} has no parameter '{printable(unknown[0][:80])}'. It takes: {known}."
            )
        try:
            with self._one_task_at_a_time(method):
                result = await methods[method](params) or {}
        except ProfileLeaseError as error:
            task = self._holder.task
            error.profile = error.profile or self._holder.name
            error.task = error.task or (task.id if task and task.named else None)
            raise
        warnings = self._counter.take_warnings()
        return result | {"warnings": warnings} if warnings else result

    @property
    def changing_task(self) -> bool:
        return "nextTask" in self._under_way

    @contextlib.contextmanager
    def _one_task_at_a_time(self, method: str) -> Iterator[None]:
        """A mark that raced with `nextTask` could give one task the other's checkpoint."""
        if method in _ABOUT_NO_TASK:
            yield
            return
        if self.changing_task or (self._under_way and method == "nextTask"):
            raise InvalidInput(
                f"{method} came while {self._under_way[0]} was under way, so it is unclear which task is meant. "
                "Let every mark of one task return before you go on to the next."
            )
        self._under_way.append(method)
        try:
            yield
        finally:
            self._under_way.remove(method)

    async def check_login(self, *, leave_open: bool) -> Message:
        """Run the profile's check, and record what it found. `leave_open`: the lease ends next."""
        pipe = (await self._browser.start()).pipe
        await self._browser.save_login()  # which brings the copy of sessionStorage up to date
        scripts = self._browser.session_storage_scripts
        found, tab = await login_check.check(pipe, self._holder.profile.options, scripts)
        await self._browser.wait_for_writes()  # the page may be refreshing its token
        await self._browser.save_cookies()
        if not leave_open:
            pipe.notify("Target.closeTarget", {"targetId": tab})
        found = logins.weighed(self._holder.profile.login, found)
        await self._store_writer.commit(login_marks.check_ended, found, leave_open)
        return {"status": found.status, "reason": found.reason}

    async def _get_lease(self, params: Message) -> Message | None:
        await self._store_writer.commit(leases.check_token)
        return summary(self._holder)

    async def _go_to_next_task(self, params: Message) -> Message | None:
        task = params.get("task", ...)
        if task is ...:
            raise InvalidInput("nextTask needs `task`: the next task's id, or null for none.")
        await self._next_task.go_to(None if task is None else check_name("task", task))
        return summary(self._holder)

    async def _denials(self, params: Message) -> Message | None:
        return {"denials": [denial._asdict() for denial in self._recorder.held_writes.denials]}

    async def _checkpoint(self, params: Message) -> Message | None:
        try:
            data = json.dumps(params.get("data"), allow_nan=False, ensure_ascii=False, separators=(",", ":"))
            data.encode()
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"The checkpoint's data is not JSON ({error}). Pass plain values.") from None
        checkpoint = StoredCheckpoint(check_name("checkpoint's name", params.get("name")), data)
        asked_at = self._recorder.moment
        await self._browser.wait_for_approvals()
        await self._browser.wait_for_writes()
        await self._browser.save_login()
        await self._recorder.checkpoint(checkpoint, asked_at)
        return None

    async def _begin_step(self, caller: Caller, params: Message) -> Message | None:
        name = check_name("step's name", params.get("name"))
        step = Step(name, _switch(params, "sensitive", False), _switch(params, "repeatable", False))
        if step.sensitive:
            await self._browser.wait_for_approvals()  # an earlier write's denial is not this step's
            await self._browser.save_cookies()
            await self._browser.save_screenshot()
        await self._recorder.begin_step(step, caller)
        return None

    async def _end_step(self, params: Message) -> Message | None:
        name, ok = check_name("step's name", params.get("name")), _switch(params, "ok", True)
        confirmed = _switch(params, "confirmed", None) if "confirmed" in params else None
        task, save = self._holder.task, self._browser.save_cookies
        sensitive = bool(task and Step(name, sensitive=True) in task.ledger.running)
        if confirmed is not None and not (ok and sensitive):
            raise InvalidInput(
                "`confirmed` is for a sensitive step that is running, and ends well. Leave it out."
            )
        if ok and sensitive and self._browser.running:
            save = self._browser.save_login
            if confirmed is None:
                await self._wait_for_writes()
        elif ok:
            await self._browser.wait_for_approvals()
        await self._recorder.end_step(name, ok, save(), confirmed=confirmed)
        return None

    async def _begin_look(self, params: Message) -> Message | None:
        await self._wait_for_writes()
        self._recorder.classifier.looking = True
        return None

    async def _wait_for_writes(self) -> None:
        if self._browser.running:
            await self._recorder.wait_for_first_write()
            await self._browser.wait_for_approvals()
            await self._browser.wait_for_writes()
            # A delayed save that came after its step would be an ordinary write, which a page may repeat.
            if await self._recorder.activity.wait_for_delayed_saves():
                await self._browser.wait_for_approvals()
                await self._browser.wait_for_writes()

    async def _resolve(self, params: Message) -> Message | None:
        holder, note = self._holder, params.get("note", "")
        if not holder.doubt:
            raise InvalidInput("This lease has no doubt to resolve. Call resolve only `if lease.doubt`.")
        if not isinstance(note, str):
            raise InvalidInput("The note must be text. Say where you looked.")
        went_through = _switch(params, "went_through", None)
        if not went_through and (refused := self._recorder.classifier.blinded_by):
            raise NeedsReview(
                f"The doubt stays, because {refused.label} was refused while the task looked, and the site may "
                f"seem to show no effect for that reason.{outcomes.if_noise(refused)}"
            )
        if holder.profile.options.has_check:  # a logged-out page shows no order either
            found = await self.check_login(leave_open=False)
            if found["status"] is LoginStatus.UNKNOWN:
                raise NeedsReview(
                    f"The doubt stays, as the login could not be shown to work. {found['reason']}"
                )
        if holder.profile.login.logged_out:
            raise logins.needs_login(holder.profile)
        await self._store_writer.commit(verdicts.resolve_own, went_through, clip(note))
        holder.doubt = None
        return None

    async def _flag(self, params: Message) -> Message | None:
        reason = _reason(params, "A flag needs a reason, as text. Say what the reviewer should look at.")
        await self._store_writer.commit(progress.flag, reason)
        return None

    async def _logged_out(self, params: Message) -> Message | None:
        reason = _reason(params, "That needs a reason, as text. Say what the page showed.")
        await self._store_writer.commit(
            login_marks.login, LoginStatus.LOGGED_OUT, f"The worker said: {reason}"
        )
        raise logins.needs_login(self._holder.profile)

    async def _rest(self, params: Message) -> Message | None:
        seconds = check_seconds("seconds", params.get("seconds"))
        reason = _reason(params, "A rest needs a reason, as text. Say what the site answered.")
        await self._store_writer.commit(login_marks.rest, seconds, reason)
        return None


def _reason(params: Message, advice: str) -> str:
    reason = params.get("reason")
    if not isinstance(reason, str) or not reason.strip():
        raise InvalidInput(advice)
    return clip(reason)


def _switch(params: Message, name: str, default: bool | None) -> bool:
    value = params.get(name, default)
    if not isinstance(value, bool):
        raise InvalidInput(f"`{name}` must be true or false.")
    return value
