"""What would lose the login is refused, and nothing is touched."""

import contextlib
import os
import subprocess
import sys

import apsw
import pytest

import profilelease
from profilelease.browsers.builds import Build
from profilelease.browsers.compatibility import check_launch, key_store_of
from tests.support.files.directories import browser_files, damage_cookies, listed
from tests.support.files.profiles import Pages, chromium
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.systems.hosts import Host
from tests.support.waiting import until


def refused(error, match):
    with pytest.raises(error, match=match), profilelease.acquire("shop-1"):
        pytest.fail("it was granted")


def change_cookies(directory, sql):
    with contextlib.closing(apsw.Connection(str(directory / "Default/Cookies"))) as connection:
        connection.execute(sql)


MISMATCHES = {
    "older browser": (lambda d: (d / "Last Version").write_text("999.0.1.2"), r"Chromium \d+.*999\.0\.1\.2"),
    "another brand": (lambda d: (d / "Local State").write_text('{"brave": {}}'), "Chromium.*Brave"),
    "another key store": (
        lambda d: change_cookies(d, "UPDATE cookies SET encrypted_value = CAST('v11x' AS BLOB)"),
        "'keyring'.*'basic'",
    ),
}


@pytest.mark.parametrize(("make", "names_both"), MISMATCHES.values(), ids=MISMATCHES)
def test_a_browser_that_does_not_match(used, monkeypatch, make, names_both):
    monkeypatch.delenv("DBUS_SESSION_BUS_ADDRESS", raising=False)
    make(used)
    (used / "SingletonLock").symlink_to("old-container-7")
    before = browser_files(used)
    stores.add("shop-1", directory=str(used))
    refused(profilelease.BrowserUnavailable, names_both)
    assert browser_files(used) == before
    assert stores.profile("shop-1").state == "available"


def test_on_macos_cookies_that_may_need_the_keychain(used, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    build = Build(tmp_path, "chromium", "Chromium", "999.0.1.1", False)
    with pytest.raises(profilelease.BrowserUnavailable, match="Keychain"):
        check_launch(used, build, key_store=key_store_of(used), brand=None)
    change_cookies(used, "DELETE FROM cookies")
    assert key_store_of(used) == "basic"


def test_no_verdict_frees_a_damaged_or_held_profile(used):
    stores.add("shop-1", directory=str(used))
    current = used / "Default/Local Storage/leveldb/CURRENT"
    sound = current.read_bytes()
    current.unlink()
    before = browser_files(used)
    refused(profilelease.NeedsReview, "Local Storage")
    for verdict in ("done", "retry", "resume", "cancel"):
        assert "is damaged" in cli("resolve", "shop-1", "--as", verdict, code=1).stderr
    assert browser_files(used) == before

    current.write_bytes(sound)
    with Pages() as pages, chromium(used, program=need("chromium-headless-shell")) as browser:
        browser.visit(pages, "/")
        assert "is held by" in cli("resolve", "shop-1", "--as", "retry", code=1).stderr
        browser.close()
    cli("resolve", "shop-1", "--as", "retry")


def test_damaged_files_never_become_the_current_snapshot(used):
    damage_cookies(used)
    stores.add("shop-1", directory=str(used))
    assert [(each.clean, each.current) for each in listed("shop-1")] == [(False, False)]


def test_a_linked_profile_folder_is_not_left_out_in_silence(used, tmp_path):
    (used / "Default").rename(tmp_path / "real")
    (used / "Default").symlink_to(tmp_path / "real")
    stores.add("shop-1", directory=str(used))
    assert "leave out 'Default'" in cli("snapshots", "shop-1").stderr
    assert "leave out 'Default'" in cli("restore", "shop-1", listed("shop-1")[0].id).stderr
    assert "'Default' is a symbolic link" in cli("doctor", used).stdout


def fill(disk):
    with contextlib.suppress(OSError), open(disk / "filler", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def crash_on_a_full_disk(host, directory, disk):
    """`disk` fills up during a lease, and then its guard is killed."""
    host.run("mkdir", disk)
    host.run("mount", "-t", "tmpfs", "-o", "size=32m,mode=700", "small", disk)
    host.cli("add", "shop-1", "--dir", directory)
    program = ["sh", "-c", "touch /mnt/began; read line; exit 1"]
    terms = ["--ttl", 2, "--grace", 600]  # a recoverer keeps trying the store for a time that follows `ttl`
    run = host.start(*PROFILELEASE, "run", "shop-1", *terms, "--", *program, stdin=subprocess.PIPE)
    until(host.path("/mnt/began").exists)
    guard = host.report("show", "shop-1")["lease"]["guard_pid"]
    fill(host.path(disk))
    host.run("sh", "-c", f"kill -KILL {guard}")
    run.communicate(timeout=150)


def test_the_disk_of_the_profile_is_full():
    with Host("a") as host:
        crash_on_a_full_disk(host, "/mnt/profile", "/mnt/profile")
        host.cli("recover")
        profile = host.report("show", "shop-1")
        assert profile["state"] == "manual_review"
        assert "The disk is full" in str(profile["incident"]["evidence"]["findings"])
        host.cli("resolve", "shop-1", "--as", "retry")
        assert "The disk is full" in host.cli("run", "shop-1", "--", "true", code=1).stderr


def test_a_profile_whose_evidence_cannot_be_written_is_not_released():
    with Host("a") as host:
        crash_on_a_full_disk(host, "/mnt/profile", str(host.home))
        assert "space" in host.cli("recover", "shop-1", code=1).stderr
        os.unlink(host.path(host.home / "filler"))
        assert host.report("show", "shop-1")["state"] in ("held", "suspected_stale", "quarantined")
        assert host.report("recover", "shop-1")[0]["outcome"] == "available"
