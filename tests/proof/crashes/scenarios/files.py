"""Taking and restoring a snapshot of a directory, with no store. What would any program find there?"""

import itertools
import os

from profilelease.settings import Settings
from profilelease.storage.blobs import DiskBlobs
from profilelease.storage.crypto import Key
from profilelease.storage.install import finish_restore
from profilelease.storage.snapshots import Snapshots
from tests.proof.crashes.processes import Tripwire, killed
from tests.proof.crashes.scenarios.base import Scenario, assert_old_then_new
from tests.support.files.small_profiles import LOCK, many_files, read, state, write
from tests.support.systems.isolation import drop_capabilities, mount_tmpfs

OLD, NEW = state(1), state(2)
MAX_KILLS = 500  # of one `finish_restore`


class Files(Scenario):
    modes = ("kill",)

    def __init__(self, root):
        super().__init__(root)
        self.profile = root / "profiles/shop"
        self.snapshots = Snapshots(DiskBlobs(root / "storage"), Key.load(Settings(root)), "space")

    def keep(self, name, directory):
        (self.root / f"{name}.id").write_text(self.snapshots.take(directory, parent=None).id)

    def kept(self, name):
        return (self.root / f"{name}.id").read_text()


class Take(Files):
    def prepare(self):
        self.keep("parent", write(self.profile, OLD))

    def run(self, tripwire):
        drop_capabilities()
        write(self.profile, {"Default/Cookies": b"changed"})
        killed(tripwire, lambda: self.snapshots.take(self.profile, parent=self.kept("parent")))

    def check(self, tripwire):
        self.snapshots.verify(self.kept("parent"))
        again = self.snapshots.take(self.profile, parent=self.kept("parent")).id
        self.snapshots.restore(again, self.root / "copy")
        assert read(self.root / "copy") == read(self.profile)

    @staticmethod
    def check_outcomes(outcomes):
        assert len(outcomes) > 6


class TakeInParts(Take):
    def prepare(self):
        write(self.profile, many_files())
        super().prepare()


class Restore(Files):
    in_place = False  # the directory cannot be exchanged for another in one step

    def prepare(self):
        self.keep("old", write(self.root / "old", OLD))
        self.keep("new", write(self.root / "new", NEW))

    def make_directory(self):
        self.profile.mkdir(parents=True)
        drop_capabilities()

    def run(self, tripwire):
        self.make_directory()
        self.lock = (write(self.profile, {LOCK: b""}) / LOCK).stat().st_ino
        self.snapshots.restore(self.kept("old"), self.profile)
        killed(tripwire, lambda: self.snapshots.restore(self.kept("new"), self.profile))

    def check(self, tripwire):
        """The clearing up is killed too, each time one point later, until it gets through."""
        for point in itertools.count():
            assert point < MAX_KILLS
            self._check_unfinished()
            if not killed(Tripwire("kill", point), lambda: finish_restore(self.profile)):
                break
        assert read(self.profile) in (OLD, NEW)
        assert not list(self.profile.parent.rglob("*restore*"))
        assert not (self.profile / "SingletonLock").is_symlink()
        return "old" if read(self.profile) == OLD else "new"

    def _check_unfinished(self):
        found = read(self.profile)
        assert (self.profile / LOCK).stat().st_ino == self.lock
        if found not in (OLD, NEW):
            assert self.in_place, f"a mix: {sorted(found)}"
            assert found.items() <= OLD.items() or found.items() <= NEW.items()
            assert (self.profile / "SingletonLock").is_symlink()

    @staticmethod
    def check_outcomes(outcomes):
        assert_old_then_new(outcomes, at_least=6)


class RestoreOnMountPoint(Restore):
    in_place = True

    def make_directory(self):
        mount_tmpfs(self.profile)


class RestoreUnderReadOnlyParent(Restore):
    in_place = True

    def make_directory(self):
        super().make_directory()
        self.profile.parent.chmod(0o555)
        assert not os.access(self.profile.parent, os.W_OK)
