"""Restoring a registered profile, killed before each commit, rename and removal, and then recovered."""

import os
import shutil
import time

from profilelease.core.cookies import Jar
from profilelease.core.records import Ruling
from profilelease.core.states import State, Verdict
from profilelease.services import history
from profilelease.services.context import Fleet
from profilelease.services.leasing import maintenance
from profilelease.services.profiles import registration
from profilelease.services.recovery import lapsed_leases, review
from profilelease.settings import Settings
from tests.proof.crashes.processes import killed
from tests.proof.crashes.scenarios.base import Scenario, assert_old_then_new, empty_postgres
from tests.support.files.directories import contents, save
from tests.support.services.postgres import new_key


class Restore(Scenario):
    modes = ("kill",)
    calls = ("commit", "rename", "renameat", "renameat2", "unlinkat", "rmdir")
    starts_afresh = False
    other_host = "a"  # the one that has the profile before and after the restore on "a"

    def __init__(self, root):
        super().__init__(root)
        self.directory = root / "profile"
        self.place = {"directory": str(self.directory)}

    def host(self, name="a"):
        settings = Settings.from_environment()
        return Fleet(settings._replace(home=self.root / name, snapshots=str(self.root / "storage")))

    def prepare(self):
        with self.host() as fleet:
            registration.add(fleet, "p", registration.checked_options(fleet, "p", **self.place))
            with maintenance.prepared_lease(fleet, "p") as holder:
                jar = Jar(token=holder.token, sequence=1, at=0, cookies=())
                fleet.sealed_files(holder.profile).save_jar(jar)

    def set_the_old_state(self):
        """Returns the snapshot to restore."""
        with self.host() as fleet:
            wanted = save(fleet, "p", "new")
            save(fleet, "p", "stale")
        with self.host(self.other_host) as fleet:
            save(fleet, "p", f"old {time.time()}")
        return wanted

    def run(self, tripwire):
        def restore():
            fleet = self.host()
            commit = fleet.store.database.commit
            fleet.store.database.commit = lambda statements: (
                tripwire.pass_point("commit") or commit(statements)
            )
            history.restore(fleet, "p", wanted)

        wanted = self.set_the_old_state()
        self.began = time.time()
        killed(tripwire, restore)

    def check(self, tripwire):
        with self.host() as fleet:
            lapsed_leases.recover(fleet, "p")
        return self.recovered_state()

    def recovered_state(self):
        with self.host() as fleet:
            assert fleet.store.read("p").profile.state is State.AVAILABLE
        with self.host(self.other_host) as fleet, maintenance.prepared_lease(fleet, "p") as holder:
            files = contents(holder.directory)
            assert files["Local State"] == files["Default/Preferences"]
            if b"new" in files["Local State"]:
                jar = fleet.sealed_files(holder.profile).jar()
                assert jar.at > self.began, "the files would outvote their jar"
            return files["Local State"].decode().split('"')[3].split()[0]

    @staticmethod
    def check_outcomes(outcomes):
        assert_old_then_new(outcomes, at_least=2)


class RestoreMissing(Restore):
    """The directory has been deleted."""

    def prepare(self):
        super().prepare()
        with self.host() as fleet:
            (self.root / "wanted").write_text(save(fleet, "p", "new"))

    def set_the_old_state(self):
        shutil.rmtree(self.directory, ignore_errors=True)
        return (self.root / "wanted").read_text()

    def recovered_state(self):
        if not self.directory.exists():
            return "old"
        with self.host() as fleet:
            if fleet.store.read("p").profile.state is State.MANUAL_REVIEW:  # from an earlier kill
                review.resolve(fleet, "p", Ruling(verdict=Verdict.RETRY, by="a test"))
        return super().recovered_state()


class RestoreRoaming(Restore):
    """The host that restores has a stale copy, and another has the newest."""

    uses_postgres = True
    other_host = "b"

    def __init__(self, root):
        super().__init__(root)
        self.place = {}

    def host(self, name="a"):
        os.environ.update(
            PROFILELEASE_DATABASE=self.postgres_url, PROFILELEASE_KEY=(self.root / "key").read_text()
        )
        return super().host(name)

    def prepare(self):
        empty_postgres()
        (self.root / "key").write_text(new_key())
        super().prepare()
