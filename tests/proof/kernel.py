"""A simulated operating system: hosts, processes, threads and time, all driven by one seed.

Only the lowest seam is replaced: the clock, sleeping, threads, randomness and the process table. Files and
their kernel locks are real. A thread runs until it sleeps or calls the store, and that is one step.
"""

import concurrent.futures
import heapq
import itertools
import os
import random
import signal
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest.mock import patch

from greenlet import getcurrent, greenlet

from profilelease.core.processes import Liveness, ProcessId
from profilelease.host import process, procfs
from profilelease.host.locks import FileLock
from profilelease.services import holder
from profilelease.storage import objects

LEAST_SLEEP_S = 0.15  # any sleep may overrun, and polling every 10 ms would spend the steps on nothing


class Killed(BaseException):
    """Unwinds a dead process's threads. They can no longer sleep or reach the store."""


@dataclass(eq=False)
class Host:
    name: str
    clock_rate: float = 1.0
    boots: int = 0
    fleet: object = None
    down_until: float = 0.0
    cut_until: float = 0.0  # from the store

    @property
    def boot_id(self):
        return f"{self.name}-{self.boots}"


@dataclass(eq=False)
class Process:
    id: ProcessId
    host: Host
    role: str
    state: Liveness = Liveness.RUNNING
    handles_term: bool = False
    told_to_end: bool = False
    threads: list = field(default_factory=list)
    parked: list = field(default_factory=list)
    locks: list = field(default_factory=list)

    @property
    def running(self):
        return self.state is Liveness.RUNNING

    def __repr__(self):
        return f"{self.role} {self.id.pid} on {self.host.name}"


class Kernel:
    def __init__(self, seed):
        self.now = 0.0
        self.steps = 0
        self.alive = {}
        self._entropy = random.Random(f"entropy {seed}")
        self._pids = itertools.count(2)
        self._order = itertools.count()
        self._due = []
        self._scheduler = getcurrent()

    @property
    def me(self):
        return getcurrent().process

    def start(self, host, role, main=None):
        """A new process. It exits when `main` returns."""
        pid = next(self._pids)
        started = self.alive[pid] = Process(ProcessId(host.boot_id, 1, pid, pid), host, role)
        if main:
            self.thread(started, lambda: (main(), self.kill(started)))
        return started

    def thread(self, owner, main):
        def run():
            try:
                main()
            except BaseException:
                if owner.state is not Liveness.DEAD:
                    raise

        thread = greenlet(run, self._scheduler)
        thread.process = owner
        owner.threads = [each for each in owner.threads if not each.dead] + [thread]
        self.later(0, thread)

    def later(self, delay_s, what):
        """`what` is a thread to wake, or a function that does not sleep."""
        heapq.heappush(self._due, (self.now + delay_s, next(self._order), what))

    def sleep(self, seconds):
        if self.me.state is Liveness.DEAD:
            raise Killed
        self.later(seconds, getcurrent())
        self._scheduler.switch()

    def step(self):
        self.now, _, what = heapq.heappop(self._due)
        if not isinstance(what, greenlet):
            what()
        elif what.process.state is Liveness.STOPPED:
            what.process.parked.append(what)
        elif what.process.state is Liveness.RUNNING:
            self.steps += 1
            what.switch()

    def kill(self, victim):
        victim.state = Liveness.DEAD
        self.alive.pop(victim.id.pid, None)
        for thread in victim.threads:
            if thread and thread is not getcurrent():
                thread.parent = getcurrent()
                thread.throw(Killed)
        for lock in victim.locks:
            lock.close()

    def freeze(self, victim):
        if victim.state is Liveness.RUNNING:
            victim.state = Liveness.STOPPED

    def thaw(self, victim):
        if victim.state is Liveness.STOPPED:
            victim.state = Liveness.RUNNING
            while victim.parked:
                self.later(0, victim.parked.pop())

    def reboot(self, host):
        for victim in [each for each in self.alive.values() if each.host is host]:
            self.kill(victim)
        host.boots += 1

    @contextmanager
    def installed(self):
        """Inside this block the product runs on this kernel. No real process can be signalled."""
        open_lock = FileLock.__init__

        def tracked_lock(lock, *args, **kwargs):
            open_lock(lock, *args, **kwargs)
            self.me.locks = [each for each in self.me.locks if each.fd >= 0] + [lock]

        table = SimpleNamespace(
            boot_id=lambda: self.me.host.boot_id, pid_namespace=lambda: 1, status=self._status, pids=list
        )
        threads = SimpleNamespace(**vars(holder.threading) | {"Thread": self._thread, "Event": self._event})
        replacements = [
            (time, "clock_gettime", lambda clock: self.now * self.me.host.clock_rate),
            (time, "sleep", lambda seconds: self.sleep(max(seconds, LEAST_SLEEP_S))),
            (os, "urandom", self._entropy.randbytes),
            (process, "system", table),
            (process, "own_id", lambda: self.me.id),
            (process, "send_signal", self._send_signal),
            (holder, "threading", threads),
            (concurrent.futures, "ThreadPoolExecutor", OneAtATime),
            (objects, "ThreadPoolExecutor", OneAtATime),  # it has the name from before
            (FileLock, "__init__", tracked_lock),
        ]
        with ExitStack() as stack:
            for replacement in replacements:
                stack.enter_context(patch.object(*replacement))
            self._scheduler.process = self.start(Host("outside"), "simulator")
            del self.alive[self.me.id.pid]
            try:
                yield self
            finally:
                for victim in list(self.alive.values()):
                    self.kill(victim)

    def _status(self, pid):
        state = self.alive[pid].state if pid in self.alive else Liveness.DEAD
        return procfs.Status("simulated", state, 1, pid, pid)

    def _send_signal(self, target, number):
        victim = self.alive.get(target.pid)
        if victim is None or victim.host is not self.me.host:
            return False
        if number == signal.SIGCONT:
            self.thaw(victim)
        elif number != signal.SIGKILL and victim.handles_term:
            victim.told_to_end = True
        else:
            self.kill(victim)
        return True

    def _thread(self, target, **_):
        return SimpleNamespace(start=lambda: self.thread(self.me, target))

    def _event(self):
        flag = []

        def wait(timeout_s):
            if not flag:
                self.sleep(max(timeout_s, LEAST_SLEEP_S))
            return bool(flag)

        return SimpleNamespace(set=lambda: flag.append(1), is_set=lambda: bool(flag), wait=wait)


class OneAtATime(concurrent.futures.Executor):
    def __init__(self, *_, **__):
        pass

    def submit(self, work, /, *args, **kwargs):
        future = concurrent.futures.Future()
        try:
            future.set_result(work(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future
