"""What a run stands on: the shop, the store, and workers whose processes can be hurt."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.rules import Rule
from profilelease.host import process
from profilelease.services.context import Fleet
from profilelease.services.profiles import registration
from profilelease.services.rules.editing import add_rule
from profilelease.settings import Settings
from profilelease.store import queries
from tests.proof.apps.caddy import caddy
from tests.proof.chaos.shop import HARMLESS, ChaosShop
from tests.proof.chaos.stalls import Stalls
from tests.support.needs import need
from tests.support.network.forwarders import Forwarder
from tests.support.network.loopback import free_port
from tests.support.product.workers import NOBODY, kill, send, session
from tests.support.services.postgres import Postgres, new_key


class Link(Forwarder):
    """A worker's way to PostgreSQL. What is sent while it is cut arrives late, as after a real partition."""

    def __init__(self, port):
        super().__init__(port)
        self.intact = threading.Event()
        self.intact.set()

    def _note(self, data, doomed):
        self.intact.wait()
        super()._note(data, doomed)


class Rig(ExitStack):
    """On PostgreSQL there are two homes, so each profile roams between two copies of its directory."""

    def __init__(self, database, seed=0):
        super().__init__()
        self._database, self._seed = database, seed
        self.guards = set()
        self._decided = {}
        self.checkpoints = {}  # PROFILE:TOKEN -> when its last completed checkpoint or clean end began
        self.switching = set()  # the leases that have asked for their next task

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="chaos")))
            self.shop = self.enter_context(ChaosShop(self._seed))
            self.https_url = f"https://localhost:{free_port()}"
            self.enter_context(caddy(self.folder, self.https_url, self.shop.port))
            self.stalls = self.enter_context(Stalls())
            self.server = self.enter_context(Postgres()) if self._database == "postgres" else None
            common = {"snapshots": str(self.folder / "snapshots"), "key": new_key()}
            common |= {
                "browser": need("chromium-headless-shell"),
                "database": self.server and self.server.url,
            }
            self.homes = [Settings(self.folder / name, **common) for name in ("ab" if self.server else "a")]
            self.log = self.enter_context(open(self.folder / "workers.log", "a"))
            self.callback(lambda: kill(*self.leftovers()))
            undo.pop_all()
        return self

    def add_profile(self, name):
        with Fleet(self.homes[0]) as fleet:
            registration.add(fleet, name, registration.checked_options(fleet, name, user_agent=NOBODY))

    def add_rules(self, name, url):
        with Fleet(self.homes[0]) as fleet:
            for rule in [*HARMLESS, {"pattern": url.replace("http", "ws")}]:
                add_rule(fleet, Rule(Risk.HARMLESS, profile=name, **rule))

    def worker(self, number):
        settings, link = self.homes[number % len(self.homes)], None
        if self.server:
            link = self.enter_context(Link(self.server.port))
            settings = settings._replace(
                database=self.server.url.replace(f":{self.server.port}/", f":{link.port}/")
            )
        worker = Worker(self, settings, link)
        self.callback(worker.dismiss)
        return worker

    def decided_incidents(self):
        with Fleet(self.homes[0]) as fleet:
            for (each,) in fleet.store.database.query("SELECT id FROM incidents WHERE outcome IS NOT NULL"):
                known = self._decided.get(each)
                if not known or (known.outcome == "manual_review" and not known.ruling):
                    self._decided[each] = queries.incident(fleet.store, each)
        return list(self._decided.values())

    def leftovers(self):
        found = {guard: session(guard) for guard in list(self.guards)}
        self.guards -= {guard for guard, members in found.items() if not members}
        return [each for members in found.values() for each in members]

    def logs(self):
        return [path.read_text() for path in (*self.folder.glob("*/guard.log"), Path(self.log.name))]

    def tracebacks(self):
        """What the guards logged by way of their own bugs."""
        return [text[text.index("Traceback") :][:3000] for text in self.logs() if "Traceback" in text]


class Worker:
    """A worker process, started again whenever it is found dead."""

    def __init__(self, rig, settings, link):
        self._rig, self.settings, self.link = rig, settings, link
        self._process = self.id = None
        self._dismissed = False
        self._starting = threading.Lock()
        self.token = None  # while it believes that it has a lease

    def run(self, job, options, url=None, **details):
        """Returns "done", "died" or the name of an exception."""
        with self._starting:
            if self._dismissed:
                return "died"
            if self._process is None:
                self._start()
            child = self._process
        url = url or f"{self._rig.shop.url}/quiet"
        with suppress(BrokenPipeError):
            child.stdin.write(f"{json.dumps([job, url, options, details])}\n".encode())
        while True:
            word, _, value = child.stdout.readline().decode().strip().partition(" ")
            if word == "token":
                self.token = int(value)
            elif word == "checkpoint":
                self._rig.checkpoints[f"{options['profile']}:{self.token}"] = float(value)
            elif word == "switching":
                self._rig.switching.add(f"{options['profile']}:{self.token}")
            else:
                break
        self.token = None
        if not word:
            child.communicate()
            self._process = None
        return word or "died"

    def guard(self):
        """Its newest child, if it has one."""
        with suppress(OSError, IndexError):
            pid = self.id.pid
            child = process.identify(int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[-1]))
            if child and process.is_descendant(child.pid, self.id):
                self._rig.guards.add(child)
                return child
        return None

    def dismiss(self):
        with self._starting:
            self._dismissed = True
            if self._process:
                self.guard()
                send(signal.SIGKILL, self.id)
        if self.link:
            self.link.intact.set()

    def _start(self):
        settings = {f"PROFILELEASE_{k.upper()}": str(v) for k, v in self.settings._asdict().items() if v}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("PROFILELEASE_")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or each guard might compile the product anew
        self._process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("worker.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._rig.log,
            bufsize=0,
            env=inherited | settings | dict.fromkeys(["TMPDIR", "HOME"], str(self._rig.folder)),
            start_new_session=True,
        )
        self.id = process.identify(self._process.pid)
