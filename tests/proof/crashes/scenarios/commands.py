"""The real guard and commands. After each, a task is delivered until it is done, and must order once."""

import os
import signal
from collections import Counter
from contextlib import suppress

import profilelease
from profilelease.core.cookies import Jar
from profilelease.protocol.errors import AlreadyDone, NeedsReview, ProfileLeaseError, UnknownProfile
from profilelease.services import rounds
from profilelease.services.context import Fleet, slug
from profilelease.storage.jar import SealedFiles
from profilelease.store import queries
from tests.proof.crashes.processes import command, fork_guards
from tests.proof.crashes.scenarios.base import Scenario, assert_old_then_new, empty_postgres
from tests.proof.promises import Promises
from tests.support.product import stores

NAME = "shop"


def files(login):
    return {"Local State": "{}", "Default/Preferences": "{}", f"Default/Notes-{login}": login}


class Command(Scenario):
    logins = ("new",)  # those that the profile may have afterwards
    tasks = ("order",)

    def __init__(self, root):
        super().__init__(root)
        self.directory = root / "profile"
        self.orders = Counter()

    def prepare(self):
        self.log_in("new")
        command("add", NAME, "--dir", self.directory)

    def log_in(self, login):
        """Put a login in the files and in the jar."""
        for path in self.directory.glob("Default/Notes-*"):
            path.unlink()
        for name, text in files(login).items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_text(text)
        (self.directory / ".profilelease").mkdir(exist_ok=True)
        with Fleet() as fleet:
            cookie = {"name": "login", "value": login, "domain": "shop", "path": "/"}
            SealedFiles(self.directory, fleet.key).save_jar(Jar(token=0, sequence=1, at=0, cookies=(cookie,)))

    def job(self, inside_step=lambda: None, task="order"):
        with profilelease.acquire(NAME, task=task, wait=30) as lease:
            self.order(lease, inside_step)

    def order(self, lease, inside_step=lambda: None):
        if lease.resume is None:
            lease.checkpoint("cart")
        if not lease.finished("pay"):
            with lease.step("pay", sensitive=True):
                self.orders[lease.task] += 1
                inside_step()

    def repeat(self):
        """What a user does about an interrupted command, if anything."""

    def check(self, tripwire):
        """Recover, deliver the task until it is done, and look at everything."""
        self.repeat()
        self._recover()
        fork_guards()
        for task in self.tasks:
            self._deliver(task)
        assert self.orders == Counter(self.tasks), self.orders
        for folder in self.root.glob("home/run/*"):  # a new one may belong to a guard that is starting
            os.utime(folder, (0, 0))
        self._recover()
        with Fleet() as fleet:
            self._check_store(fleet, disk_was_full=tripwire.mode != "kill")
            self._check_files(fleet)

    def _deliver(self, task):
        with suppress(AlreadyDone):
            try:
                self.job(task=task)
            except NeedsReview:
                command("resolve", NAME, "--as", "done" if self.orders[task] else "retry", "--yes")
                self.job(task=task)

    def _recover(self):
        with Fleet() as fleet:
            rounds.make_round(fleet)

    def _check_store(self, fleet, disk_was_full):
        database, promises = fleet.store.database, Promises()
        if database.dialect == "sqlite":
            assert database.query("PRAGMA integrity_check") == [("ok",)]
        promises.check_whole_store(database)
        assert promises.profiles[NAME].state == "available"
        assert all(promises.tasks[task].closed for task in self.tasks)
        for event in queries.events(fleet.store, NAME):
            if event.kind == "inspected" and not disk_was_full:
                assert event.detail["directory"] in ("free", "stale"), f"a needless review: {event}"
                assert event.detail["stop"] == "proven", f"a needless wait or review: {event}"

    def _check_files(self, fleet):
        profile = fleet.store.read(NAME).profile
        login = fleet.sealed_files(profile).jar().cookies[0]["value"]
        assert login in self.logins
        paths = [path for path in self.directory.rglob("*") if ".profilelease" not in path.parts]
        found = {str(p.relative_to(self.directory)): p.read_text() for p in paths if not p.is_dir()}
        assert found == files(login), "the files and the jar are of different times"
        kept = set()
        for snapshot in queries.snapshots(fleet.store, NAME).values():
            fleet.snapshots(NAME).restore(snapshot.id, copy := self.root / f"copy-{snapshot.id}")
            kept |= {path.read_text() for path in copy.glob("Default/Notes-*")}
        assert login == "new" or "new" in kept, "a restore lost what it replaced"
        litter = [
            *self.root.glob("home/run/*"),
            *self.root.rglob("*restore*"),
            *self.directory.rglob("*.new"),
        ]
        assert not litter, f"left behind: {litter}"


class Lease(Command):
    """A real guard: acquire, marks, the snapshot of changed files, and release."""

    def prepare(self):
        self.log_in("old")
        command("add", NAME, "--dir", self.directory)
        self.log_in("new")

    def run(self, tripwire):
        guards = fork_guards(tripwire)
        try:
            self.work()
        except ProfileLeaseError:
            assert tripwire.struck
        assert {each.wait() for each in guards} <= {0, -signal.SIGKILL}

    def work(self):
        self.job()


class NextTask(Lease):
    """One lease for two tasks, which ends with none."""

    tasks = ("order", "next order")

    def work(self):
        with profilelease.acquire(NAME, task="order", wait=30) as lease:
            for following in ("next order", None):
                self.order(lease)
                lease.next_task(following)

    def check(self, tripwire):
        with Fleet() as fleet:
            first, second = map(fleet.store.task, self.tasks)
        assert bool(first and first.status == "done") == bool(second), "a crash has divided the two tasks"
        super().check(tripwire)
        return "new" if second else "old"

    @staticmethod
    def check_outcomes(outcomes):
        assert_old_then_new(outcomes, at_least=3)


class Recovery(Command):
    """The recoverer of a lease that died inside a sensitive step, and left a browser's locks."""

    def run(self, tripwire):
        def die():
            os.kill(guards[0].pid, signal.SIGKILL)
            guards[0].wait()
            for name in ("SingletonLock", "SingletonCookie"):
                (self.directory / name).symlink_to("elsewhere-1")
            command("recover", tripwire=tripwire)

        guards = fork_guards()
        with suppress(ProfileLeaseError):  # on learning of its loss, the worker finishes the recovery
            self.job(die)


class Snapshot(Command):
    """The first use of a home: its id, its key and every migration, then a profile and its first snapshot."""

    def prepare(self):
        self.log_in("new")
        for path in (self.root / "home").iterdir():
            if path.name != "key":
                path.unlink()

    def run(self, tripwire):
        command("add", NAME, "--dir", self.directory, tripwire=tripwire)

    def repeat(self):
        try:
            with Fleet() as fleet:
                fleet.store.read(NAME)
        except UnknownProfile:
            command("add", NAME, "--dir", self.directory)


class Restore(Command):
    logins = ("old", "new")

    def prepare(self):
        Lease.prepare(self)
        with Fleet() as fleet:
            (self.root / "wanted").write_text(fleet.store.read(NAME).profile.snapshot.id)

    def run(self, tripwire):
        command("restore", NAME, (self.root / "wanted").read_text(), tripwire=tripwire)
        if not tripwire.struck:
            self.logins = ("old",)


class Upgrade(Command):
    """A store of the first format, with a profile in it, is opened by this release."""

    def prepare(self):
        with stores.in_the_first_format():
            super().prepare()

    def run(self, tripwire):
        command("list", tripwire=tripwire)


class Migrate(Command):
    """From SQLite to PostgreSQL. Whatever the old store still accepts afterwards must reach the new one."""

    uses_postgres = True

    def __init__(self, root):
        super().__init__(root)
        self.directory = root / "home/profiles" / slug(NAME)
        self._url, self._snapshots = self.postgres_url, root / "shared"

    def prepare(self):
        self._snapshots.mkdir()
        command("add", NAME)
        self.log_in("new")
        fork_guards()
        with profilelease.acquire(NAME):
            pass

    def run(self, tripwire):
        empty_postgres()
        command("migrate", self._url, "--snapshots", self._snapshots, tripwire=tripwire)

    def repeat(self):
        fork_guards()
        with suppress(ProfileLeaseError):
            self.job()
        command("migrate", self._url, "--snapshots", self._snapshots)
        os.environ.update(PROFILELEASE_DATABASE=self._url, PROFILELEASE_SNAPSHOTS=str(self._snapshots))
