"""Profiles that move between hosts, and profiles that do not."""

import contextlib
import shutil
import time

import pytest

import profilelease
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.processes import ProcessId
from profilelease.core.records import Owner
from profilelease.core.recovery import incidents
from profilelease.core.terms import Terms
from profilelease.protocol.errors import Busy, InvalidInput, LeaseLost, NeedsReview
from profilelease.services import snapshotting as taking
from profilelease.services.context import Fleet, new_id
from profilelease.services.leasing import acquiring, prepare
from profilelease.services.recovery import lapsed_leases
from tests.e2e.fleet.signatures import sign, signatures_in, snapshots, visit
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.product.workers import stored

pytestmark = pytest.mark.usefixtures("folder")


@contextlib.contextmanager
def unmounted(folder):
    folder.rename(away := folder.with_name("away"))
    folder.touch()
    yield
    folder.unlink()
    away.rename(folder)


@contextlib.contextmanager
def lost_lease(signature, name="p"):
    """A lease that has changed its files and fallen silent, in processes that no other host can see."""
    with Fleet() as fleet:
        unseen = ProcessId("another boot", 1, 1, 1)
        owner = Owner(label="a worker", host=fleet.host, worker=unseen, guard=unseen)
        wanted = LeaseRequest(id=new_id(), owner=owner, terms=Terms(ttl_s=0.5, grace_s=600))
        with acquiring.Search(fleet, wanted, name, None, lambda _: prepare.lock_and_update).run(0) as holder:
            with open(holder.directory / "guests", "a") as book:
                book.write(signature)
            holder.heartbeat.stop()
            yield holder


def recover_after(seconds):
    with Fleet(clock=lambda: time.time() + seconds) as fleet:
        return lapsed_leases.recover(fleet, "p")


def test_a_host_never_launches_its_stale_copy(on):
    stores.add("p")
    seen = []
    for host in "abbab":
        on(host)
        seen.append(visit(host))
    assert seen == ["", "a", "ab", "abb", "abba"]
    assert [event.token for event in stores.trail("p") if event.kind == "fetched"] == [2, 4, 5]


def test_a_pool_prefers_what_is_already_here(on):
    for name, host in (("p", "a"), ("q", "b")):
        on(host)
        stores.add(name, tags=["pool"])
        visit(host, name)
    with profilelease.acquire(tag="pool") as lease:
        assert lease.profile == "q"  # although p has rested longer


@pytest.mark.parametrize("ending", ["clean", "with a checkpoint"])
def test_a_failed_upload_keeps_the_profile_on_its_host_until_recover_runs_there(on, folder, ending):
    stores.add("p")
    on("a")
    visit("1")
    with contextlib.ExitStack() as outage:
        with contextlib.suppress(RuntimeError), profilelease.acquire("p", task="t") as lease:
            sign(lease, "2")
            lease.checkpoint("signed")
            outage.enter_context(unmounted(folder))
            if ending != "clean":
                raise RuntimeError
        assert "not uploaded" in cli("recover").stderr
    task = None if ending == "clean" else "t"
    on("b")
    with pytest.raises(Busy, match=r"could not upload.*recover"):
        visit("b", task=task)
    assert "could not upload" in cli("recover", "p").stderr
    assert report("show", "p")["files_only_with"]
    on("a")
    cli("recover")
    on("b")
    assert visit("b", task=task) == "12"


@pytest.mark.parametrize("command", ["give-up-host", "restore"])
def test_a_person_can_give_up_a_stuck_host_and_its_files_are_still_kept(on, folder, tmp_path, command):
    stores.add("p")
    on("a")
    visit("1")
    with contextlib.ExitStack() as outage, profilelease.acquire("p") as lease:
        sign(lease, "2")
        outage.enter_context(unmounted(folder))
        mended = outage.pop_all()
    mended.close()
    on("b")
    cli(command, "p", *([stored("p").snapshot.id] if command == "restore" else []))
    assert "waits for no other host" in cli("give-up-host", "p", code=1).stderr
    assert visit("b") == "1"
    on("a")
    assert visit("a") == "1b"
    assert [signatures_in(each, tmp_path / "look") for each in snapshots() if each.side] == ["12"]


def test_a_lost_host_cannot_publish_and_its_copy_is_kept_aside(on, tmp_path):
    stores.add("p")
    on("a")
    visit("1")
    with lost_lease("2") as late:
        on("b")
        assert recover_after(700).decided.evidence.storage_went_back_s is not None
        published = stored("p").snapshot
        with pytest.raises(LeaseLost):
            taking.take(late, "after a lease", clean=True)
    assert stored("p").snapshot == published
    assert visit("b") == "1"
    on("a")
    assert visit("a") == "1b"
    assert [signatures_in(each, tmp_path / "look") for each in snapshots() if each.side] == ["12"]


def test_a_profile_may_ask_for_review_when_its_storage_goes_back(on):
    stores.add("p", review_rollback=True)
    on("a")
    with lost_lease("1"):
        on("b")
        assert "storage went back" in recover_after(700).decided.reason
    with pytest.raises(NeedsReview):
        visit("b")


def test_a_crash_before_any_browser_ties_the_profile_to_no_host(on):
    stores.add("p")
    on("a")
    with pytest.raises(RuntimeError), profilelease.acquire("p"):
        raise RuntimeError
    on("b")
    assert visit("b") == ""


def test_a_given_directory_waits_for_its_own_host_and_then_for_a_person(on, tmp_path):
    on("a")
    stores.add("p", directory=str(directory := tmp_path / "given"))
    with lost_lease("1"):
        shutil.move(directory, tmp_path / "out of sight")
        on("b")
        assert "cannot see its directory" in recover_after(700).waiting
        assert stored("p").state == "quarantined"
        incident = recover_after(701 + incidents.WAIT_FOR_OWN_HOST_S).decided
    assert (incident.outcome, incident.evidence.findings[0].code) == ("manual_review", "elsewhere")
    cli("resolve", "p", "--as", "retry")
    with pytest.raises(Busy, match="on another host"):
        visit("b")
    assert not directory.exists()


def test_another_store_refuses_the_directory(on, tmp_path, monkeypatch):
    stores.add("p", directory=str(tmp_path / "given"))
    monkeypatch.delenv("PROFILELEASE_DATABASE")
    with pytest.raises(InvalidInput, match="belongs to another store"):
        stores.add("p", directory=str(tmp_path / "given"))


def test_a_host_with_another_storage_publishes_nothing_to_it(on, monkeypatch):
    stores.add("p")
    on("a")
    visit("1")
    published = stored("p").snapshot
    with monkeypatch.context() as wrong:
        wrong.delenv("PROFILELEASE_SNAPSHOTS")
        with pytest.raises(InvalidInput, match="not the fleet's snapshot storage"):
            visit("2")
    with lost_lease("3"):
        monkeypatch.delenv("PROFILELEASE_SNAPSHOTS")
    assert recover_after(700).decided
    assert "not the fleet's snapshot storage" in cli("recover").stderr
    assert (stored("p").snapshot, stored("p").copy.published) == (published, False)


def test_a_copy_of_a_given_directory_is_not_that_directory(on, tmp_path):
    on("a")
    stores.add("p", directory=str(directory := tmp_path / "given"))
    visit("1")
    on("b")
    assert visit("2") == "1"  # the very directory, as on a shared disk
    shutil.copytree(directory.rename(tmp_path / "original"), directory)
    on("c")
    with pytest.raises(Busy, match="on another host"):
        visit("3")


def test_all_the_leases_of_a_lost_host_are_revoked_before_any_is_waited_for(on):
    names = [f"p{number}" for number in range(lapsed_leases.AT_ONCE + 2)]
    on("a")
    for name in names:
        stores.add(name)
        with lost_lease("1", name):
            pass
    on("b")
    with Fleet(clock=lambda: time.time() + 700) as fleet:
        decided = [report.decided for report in lapsed_leases.sweep(fleet).values()]
    assert len(decided) == len(names)
    assert max(each.opened_at for each in decided) + 0.5 <= max(each.decided_at for each in decided)
    assert max(each.opened_at for each in decided) < min(each.decided_at for each in decided)
