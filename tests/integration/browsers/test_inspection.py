import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import profilelease
from profilelease.browsers import leveldb, native_locks
from profilelease.browsers.inspection import inspect
from profilelease.browsers.layout import lock_path
from profilelease.core.records import Condition
from profilelease.host.locks import FileLock
from tests.support.files.profiles import SECRET, Pages, chromium, fingerprint, firefox
from tests.support.needs import need, need_root
from tests.support.product import stores
from tests.support.tiers import SERVERS
from tests.support.waiting import until


def condition(directory):
    """Both depths must agree, and change nothing."""
    before = fingerprint(directory)
    (found,) = {inspect(directory, deep=deep).condition for deep in (False, True)}
    assert fingerprint(directory) == before
    return found


def flip(path, offset=20):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0xFF
    path.write_bytes(data)


def test_a_closed_profile_is_free_and_tells_no_secret(used):
    diagnosis = inspect(used, deep=True)
    assert condition(used) is Condition.FREE
    assert (diagnosis.family, diagnosis.cookie_count) == ("chromium", 4)
    assert diagnosis.last_url.endswith("/login")
    assert SECRET not in repr(diagnosis)


def test_wrong_paths(used, tmp_path):
    assert inspect(used / "Default", deep=True).findings[0].code == "profile_folder"
    assert inspect(tmp_path / "absent", deep=True).condition is Condition.MISSING
    (tmp_path / "empty").mkdir()
    assert condition(tmp_path / "empty") is Condition.FREE


def test_a_lease_holds_it(used):
    with FileLock(lock_path(used)) as lock:
        assert lock.try_acquire()
        assert condition(used) is Condition.IN_USE
        assert inspect(used, deep=False, own_lock_held=True).condition is Condition.FREE


@pytest.mark.parametrize(
    "owner", ["old-container-7", f"{os.uname().nodename}-{os.getpid()}"], ids=["hostname", "pid"]
)
def test_a_lock_of_another_hostname_or_a_reused_pid_is_stale(used, owner):
    (used / "SingletonLock").symlink_to(owner)
    assert condition(used) is Condition.STALE
    assert native_locks.move_aside(used) == {"SingletonLock": owner}
    assert [os.readlink(path) for path in used.glob(".profilelease/old-locks/*/*")] == [owner]
    assert condition(used) is Condition.FREE


def test_a_frozen_browser_holds_it_and_a_killed_one_is_cleared_away(used):
    with Pages() as pages, chromium(used, "--profile-directory=Work", program=need("chromium")) as browser:
        browser.visit(pages, "/")
        browser.signal(signal.SIGSTOP)
        assert inspect(used, deep=True).condition is Condition.IN_USE
        assert native_locks.holder(used) == browser.id.pid
        browser.kill()
        assert condition(used) is Condition.STALE
        socket_folder = os.path.dirname(native_locks.move_aside(used)["SingletonSocket"])
        assert not os.path.exists(socket_folder)


def test_the_headless_shell_in_another_pid_namespace_holds_it_without_a_lock_file(used):
    need_root()
    unshare = [need("unshare"), "--pid", "--fork", "--mount-proc"]
    code = "import sys, pathlib, profilelease.browsers.native_locks as n; print(n.holder(pathlib.Path(sys.argv[1])))"
    with Pages() as pages, chromium(used, program=need("chromium-headless-shell"), prefix=unshare) as browser:
        browser.visit(pages, "/")
        assert native_locks.links(used) == {}
        assert inspect(used, deep=False).condition is Condition.IN_USE
        assert subprocess.check_output([*unshare, sys.executable, "-c", code, used]) == b"0\n"


def test_firefox(tmp_path):
    need("firefox-esr")
    with Pages() as pages, firefox(tmp_path, pages.url + "/login") as browser:
        until(pages.writes)
        assert native_locks.holder(tmp_path) == browser.id.pid
    assert condition(tmp_path) is Condition.FREE
    assert native_locks.move_aside(tmp_path) == {}
    assert (tmp_path / "lock").is_symlink()
    flip(tmp_path / "key4.db", 0)
    assert condition(tmp_path) is Condition.DAMAGED


def test_a_full_disk(tmp_path):
    need_root()
    code = "import sys, pathlib, profilelease.browsers.inspection as i; print(i.inspect(pathlib.Path(sys.argv[1]), deep=False))"  # noqa: E501
    script = 'mount -t tmpfs -o size=64k tmpfs "$2" && exec "$0" -c "$1" "$2"'
    command = [need("unshare"), "--mount", "sh", "-c", script, sys.executable, code, tmp_path]
    assert "code='disk_full', condition=<Condition.UNKNOWN" in subprocess.check_output(command, text=True)


DAMAGE = {
    "cookies header": ("Cookies", lambda path: flip(path, 0)),
    "cookies page": ("Cookies", lambda path: flip(path, 3 * 4096)),
    "cookies halved": ("Cookies", lambda path: os.truncate(path, 8192)),
    "cookies a byte short": ("Cookies", lambda path: os.truncate(path, path.stat().st_size - 1)),
    "cookies emptied": ("Cookies", lambda path: os.truncate(path, 0)),
    "no CURRENT": ("Local Storage/leveldb/CURRENT", os.unlink),
    "no manifest": ("Local Storage/leveldb/MANIFEST-*", os.unlink),
    "manifest": ("Local Storage/leveldb/MANIFEST-*", flip),
    "localStorage log": ("Local Storage/leveldb/*.log", flip),
    "IndexedDB log": ("IndexedDB/*/*.log", flip),
}


@pytest.mark.parametrize(("pattern", "hurt"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_found_before_a_browser_can_wipe_it(used, pattern, hurt):
    hurt(next((used / "Default").glob(pattern)))
    assert condition(used) is Condition.DAMAGED


def test_a_torn_tail_broken_preferences_and_cookies_under_network_are_no_damage(used):
    folder = used / "Default"
    log = next(folder.glob("IndexedDB/*/*.log"))
    os.truncate(log, log.stat().st_size - 3)
    (folder / "Preferences").write_text("{")
    (folder / "Network").mkdir(exist_ok=True)
    (folder / "Cookies").rename(folder / "Network/Cookies")
    assert condition(used) is Condition.FREE
    diagnosis = inspect(used, deep=True)
    assert ([finding.code for finding in diagnosis.findings], diagnosis.cookie_count) == (
        ["settings_broken"],
        4,
    )


@pytest.fixture
def tables(used):
    with Pages() as pages, chromium(used, program=need("chromium-headless-shell")) as browser:
        browser.visit(pages, "/busy")
        # A table counts once the manifest names it, and only then is the first log removed.
        until(
            lambda: any(
                not table.with_name("000003.log").exists() for table in used.glob("Default/IndexedDB/*/*.ldb")
            )
        )
        browser.close()
    assert condition(used) is Condition.FREE
    return list(used.glob("Default/IndexedDB/*/*.ldb"))


def damage(tables):
    for table in tables:
        flip(table, table.stat().st_size // 3)


@SERVERS
def test_a_leases_end_checks_the_tables_that_changed_in_it_and_no_others(used, tables, caplog):
    stores.add("p", directory=str(used))
    with profilelease.acquire("p"):
        damage(tables)
    assert "a table block fails its checksum" in caplog.text

    latest_ns = max(table.stat().st_ctime_ns for table in tables)
    assert inspect(used, deep=False, checked_ns=latest_ns).condition is Condition.DAMAGED
    assert inspect(used, deep=False, checked_ns=latest_ns + 1).condition is Condition.FREE


@SERVERS
def test_a_damaged_table_is_found(used, tables):
    damage(tables)
    assert inspect(used, deep=True).findings[0].text.endswith("a table block fails its checksum.")
    shutil.rmtree(used / "Default/IndexedDB")
    assert condition(used) is Condition.FREE


@settings(deadline=None, derandomize=True, database=None)
@given(st.binary(max_size=200))
def test_any_bytes_give_a_result_or_damage(data):
    table = data.ljust(40, b"\0") + bytes.fromhex("57fb808b247547db")
    with contextlib.suppress(leveldb.Damaged):
        leveldb.check_table(io.BytesIO(table), len(table), every_block=True)
    with contextlib.suppress(leveldb.Damaged):
        assert leveldb.read_manifest(io.BytesIO(data)).log_number >= 0


def test_chromium_does_wipe_damaged_cookies_without_a_word(used):
    flip(used / "Default/Cookies", 0)
    with Pages() as pages, chromium(used, program=need("chromium")) as browser:
        browser.visit(pages, "/")
        browser.close()
    assert browser.child.returncode == 0
    assert not any(SECRET in cookies for _, cookies in pages.seen)
