"""A case in one process and in no real time: the real `Lease` and guard, with a played browser and network."""

import asyncio
import contextlib
import itertools
import logging
import time
from functools import partial
from types import SimpleNamespace

import msgspec

from profilelease import Busy, ProfileLeaseError
from profilelease.client import lease as client
from profilelease.client.transport import Transport
from profilelease.core.change import Change
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.records import Options, Owner
from profilelease.core.recovery import verdicts
from profilelease.core.recovery.incidents import Ending
from profilelease.core.states import Cause
from profilelease.core.terms import Terms
from profilelease.guard import lifetime
from profilelease.guard.control.parent_socket import details
from profilelease.guard.control.worker import Worker
from profilelease.guard.life.supervisor import Supervisor
from profilelease.guard.writes import recorder
from profilelease.protocol import wire
from profilelease.protocol.options import LeaseOptions, TakeTab
from profilelease.services import questions
from profilelease.services.context import new_id
from profilelease.services.holder import Holder
from profilelease.services.recovery import lapsed_leases
from tests.proof.generated import worker
from tests.proof.generated.in_process.browser import Chromium
from tests.proof.generated.in_process.guard import NOWHERE, MemoryFleet, new_process_id, stand_ins
from tests.proof.generated.in_process.loop import Loop, Process, Stuck
from tests.proof.generated.site import LOGIN_PAGE
from tests.proof.generated.trial import Trial
from tests.proof.generated.worker import PERSON, PROFILE, BrowserFailed

MAX_WAIT_S = 120
_ADDRESSES = SimpleNamespace(cdp_url="", debugger_address="", shim=NOWHERE, proxy_url="", control_address="")
_EPOCH_S = 1.8e9


class _Killed(BaseException):
    """Unwinds a killed worker, none of whose calls is heard any more."""


def run(case):
    with contextlib.closing(Loop(case.seed)) as loop:
        errors = SimpleNamespace(
            error=lambda text, exc_info: loop.errors.append(exc_info),
            exception=lambda text: loop.errors.append(RuntimeError(text)),
        )
        with stand_ins(
            lambda *args: trial.lease.start_browser(*args),
            (client, "send", lambda control, call, timeout_s: trial.lease.mark(call.method, call.params())),
            (time, "sleep", lambda seconds: trial.sleep(seconds)),
            (time, "monotonic", loop.time),
            (time, "clock_gettime", lambda clock: loop.now),
            (time, "time", lambda: _EPOCH_S + loop.now),
            (lifetime, "_log", errors),
            (recorder, "_log", errors),
            (logging.getLogger("profilelease"), "disabled", True),
        ):
            trial = _InProcess(case, loop)
            record = trial.run()
    if loop.errors:
        raise loop.errors[0]
    return record


class _InProcess(Trial):
    """It is also the worker's world. The loop runs whenever the worker waits."""

    def __init__(self, case, loop):
        super().__init__(case)
        self.loop, self.kept_orders = loop, []
        self.fleet = MemoryFleet(PROFILE, Options(login_url=LOGIN_PAGE), on_event=self.site.note)
        self.lease = None
        self._killed = self._awaited = None  # futures

    def wait(self, work):
        """For the worker."""
        awaited, killed, loop = asyncio.ensure_future(work, loop=self.loop), self._killed, self.loop
        self._awaited = awaited
        awaited.add_done_callback(self._wake)
        timer = loop.call_later(MAX_WAIT_S, loop.stop)
        if not (killed and killed.done()):
            loop.run_forever()
        timer.cancel()
        self._awaited = None
        if killed and killed.done():
            raise _Killed
        if not awaited.done():
            raise Stuck
        return awaited.result()

    def _wake(self, awaited):
        if awaited is self._awaited:
            self.loop.stop()

    def sleep(self, seconds):
        self.loop.call_later(seconds, (over := self.loop.create_future()).set_result, None)
        self.wait(over)

    def work(self, job):
        self._killed, self.lease = self.loop.create_future(), None
        try:
            return job(self.case, self)
        except _Killed:
            return None
        finally:
            self._killed = None
            if self.lease:
                self.lease.wait_until_decided()

    def kill(self, after_s):
        killed = self._killed

        def strike():
            if killed and killed is self._killed and self.lease:
                self.site.note("the kill")
                killed.set_result(None)
                self.lease.lose_worker(with_guard=self.case.victim == "worker_and_guard")
                if self.loop.is_running():
                    self.loop.stop()

        self.loop.call_later(after_s, strike) if after_s else strike()

    def close_connections(self, host):
        """None stays open here."""

    def check_login(self):
        self.work(partial(worker.browse, kind=LeaseKind.CHECK))

    def rule(self, ruling):
        self.update(lambda situation: verdicts.resolve(situation, ruling, None, confirmed=True))

    def update(self, rule):
        return self.fleet.store.update(PROFILE, rule)

    @contextlib.contextmanager
    def acquire(self, profile, *, wait, task=None, verify_after=None, kind=LeaseKind.TASK):
        owner = Owner(label="worker", host="host", worker=new_process_id(), guard=new_process_id())
        terms = Terms(ttl_s=3600, verify_after_s=verify_after)
        request = LeaseRequest(id=new_id(), owner=owner, task=task, terms=terms, kind=kind)
        for waited_s in itertools.count():
            try:
                granted = self.update(lambda s: leases.grant(s, request, self.fleet.store.task(task)))
                break
            except Busy:
                if waited_s >= wait:
                    raise
                self.sleep(1)
        self.lease = transport = _Lease(self, Holder(self.fleet, granted, self.loop.now))
        try:
            yield transport.begin()
        except Exception as error:
            transport.leave(error)
            raise
        transport.leave(None)

    def connect(self, lease):
        return self.lease.connect()

    def ask(self, lease, person):
        def attend():
            while not (question := self.update(Change).profile.lease.question):
                self.sleep(0.5)
            with self.lease.connect(TakeTab(question.id, PERSON)) as call:
                if person(call):
                    questions.answer(self.fleet, question.id, by=PERSON)

        self.lease.while_asking = attend
        lease.ask("Please help", within=30)


class _Lease(Transport):
    """What joins a worker to its guard: the parent's socket, the control socket and the relay's endpoint."""

    ending_fd = adopt = hang_up = close = None

    def __init__(self, trial, holder):
        super().__init__(LeaseOptions(verify_after=holder.lease.terms.verify_after_s), "worker")
        self._trial, self._holder, self._guard = trial, holder, Process()
        self._supervisor = self._browser = self._client = self._result = None
        self.while_asking = None
        self._life = self._in_guard(self._live())

    def _in_guard(self, work):
        return self._guard.run(self._trial.loop.create_task, work)

    async def _live(self):
        parent = SimpleNamespace(reply=partial(setattr, self, "_result"))
        guard = Supervisor(
            self._holder, _ADDRESSES, parent, Worker(self._holder.lease.owner.worker), None, []
        )
        self._supervisor = guard
        ending = await guard.lifetime.ending()
        if ending := ending or await guard.shutdown.close() or await guard.shutdown.release():
            await guard.shutdown.recover(ending)

    def start_browser(self, pipe, exited):
        trial = self._trial
        carry = partial(
            self._supervisor._guard.gate.carry, site=trial.site, reuses=trial.case.connections == "reused"
        )
        self._browser = Chromium(pipe, self._guard, carry, trial.kept_orders, exited)
        return self._browser

    def begin(self):
        self._trial.sleep(0.1)
        self.lease = client.Lease(details(self._holder, _ADDRESSES))
        return self.lease

    def mark(self, method, params):
        async def answer():
            try:
                return await self._supervisor._calls.answer(method, params, lambda: True)
            except ProfileLeaseError as error:
                return wire.failure(error)

        self._trial.sleep(self._trial.loop.about(0.001))
        answering = self._in_guard(answer())
        if method == "ask":
            self.while_asking()
        return wire.raise_if_failed(self._trial.wait(answering))

    @contextlib.contextmanager
    def connect(self, as_person=None):
        trial, guard, numbers, replies = self._trial, self._supervisor, itertools.count(1), {}

        def hear(data):
            if reply := replies.pop((message := msgspec.json.decode(data)).get("id"), None):
                reply.set_result(message)

        def hang_up():
            while replies:
                replies.popitem()[1].set_result({"error": {"message": "The browser has gone."}})

        async def admit():
            if as_person:
                return await guard._questions.admit(as_person, hear, lambda: None)
            return await guard._relay.admit(await guard._browser.start(), hear, hang_up)

        def call(method, params, session=None):
            message = {"id": next(numbers), "method": method, "params": params, "sessionId": session}
            replies[message["id"]] = reply = trial.loop.create_future()
            trial.loop.call_soon(self._guard.run, relayed.received, msgspec.json.encode(message))
            if "error" in (answer := trial.wait(reply)):
                raise BrowserFailed(f"{method}: {answer['error']['message']}")
            return answer["result"]

        relayed = trial.wait(self._in_guard(admit()))
        try:
            yield call
        finally:
            trial.loop.call_soon(self._guard.run, relayed.leave)

    def _end(self, cause, detail):
        async def end():
            lifetime = self._supervisor.lifetime
            lifetime.cut_short(Cause(cause), detail) if cause else lifetime.end_normally()
            await self._life

        self._trial.wait(self._in_guard(end()))
        return self._result

    def lose_worker(self, *, with_guard):
        if not with_guard:
            self._guard.run(self._supervisor.lifetime.cut_short, Cause.WORKER_CRASHED)
            return
        self._guard.kill()
        self._supervisor._guard.gate.shut()
        if self._browser:
            self._browser.abort()

    def wait_until_decided(self):
        """If the guard was killed, this does what the next `acquire` would."""
        trial = self._trial
        if self._guard.alive:
            trial.wait(self._life)
        self._guard.kill()
        trial.sleep(0.3)
        if (profile := trial.fleet.store.read(PROFILE).profile).lease:
            ending = Ending(Cause.WORKER_CRASHED)
            recoverer = lapsed_leases.quarantine(trial.fleet, PROFILE, profile.token, ending)
            lapsed_leases.finish(recoverer or Holder(trial.fleet, trial.update(Change), trial.loop.now))
