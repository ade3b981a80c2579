import os
import subprocess

import pytest

import profilelease
from tests.support.files.directories import codes, damage_cookies, doctor
from tests.support.files.profiles import SECRET, Pages, chromium, fingerprint
from tests.support.needs import need, need_root
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.product.workers import kill
from tests.support.systems.hosts import Host
from tests.support.tiers import BASIC


@BASIC
def test_a_container_restarts_with_a_new_hostname(used, tmp_path, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_HOME", str(tmp_path / "home"))
    (used / "SingletonLock").symlink_to("old-container-7")
    with chromium(used, program=need("chromium")) as browser:
        assert browser.child.wait(60) == 21

    before = fingerprint(used)
    found = doctor(used, verdict="stale")
    assert (found["cookie_count"], found["native_locks"]) == (4, {"SingletonLock": "old-container-7"})
    assert found["last_url"].endswith("/login")
    assert found["browser_version"] == (used / "Last Version").read_text()
    assert SECRET not in str(found)
    assert fingerprint(used) == before

    assert "old-container-7" in cli("doctor", used, "--fix").stdout
    with Pages() as pages, chromium(used, program=need("chromium")) as browser:
        browser.visit(pages, "/")
    assert SECRET in pages.seen[0][1]
    assert not (tmp_path / "home").exists()


def test_of_several_fixes_at_once_one_moves_the_lock(used):
    (used / "SingletonLock").symlink_to("old-container-7")
    command = [*PROFILELEASE, "doctor", used, "--fix"]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert sum("Moved to" in racer.communicate(timeout=150)[0] for racer in racers) == 1
    assert [os.readlink(path) for path in used.glob(".profilelease/old-locks/*/*")] == ["old-container-7"]


def test_a_browser_opened_by_hand_is_named_and_left_alone(used):
    stores.add("shop-1", directory=str(used))
    with Pages() as pages, chromium(used, program=need("chromium-headless-shell")) as browser:
        browser.visit(pages, "/")
        assert "chrom" in doctor(used, "--fix", verdict="in_use")["findings"][0]["text"]
        with pytest.raises(profilelease.Busy, match="chrom"), profilelease.acquire("shop-1"):
            pass
        assert browser.call("Browser.getVersion")


def test_an_owner_in_another_pid_namespace_keeps_its_locks(used):
    need_root()
    unshare = [need("unshare"), "--pid", "--fork", "--mount-proc"]
    with Pages() as pages, chromium(used, program=need("chromium")) as browser:
        browser.visit(pages, "/")
        blind = subprocess.run([*unshare, *PROFILELEASE, "doctor", used, "--fix"], capture_output=True)
        assert (blind.returncode, b"another container" in blind.stdout) == (1, True)
        assert (used / "SingletonLock").is_symlink()


def test_permission_denied_is_not_death(used):
    need_root()
    (used / "SingletonLock").symlink_to("old-container-7")
    (used / "Default").chmod(0)
    powerless = [need("setpriv"), "--bounding-set=-dac_override,-dac_read_search"]
    done = subprocess.run(
        [*powerless, *PROFILELEASE, "doctor", used, "--fix"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, f"{used}: unknown")
    assert (used / "SingletonLock").is_symlink()


@BASIC
def test_damage_is_not_fixed_away(used):
    (used / "SingletonLock").symlink_to("old-container-7")
    damage_cookies(used)
    before = fingerprint(used)
    doctor(used, "--fix", verdict="damaged")
    assert fingerprint(used) == before


@BASIC
def test_wrong_paths(used, tmp_path):
    assert codes(doctor(used / "Default", "--fix", verdict="unknown")) == ["profile_folder"]
    assert codes(doctor(os.fsdecode(bytes(tmp_path) + b"/\xff\x1b"), "--fix", verdict="unknown")) == [
        "missing"
    ]
    assert list(tmp_path.iterdir()) == [used]
    cli("doctor", "", "--fix", code=2)


def test_a_registered_profile_goes_through_recovery(crew, quick_browser, shop, used, tmp_path, monkeypatch):
    stores.add("shop-1", directory=str(used))
    worker = crew.worker().acquire("shop-1", task="order-1").launch(shop)
    worker.enter("lease.step('pay', sensitive=True)")
    doctor(used, "--fix", verdict="in_use")
    kill(*worker.all_processes())
    assert "lease_lapsed" in codes(doctor(used, verdict="stale"))  # though this browser leaves no lock file
    assert stores.profile("shop-1").state == "held"

    (used / "SingletonLock").symlink_to("old-container-7")
    with monkeypatch.context() as patch:
        patch.setenv("PROFILELEASE_HOME", str(tmp_path / "other"))
        assert "store_out_of_reach" in codes(doctor(used, "--fix", verdict="unknown"))
        assert not (tmp_path / "other").exists()

    assert "recovered" in codes(doctor(used, "--fix", verdict="free"))
    profile = stores.profile("shop-1")
    assert profile.state == "manual_review"
    assert profile.incident.evidence.native_locks == {"SingletonLock": "old-container-7"}


def test_a_registered_profile_killed_outside_any_lease_is_fixed_under_one(used):
    stores.add("shop-1", directory=str(used))
    (used / "SingletonLock").symlink_to("old-container-7")
    doctor(used, "--fix", verdict="free")
    assert [event.kind for event in stores.trail("shop-1")[-3:]] == ["granted", "locks_moved", "released"]
    assert not (used / "SingletonLock").is_symlink()


def test_on_a_shared_file_system_the_link_of_a_leases_own_firefox_needs_no_review(tmp_path):
    (tmp_path / "fox").mkdir()
    (tmp_path / "fox/prefs.js").touch()
    with Host("a") as host:
        host.run("mkdir", "/mnt/share")
        host.run(need("bindfs"), tmp_path / "fox", "/mnt/share")
        host.cli("add", "fox", "--dir", "/mnt/share")
        host.cli("run", "fox", "--", "ln", "-s", "127.0.0.1:+7", "/mnt/share/lock")
        host.cli("run", "fox", "--", "true")


def test_on_a_shared_file_system_only_a_person_removes_a_lock(used):
    (used / "SingletonLock").symlink_to("another-machine-7")
    with Host("a") as host:
        host.run("mkdir", "/mnt/share")
        host.run(need("bindfs"), used, "/mnt/share")
        assert "is shared (fuse" in host.cli("doctor", "/mnt/share", "--fix", code=1).stdout
        host.cli("add", "shop-1", "--dir", "/mnt/share")
        host.cli("run", "shop-1", "--", "true", code=77)
        snapshot = host.report("snapshots", "shop-1")[0]["id"]
        assert "another machine" in host.cli("restore", "shop-1", snapshot, code=1).stderr
        assert (used / "SingletonLock").is_symlink()

        sound = (used / "Default/Cookies").read_bytes()
        damage_cookies(host.path("/mnt/share"))
        assert "is damaged" in host.cli("resolve", "shop-1", "--as", "retry", code=1).stderr
        host.path("/mnt/share/Default/Cookies").write_bytes(sound)
        host.cli("resolve", "shop-1", "--as", "retry")
        assert not (used / "SingletonLock").is_symlink()
