"""The guard's answer to each call of `protocol/calls.py`, whichever way it came."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from profilelease.core.leasing import leases, progress
from profilelease.core.logins import login_status
from profilelease.core.records import LoginStatus, StoredCheckpoint
from profilelease.core.recovery import incidents, verdicts
from profilelease.core.states import Cause
from profilelease.core.writes import outcomes
from profilelease.core.writes.ledger import Step
from profilelease.guard.addresses import Addresses
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.browser.process import all_windows_closed, is_loading
from profilelease.guard.context import Guard
from profilelease.guard.control.chat import ChatMarks
from profilelease.guard.control.next_task import NextTask
from profilelease.guard.control.parent_socket import details, summary
from profilelease.guard.control.questions import Questions
from profilelease.guard.control.worker import Worker
from profilelease.guard.login import login_check
from profilelease.guard.task_state import Caller
from profilelease.host.clock import uptime_s
from profilelease.protocol import calls, wire
from profilelease.protocol.calls import By, Call
from profilelease.protocol.errors import Busy, InvalidInput, LeaseLost, NeedsReview, ProfileLeaseError
from profilelease.protocol.names import clip
from profilelease.protocol.results import Grant, Summary
from profilelease.protocol.wire import Message


def _gives_word(call: Call[Any]) -> bool:
    """Would it vouch for what the browser has sent? The worker cannot, for what a person is still doing."""
    if isinstance(call, calls.GetReport):
        return not call.peek
    return isinstance(call, calls.Checkpoint | calls.Resolve) or (isinstance(call, calls.EndStep) and call.ok)


class Calls:
    def __init__(
        self,
        guard: Guard,
        addresses: Addresses,
        worker: Worker,
        browser: Browser,
        next_task: NextTask,
        questions: Questions,
    ) -> None:
        self._guard, self._holder, self._store_writer = guard, guard.holder, guard.store_writer
        self._browser, self._recorder, self._next_task = browser, browser.recorder, next_task
        self._addresses, self._worker, self._questions = addresses, worker, questions
        self._chat = ChatMarks(guard, browser)
        self._under_way: list[str] = []  # the marks that are about the task
        self._by_worker = By.WORKER | By.OUTSIDER if guard.holder.lease.terms.outsider else By.WORKER

    def _handlers(self, caller: Caller) -> dict[type[Call[Any]], calls.Handler]:
        files = self._browser.transfers
        rows: list[tuple[type[Call[Any]], calls.Handler]] = [
            calls.GetLease.answered_by(self._get_lease),
            calls.Checkpoint.answered_by(self._checkpoint),
            calls.BeginStep.answered_by(lambda call: self._begin_step(call, caller)),
            calls.WaitForWrites.answered_by(self._begin_look),
            calls.EndStep.answered_by(self._end_step),
            calls.Resolve.answered_by(self._resolve),
            calls.Flag.answered_by(self._flag),
            calls.LoggedOut.answered_by(self._logged_out),
            calls.Rest.answered_by(self._rest),
            calls.NextTask.answered_by(self._go_to_next_task),
            calls.Denials.answered_by(self._denials),
            calls.BeginChat.answered_by(self._chat.begin),
            calls.BeginCall.answered_by(self._chat.begin_call),
            calls.GetReport.answered_by(self._chat.report),
            calls.Ask.answered_by(lambda call: self._questions.ask(call, caller)),
            calls.StopAsking.answered_by(self._questions.stop_asking),
            calls.Upload.answered_by(files.upload),
            calls.Download.answered_by(files.download),
            calls.RemoveFile.answered_by(files.remove),
            calls.MakeRoom.answered_by(files.make_room),
            calls.FindDownload.answered_by(files.find_download),
            calls.Describe.answered_by(self._describe),
            calls.Adopt.answered_by(self._worker.adopt),
            calls.Presence.answered_by(self._worker.report),
            calls.Drain.answered_by(self._worker.drain),
            calls.RemoteMark.answered_by(self._remote_mark),
            calls.CheckLogin.answered_by(self._last_check_of_login),
            calls.LoginCommandEnded.answered_by(self._login_command_ended),
            calls.UnansweredWrites.answered_by(self._unanswered_writes),
            calls.AwaitsSite.answered_by(self._awaits_site),
            calls.Window.answered_by(self._window),
        ]
        return dict(rows)

    async def answer(self, method: str, params: object, caller: Caller) -> Message:
        """A call on the control socket, which only this host's own processes can reach."""
        call = calls.load(method, params, self._by_worker | By.HOST)
        return await (self._handle if call.by is By.HOST else self._mark)(call, caller)

    async def mark(self, method: str, params: object, caller: Caller) -> Message:
        """A call that came over CDP, or through a server."""
        return await self._mark(calls.load(method, params, self._by_worker), caller)

    async def _mark(self, call: Call[Any], caller: Caller) -> Message:
        try:
            with self._one_task_at_a_time(call):
                result = await self._handle(call, caller)
        except ProfileLeaseError as error:
            task = self._holder.task
            error.profile = error.profile or self._holder.name
            error.task = error.task or (task.id if task and task.named else None)
            raise
        except Exception as error:  # it may be half made, and its caller must not wait for ever
            self._guard.lifetime.fail(error)
            raise incidents.lease_lost(self._holder.name, None, None) from None
        warnings = self._guard.warnings.take()
        return result | {"warnings": warnings} if warnings else result

    async def _handle(self, call: Call[Any], caller: Caller) -> Message:
        reply = await self._handlers(caller)[type(call)](call)
        return wire.dump(reply) if isinstance(reply, tuple) else reply or {}

    @property
    def changing_task(self) -> bool:
        return calls.NextTask.method in self._under_way

    @contextlib.contextmanager
    def _one_task_at_a_time(self, call: Call[Any]) -> Iterator[None]:
        """A mark that raced with `nextTask` could give one task the other's checkpoint."""
        if not call.about_task:
            yield
            return
        if self.changing_task or (self._under_way and isinstance(call, calls.NextTask)):
            raise InvalidInput(
                f"{call.method} came while {self._under_way[0]} was under way, so it is unclear which task is meant. "
                "Let every mark of one task return before you go on to the next."
            )
        if self._guard.task.person and _gives_word(call):
            raise Busy(
                f"{call.method} came while a person has the task's tab. Wait until `ask` has returned."
            )
        self._under_way.append(call.method)
        try:
            yield
        finally:
            self._under_way.remove(call.method)

    # The marks

    async def _get_lease(self, call: calls.GetLease) -> Summary:
        await self._store_writer.commit(leases.check_token)
        return summary(self._holder, call.step)

    async def _go_to_next_task(self, call: calls.NextTask) -> Summary:
        if call.task and self._worker.last_step_s is not None:
            await self._next_task.go_to(None)
            raise Busy(
                "The server is stopping. Leave the lease, and acquire the profile again.", task=call.task
            )
        await self._next_task.go_to(call.task)
        return summary(self._holder)

    async def _denials(self, call: calls.Denials) -> calls.Denied:
        return calls.Denied(tuple(self._guard.task.denials))

    async def _checkpoint(self, call: calls.Checkpoint) -> None:
        try:
            data = json.dumps(call.data, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
            data.encode()
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"The checkpoint's data is not JSON ({error}). Pass plain values.") from None
        asked_at = self._recorder.moment
        await self._browser.wait_for_approvals()
        await self._browser.wait_for_writes()
        await self._browser.save_login()
        await self._recorder.checkpoint(StoredCheckpoint(call.name, data), asked_at)

    async def _begin_step(self, call: calls.BeginStep, caller: Caller) -> None:
        step = Step(call.name, call.sensitive, call.repeatable)
        if step.sensitive:
            await self._browser.wait_for_approvals()  # an earlier write's denial is not this step's
            await self._browser.save_cookies()
            self._browser.screenshots.sensitive_step_begins()
            self._check_time_for(step)
        await self._recorder.begin_step(step, caller)

    def _check_time_for(self, step: Step) -> None:
        """The lease ends too, so that a worker which ignores the error cannot call its task done."""
        if self._worker.last_step_s is not None and uptime_s() >= self._worker.last_step_s:
            self._guard.lifetime.cut_short(Cause.TASK_FAILED, "the server was stopped")
            raise LeaseLost(
                f"The server is stopping, so the step '{step.name}' has not begun, and the lease is over. "
                "Deliver the task again."
            )

    async def _end_step(self, call: calls.EndStep) -> None:
        name, ok, confirmed = call.name, call.ok, call.confirmed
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

    async def _begin_look(self, call: calls.WaitForWrites) -> None:
        await self._wait_for_writes()
        self._guard.task.looking = True

    async def _wait_for_writes(self) -> None:
        if self._browser.running:
            await self._recorder.wait_for_first_write()
            await self._browser.wait_for_work()

    async def _resolve(self, call: calls.Resolve) -> None:
        holder = self._holder
        if not holder.doubt:
            raise InvalidInput("This lease has no doubt to resolve. Call resolve only `if lease.doubt`.")
        if not call.went_through and (refused := self._guard.task.blinded_by):
            raise NeedsReview(
                f"The doubt stays, because {refused.label} was refused while the task looked, and the site may "
                f"seem to show no effect for that reason.{outcomes.if_noise(refused)}"
            )
        if holder.profile.options.has_check:  # a logged-out page shows no order either
            found = await self._check_login(leave_open=False)
            if found.status == LoginStatus.UNKNOWN:
                raise NeedsReview(f"The doubt stays, as the login could not be shown to work. {found.reason}")
        if holder.profile.login.logged_out:
            raise login_status.needs_login(holder.profile)
        await self._store_writer.commit(verdicts.resolve_own, call.went_through, clip(call.note))
        holder.doubt = None

    async def _flag(self, call: calls.Flag) -> None:
        await self._store_writer.commit(progress.flag, call.reason)

    async def _logged_out(self, call: calls.LoggedOut) -> None:
        reason = f"The worker said: {call.reason}"
        await self._store_writer.commit(leases.login, LoginStatus.LOGGED_OUT, reason)
        raise login_status.needs_login(self._holder.profile)

    async def _rest(self, call: calls.Rest) -> None:
        await self._store_writer.commit(leases.rest, call.seconds, call.reason)

    # Our own calls

    async def _describe(self, call: calls.Describe) -> Grant:
        return details(self._holder, self._addresses)

    async def _remote_mark(self, call: calls.RemoteMark) -> Message:
        return await self.mark(call.name, call.body, self._worker.caller(call.caller))

    async def _last_check_of_login(self, call: calls.CheckLogin) -> calls.Finding:
        return await self._check_login(leave_open=True)

    async def _check_login(self, *, leave_open: bool) -> calls.Finding:
        """Run the profile's check, and record what it found. `leave_open`: the lease ends next."""
        pipe = (await self._browser.start()).pipe
        await self._browser.save_login()  # which brings the copy of sessionStorage up to date
        scripts = self._browser.session_storage_scripts
        options = self._holder.profile.options
        with self._guard.limits.except_for(options.check_url or ""):
            found, tab = await login_check.check(pipe, options, scripts)
            await self._browser.wait_for_writes()  # the page may be refreshing its token
            await self._browser.save_cookies()
            if not leave_open:
                pipe.notify("Target.closeTarget", {"targetId": tab})
        found = login_status.weighed(self._holder.profile.login, found)
        await self._store_writer.commit(leases.check_ended, found, leave_open)
        return calls.Finding(found.status.value, found.reason)

    async def _login_command_ended(self, call: calls.LoginCommandEnded) -> None:
        await self._store_writer.commit(leases.login_command_ended, call.succeeded)

    async def _unanswered_writes(self, call: calls.UnansweredWrites | calls.AwaitsSite) -> calls.Unanswered:
        before = self._recorder.open_writes.unanswered
        await self._browser.wait_for_writes()
        after = self._recorder.open_writes.unanswered
        reads = self._recorder.open_reads.awaited
        return calls.Unanswered(tuple(after), tuple(reads), settled=not (before or after or reads))

    async def _awaits_site(self, call: calls.AwaitsSite) -> calls.Awaited:
        loading = await is_loading(self._browser.running) or bool(self._recorder.open_reads.awaited)
        return calls.Awaited(loading or not (await self._unanswered_writes(call)).settled)

    async def _window(self, call: calls.Window) -> None:
        running = await self._browser.start()
        if call.url:
            await running.pipe.call("Target.createTarget", {"url": call.url})
        await all_windows_closed(running)
