import errno
import os
import shutil

import pytest

import profilelease
from profilelease.core.cookies import Jar
from profilelease.core.leasing import leases
from profilelease.services import history
from profilelease.services.context import Fleet
from profilelease.services.leasing import maintenance
from profilelease.settings import Settings
from tests.support.files.directories import contents, damage_cookies, listed, save
from tests.support.files.profiles import fingerprint
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.product.workers import kill
from tests.support.services.postgres import new_key
from tests.support.tiers import BASIC


@BASIC
def test_a_restore_brings_the_login_back_and_keeps_the_damaged_files(crew, quick_browser, shop, tmp_path):
    directory = tmp_path / "profile"
    stores.add("shop-1", directory=str(directory))
    worker = crew.worker().acquire("shop-1").launch(shop)
    # Killed before the browser writes its cookies down: only the jar has this login.
    worker.do("page.goto('/login?account=ann&cookie=persistent'); lease.checkpoint('in')")
    kill(*worker.all_processes())
    cli("recover")
    good = report("snapshots", "shop-1")[0]
    assert not good["clean"]

    damaged = damage_cookies(directory)
    with pytest.raises(profilelease.NeedsReview, match="Cookies"), profilelease.acquire("shop-1"):
        pass
    incident = stores.profile("shop-1").incident.id
    done = report("restore", "shop-1", good["id"])
    assert (done["state"], stores.profile("shop-1").incident.id) == ("manual_review", incident)

    assert "damaged" in cli("restore", "shop-1", done["replaced"]).stderr
    assert (directory / "Default/Cookies").read_bytes() == damaged
    assert not any(each.current for each in listed("shop-1") if each.id == done["replaced"])

    shutil.rmtree(directory)
    assert "is missing" in cli("resolve", "shop-1", "--as", "retry", code=1).stderr
    cli("restore", "shop-1", good["id"])
    cli("resolve", "shop-1", "--as", "retry")
    worker = crew.worker().acquire("shop-1").launch(shop)
    assert worker.account() == "ann"
    assert "held by" in cli("restore", "shop-1", good["id"], code=1).stderr


def test_identical_snapshots_are_shown_as_such(tmp_path):
    stores.add("shop-1", directory=str(tmp_path))
    with Fleet() as fleet:
        first, second = (save(fleet, "shop-1", text) for text in ("first", "second"))
        history.restore(fleet, "shop-1", first)
    found = [(each["id"], each["identical"], each["current"]) for each in report("snapshots", "shop-1")]
    replaced = (second, True, False)  # listed again, as what the restore replaced
    assert found == [(first, True, True), replaced, (second, True, False), (first, True, False)]
    assert cli("snapshots", "shop-1").stdout.count("identical to") == 2


@BASIC
def test_a_wrong_or_lost_key_an_unknown_id_and_a_corrupt_snapshot_change_nothing(used, home):
    stores.add("shop-1", directory=str(used))
    (used / "newer").write_text("since the snapshot")
    snapshot, before = listed("shop-1")[0].id, fingerprint(used)

    def refusal(wanted=snapshot, **settings):
        said = cli("restore", "shop-1", wanted, code=2, env=os.environ | settings).stderr
        assert fingerprint(used) == before
        return said

    assert "profilelease snapshots shop-1" in refusal("../../etc")
    assert "PROFILELEASE_KEY" in refusal(PROFILELEASE_KEY=new_key())
    key = (home / "key").read_bytes()
    (home / "key").unlink()
    assert "put it back" in refusal()
    with pytest.raises(profilelease.InvalidInput, match="put it back"), profilelease.acquire("shop-1"):
        pass
    (home / "key").write_bytes(key)

    pack = next(home.glob("snapshots/*/*.pack.age"))
    pack.write_bytes(pack.read_bytes()[:-1] + b"!!")
    assert "nothing was changed" in refusal()
    assert stores.profile("shop-1").state == "available"

    shutil.rmtree(used)
    beside = set(used.parent.iterdir())
    assert "nothing was changed" in cli("restore", "shop-1", snapshot, code=2).stderr
    assert set(used.parent.iterdir()) == beside


@pytest.fixture
def hosts(postgres, tmp_path):
    """Two homes on one store and one snapshot folder."""
    settings = Settings.from_environment()._replace(snapshots=str(tmp_path / "storage"))
    stores.add("shop-1")
    with (
        Fleet(settings._replace(home=tmp_path / "a")) as a,
        Fleet(settings._replace(home=tmp_path / "b")) as b,
    ):
        yield a, b


def fetched(fleet):
    with maintenance.prepared_lease(fleet, "shop-1") as holder:
        return contents(holder.directory)["Local State"]


def test_the_newest_files_are_on_a_lost_host(hosts, tmp_path):
    a, b = hosts
    first = save(b, "shop-1", "first")
    save(a, "shop-1", "second")
    with maintenance.prepared_lease(a, "shop-1") as holder:
        jar = Jar(token=holder.token, sequence=1, at=0, cookies=({"name": "rotated"},))
        holder.commit(leases.save_jar, a.sealed_files(holder.profile).save_jar(jar))
        (tmp_path / "storage").rename(tmp_path / "away")
        (tmp_path / "storage").touch()  # so the upload fails
    (tmp_path / "storage").unlink()
    (tmp_path / "away").rename(tmp_path / "storage")
    stranded = b.store.read("shop-1").profile
    with pytest.raises(profilelease.Busy, match="cannot come to this host"):
        fetched(b)

    def fail_in_the_last_stage(done, total):
        if (b.directory(stranded) / ".profilelease/restore-draft").exists():
            raise OSError(errno.EIO, "Input/output error")

    with pytest.raises(profilelease.StoreUnavailable, match="Input/output"):
        history.restore(b, "shop-1", first, fail_in_the_last_stage)
    after = b.store.read("shop-1").profile
    assert (after.copy, after.snapshot) == (stranded.copy, stranded.snapshot)

    replaced = history.restore(b, "shop-1", first).replaced
    assert b"first" in fetched(a)
    assert a.sealed_files(after).jar() is None
    history.restore(a, "shop-1", replaced)
    assert b"second" in fetched(b)
    assert b.sealed_files(after).jar().cookies == jar.cookies


def test_damaged_files_hold_a_profile_on_their_host_until_it_is_restored(hosts):
    a, b = hosts
    good = save(a, "shop-1", "good")
    with maintenance.prepared_lease(a, "shop-1") as holder:
        (holder.directory / "Default/Cookies").write_text("not a database")
    assert any("no other host can take it" in str(event.detail) for event in stores.trail("shop-1"))
    with pytest.raises(profilelease.Busy, match="cannot come to this host"):
        fetched(b)
    history.restore(b, "shop-1", good)
    assert b"good" in fetched(b)
