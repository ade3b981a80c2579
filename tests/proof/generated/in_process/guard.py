"""The real guard, as its supervisor wires it, less all that touches a file, a socket, a thread or a process."""

import asyncio
import inspect
import itertools
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from msgspec.structs import replace
from pyrage import x25519

from profilelease.browsers import chromium
from profilelease.core.change import Situation
from profilelease.core.processes import ProcessId
from profilelease.core.records import Evidence, Profile, Stop
from profilelease.guard.browser import lifecycle
from profilelease.guard.browser.pages import Pages
from profilelease.guard.browser.process import BrowserProcess
from profilelease.guard.life import shutdown, supervisor
from profilelease.guard.login.scratch_page import ScratchPage
from profilelease.host import process
from profilelease.services import guard_registry, trail_retention
from profilelease.services.context import Fleet
from profilelease.services.holder import Heartbeat, Holder
from profilelease.services.recovery import gather_evidence
from profilelease.settings import Settings
from profilelease.storage.crypto import Key
from profilelease.store import queries
from tests.proof.generated.in_process.network import PlayedGate

NOWHERE = Path("/dev/null/nowhere")  # nothing can be made there
_PIDS = itertools.count(2)
_KEY = Key(str(x25519.Identity.generate()))


def new_process_id():
    return ProcessId("boot", 1, pid := next(_PIDS), pid)


class MemoryStore:
    """One profile. A rule runs to its end, so it needs no compare-and-swap."""

    def __init__(self, profile, on_event):
        self._profile, self._on_event = profile, on_event
        self._tasks, self._incidents, self._asked = {}, {}, {}

    def read(self, name):
        profile = self._profile
        return Situation(profile, self.task(profile.task), self._incidents.get(profile.incident), time.time())

    def task(self, task_id):
        return self._tasks.get(task_id)

    def now(self):
        return time.time()

    def asked(self, kind, ids):
        return [self._asked[each] for each in ids]

    def update(self, name, rule, patience_s=0):
        change = rule(self.read(name))
        if not change.empty:
            self._profile = change.profile = replace(change.profile, version=self._profile.version + 1)
            self._tasks |= {task.id: task for task in (change.ended_task, change.task) if task}
            if change.incident:
                self._incidents[change.incident.id] = change.incident
            self._asked |= {each.id: each for each in [*(change.asked or ())[:1], *change.closed]}
            for event in change.events:
                self._on_event(event)
        if change.refusal:
            raise change.refusal
        return change


class MemoryFleet(Fleet):
    key = _KEY

    def __init__(self, name, options, on_event):
        self.settings, self.home, self.host, self.shared = Settings(NOWHERE), NOWHERE, "host", False
        self.store = MemoryStore(Profile(name=name, options=options), on_event)
        self.on_progress = _nothing

    def directory(self, profile):
        return NOWHERE

    def sealed_files(self, profile):
        return None


def _nothing(*args, **kwargs):
    return None


async def _nothing_later(*args, **kwargs):
    return None


def _idle(part, **own):
    """A class with the methods of `part`, which do nothing."""
    methods = {
        name: _nothing_later if inspect.iscoroutinefunction(method) else _nothing
        for name, method in inspect.getmembers(part, inspect.isfunction)
        if not name.startswith("_")
    }
    return type(part.__name__, (), {"__init__": _nothing, "__getattr__": _nothing, **methods, **own})


_BUILD = SimpleNamespace(brand="Chromium")
_STAND_INS = [
    (supervisor, "Gate", PlayedGate),
    (supervisor, "Launch", _idle(supervisor.Launch, prepare=lambda *_, **__: (_BUILD, []))),
    (supervisor, "CookieSaver", _idle(supervisor.CookieSaver, for_browser=_idle(lifecycle.BrowserCookies))),
    *((supervisor, name, _idle(getattr(supervisor, name))) for name in ("CookieUploader", "Screenshots")),
    (lifecycle, "SiteStorage", _idle(lifecycle.SiteStorage)),
    (lifecycle, "BrowserIdentity", _idle(lifecycle.BrowserIdentity)),
    (chromium, "is_headless", lambda *_: True),
    (lifecycle, "network_service_died", _nothing_later),
    (Heartbeat, "start", _nothing),  # no case lasts as long as its `ttl`
    (Holder, "lock", SimpleNamespace(fd=-1)),
    (guard_registry, "folder", lambda *_: NOWHERE),
    (guard_registry, "forget", _nothing),
    (guard_registry, "forget_the_dead", _nothing),
    (queries, "asked", MemoryStore.asked),
    (process, "wake", _nothing),
    (gather_evidence, "stop_processes", lambda *_: True),
    (shutdown.Shutdown, "_start_snapshot", _nothing),
    (shutdown.Shutdown, "_take_snapshot", _nothing),
    (gather_evidence, "gather", lambda *_: Evidence(stop=Stop.PROVEN)),
    (trail_retention, "trim_if_due", _nothing),
]


@contextmanager
def stand_ins(start_browser, *more):
    """`start_browser(pipe, exited)` returns the far end of the pipe. `more` are like `_STAND_INS`."""

    class PlayedProcess(BrowserProcess):
        def __init__(self, pipe, *_):
            self.id, self.pipe, self.confinement = new_process_id(), pipe, None
            self._word = SimpleNamespace(close=_nothing)
            self.scratch, self.pages = ScratchPage(self.pipe), Pages(self.pipe)
            self.cut_off, self.exited = asyncio.Event(), asyncio.get_running_loop().create_future()

        def begin(self):
            pass

        async def connect(self):
            self.pipe.connection_made(start_browser(self.pipe, self.exited))

    all_of_them = [*_STAND_INS, (lifecycle, "BrowserProcess", PlayedProcess), *more]
    real = [(owner, name, getattr(owner, name)) for owner, name, _ in all_of_them]
    try:  # `mock.patch` would take a tenth of a case's time
        for each in all_of_them:
            setattr(*each)
        yield
    finally:
        for each in real:
            setattr(*each)
