"""Ways to lose a login unnoticed. The directories are made by hand, so no browser is needed."""

import contextlib
import os
import shutil
import subprocess

import apsw
import pyrage
import pytest

import profilelease
from profilelease.browsers.inspection import inspect
from profilelease.core.cookies import Jar
from profilelease.services import history
from profilelease.services.leasing import maintenance, prepare
from profilelease.services.profiles import registration
from profilelease.storage.crypto import Key
from profilelease.storage.jar import SealedFiles
from tests.support.files.directories import (
    browser_files,
    codes,
    contents,
    damage_cookies,
    doctor,
    listed,
    save,
)
from tests.support.needs import need_root
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.services.keyrings import Desktop


@pytest.fixture(autouse=True)
def browser(tmp_path, monkeypatch):
    """It tells its version, and otherwise only leaves a trace of having been launched."""
    path = tmp_path / "browser"
    path.write_text('#!/bin/sh\n[ "$1" = --version ] && echo Chromium 150.0.1.2 || touch "$0.launched"\n')
    path.chmod(0o700)
    monkeypatch.setenv("PROFILELEASE_BROWSER", str(path))
    return path


@pytest.fixture
def bare_desktop(tmp_path, monkeypatch):
    with Desktop(tmp_path) as desktop:
        monkeypatch.setenv("XDG_CURRENT_DESKTOP", "GNOME")
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", desktop.address)
        yield desktop


@pytest.fixture
def desktop(bare_desktop):
    bare_desktop.start_keyring()
    return bare_desktop


def made(directory, cookie=b"v10", at="Default/Cookies"):
    (directory / at).parent.mkdir(parents=True, exist_ok=True)
    (directory / "Local State").write_text("{}")
    with contextlib.closing(apsw.Connection(str(directory / at))) as connection:
        connection.execute(
            """CREATE TABLE IF NOT EXISTS meta AS SELECT 'last_compatible_version' AS key, 24 AS value;
            CREATE TABLE IF NOT EXISTS cookies (host_key, name, path, creation_utc, encrypted_value);
            INSERT INTO cookies VALUES ('shop.test', 'login', '/', 1, ?)""",
            (cookie + os.urandom(8),),
        )
    return directory


def lease():
    with profilelease.acquire("p"):
        pass


def refusal():
    with pytest.raises(profilelease.BrowserUnavailable) as caught:
        lease()
    return str(caught.value)


def corrupt(packs):
    assert packs
    for pack in packs:
        pack.write_bytes(bytes(pack.stat().st_size))


@pytest.mark.parametrize("changed_since", [False, True])
def test_a_restore_can_be_undone_though_the_current_snapshot_is_corrupt(fleet, home, tmp_path, changed_since):
    directory = made(tmp_path / "p")
    stores.add("p", directory=str(directory))
    old, old_packs = listed("p")[0].id, set(home.rglob("*.pack.age"))
    save(fleet, "p", "the only good copy")
    corrupt(set(home.rglob("*.pack.age")) - old_packs)
    if changed_since:
        (directory / "newer").write_text("x")
    before = contents(directory)

    undo = history.restore(fleet, "p", old).replaced
    assert contents(directory) != before
    history.restore(fleet, "p", undo)
    assert contents(directory) == before


def test_a_restore_can_be_undone_after_many_leases(fleet, tmp_path):
    directory = made(tmp_path / "p")
    stores.add("p", directory=str(directory))
    old = listed("p")[0].id
    save(fleet, "p", "replaced by mistake")
    undo = history.restore(fleet, "p", old).replaced
    for number in range(6):
        save(fleet, "p", f"lease {number}")
    cli("prune")
    assert undo in [each.id for each in listed("p")]


def test_what_root_moves_aside_stays_the_owners(tmp_path):
    need_root()
    directory = made(tmp_path / "p")
    os.chown(directory, 4321, 4321)
    (directory / "SingletonLock").symlink_to("gone-1")
    cli("doctor", directory, "--fix")
    assert {path.lstat().st_uid for path in directory.glob(".profilelease/**/")} == {4321}


@pytest.mark.parametrize(
    "file",
    [
        "Default/Login Data",
        "Default/Web Data",
        "Default/WebStorage/QuotaManager",
        "Default/LocalStorage",
        "Default/IndexedDB/site/one",
        "Default/WebStorage/1/IndexedDB/one",
        "Profile 2/Network/Cookies",
        "cookies.sqlite",
        "storage/default/site/ls/data.sqlite",
    ],
)
def test_every_account_database_is_checked(tmp_path, file):
    directory = made(tmp_path / "p", at=file)
    (directory / ("Default/History" if file[0].isupper() else "prefs.js")).parent.mkdir(exist_ok=True)
    (directory / ("Default/History" if file[0].isupper() else "prefs.js")).touch()
    assert inspect(directory, deep=True).condition == "free"
    os.truncate(directory / file, 5000)
    assert inspect(directory, deep=True).condition == "damaged"


def test_cookies_of_an_old_schema_are_healthy(tmp_path):
    directory = made(tmp_path / "p")
    with contextlib.closing(apsw.Connection(str(directory / "Default/Cookies"))) as connection:
        connection.execute("UPDATE meta SET value = 12")
    stores.add("p", directory=str(directory))
    lease()
    assert inspect(directory, deep=True).condition == "free"


def test_files_kept_aside_do_not_rest_on_a_corrupt_snapshot(fleet, home, tmp_path):
    directory = made(tmp_path / "p")
    stores.add("p", directory=str(directory))
    corrupt(list(home.rglob("*.pack.age")))
    (directory / "newer").write_text("x")
    with maintenance.unprepared_lease(fleet, "p") as holder:
        maintenance.lock_directory(holder)
        prepare.keep_aside(holder.fleet, holder)
    fleet.snapshots("p").restore(listed("p")[0].id, tmp_path / "back")
    assert contents(tmp_path / "back") == contents(directory)


@pytest.mark.parametrize(
    ("inner", "headless_shell"),
    [
        ("Default", False),
        ("Default", True),
        ("Default/Network", False),
        ("Default/Network", True),
        ("Default/a/b", False),
        ("Default/a/b", True),
    ],
)
def test_a_part_of_a_directory_is_never_free(tmp_path, inner, headless_shell):
    directory = made(tmp_path / "p", at="Default/Network/Cookies")
    (directory / inner).mkdir(parents=True, exist_ok=True)
    if headless_shell:
        (directory / "Local State").unlink()
    (finding,) = inspect(directory / inner, deep=True).findings
    assert (finding.condition, finding.advice) == ("unknown", f"Use {str(directory)!r} instead.")
    assert inspect(directory, deep=True).condition == "free"
    assert finding.advice in cli("add", "p", "--dir", directory / inner, code=2).stderr


@pytest.mark.parametrize(
    ("files", "named"),
    [
        (["profiles.ini", "x.default/prefs.js"], "x.default"),
        (["profiles.ini"], "profiles.ini"),
        (["firefox/profiles.ini"], "firefox"),
        (["chromium/Local State", "editor/Preferences"], "chromium"),
        (["shell/Default/Cookies"], "shell"),
    ],
)
def test_a_folder_of_directories_is_never_free(tmp_path, files, named):
    for file in files:
        (tmp_path / "all" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "all" / file).touch()
    checkup = doctor(tmp_path / "all", verdict="unknown")
    assert codes(checkup) == ["parent_folder"]
    assert named in checkup["findings"][0]["advice"]
    assert named in cli("add", "p", "--dir", tmp_path / "all", code=2).stderr


@pytest.mark.parametrize("leased_before", [False, True])
def test_keyring_cookies_need_a_pinned_browser(fleet, tmp_path, browser, desktop, leased_before):
    directory = made(tmp_path / "p", b"v10" if leased_before else b"v11")
    stores.add("p", directory=str(directory), browser=str(browser) if leased_before else None)
    if leased_before:
        lease()
        assert fleet.store.read("p").profile.key_store == "basic"
        made(directory, b"v11")
    before = browser_files(directory)
    assert "each brand has its own key" in refusal()
    assert browser_files(directory) == before

    registration.configure(fleet, "p", {"browser": str(browser)})
    lease()
    assert fleet.store.read("p").profile.key_store == "keyring"


def test_a_keyring_out_of_reach_is_refused_with_the_cause(tmp_path, browser, bare_desktop, monkeypatch):
    directory = made(tmp_path / "p", b"v11")
    stores.add("p", directory=str(directory), browser=str(browser))
    before = browser_files(directory)
    assert "no keyring answers on D-Bus" in refusal()
    bare_desktop.start_keyring()
    bare_desktop.locked = True
    assert "the keyring is locked" in refusal()
    monkeypatch.setenv("XDG_CURRENT_DESKTOP", "KDE")
    assert "KWallet does not answer" in refusal()
    bare_desktop.start_keyring("org.kde.kwalletd6")

    with profilelease.acquire("p") as held:
        bare_desktop.bus.kill()
        bare_desktop.bus.wait()
        command = [held.executable_path, "--headless", "--remote-debugging-port=0"]
        assert (
            "D-Bus does not answer"
            in subprocess.run(command, capture_output=True, text=True, timeout=90).stderr
        )
    assert "D-Bus does not answer" in refusal()
    assert not browser.with_suffix(".launched").exists()
    assert browser_files(directory) == before


def test_a_launcher_cannot_hide_the_keyring(tmp_path, browser, desktop):
    stores.add("p", directory=str(made(tmp_path / "p", b"v11")), browser=str(browser))

    def launch(**changes):
        command = [held.executable_path, "--headless", "--remote-debugging-port=0"]
        environment = {name: value for name, value in (os.environ | changes).items() if value}
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90).stderr

    with profilelease.acquire("p") as held:
        assert "drops or changes DBUS_SESSION_BUS_ADDRESS" in launch(DBUS_SESSION_BUS_ADDRESS=None)
        assert "drops or changes XDG_CURRENT_DESKTOP" in launch(XDG_CURRENT_DESKTOP="KDE")
        assert not browser.with_suffix(".launched").exists()
        launch()
        assert browser.with_suffix(".launched").exists()


def test_files_damaged_in_a_lease_that_ends_well_do_not_become_current(tmp_path, caplog):
    directory = made(tmp_path / "p")
    stores.add("p", directory=str(directory))
    with profilelease.acquire("p"):
        damage_cookies(directory)
    assert [(each.clean, each.current) for each in listed("p")] == [(False, False), (True, True)]
    assert "'Default/Cookies' is damaged" in caplog.text
    assert "No snapshot was taken" not in caplog.text
    assert "snapshot_unsound" in [event.kind for event in stores.trail("p")]


def test_an_unreadable_jar_stops_no_snapshot_and_has_a_way_out(tmp_path):
    directory = made(tmp_path / "p")
    (directory / ".profilelease").mkdir()
    lost_key = Key(str(pyrage.x25519.Identity.generate()))
    SealedFiles(directory, lost_key).save_jar(Jar(token=1, sequence=1, at=0, cookies=()))
    assert "is not sound" in cli("add", "p", "--dir", directory).stderr
    assert [(each.reason, each.current) for each in listed("p")] == [("registered, not sound", False)]

    why = refusal()
    assert all(part in why for part in ("PROFILELEASE_KEY", "jar.age", "rename the file", "session cookies"))
    (directory / ".profilelease/jar.age").rename(directory / ".profilelease/jar.old")
    lease()
    assert listed("p")[0].current


def test_snapshots_of_a_name_s_former_profile_are_marked(fleet, tmp_path):
    def add_anew(directory):
        registration.remove(fleet, "p")
        stores.add("p", directory=str(directory))
        return [each.former for each in listed("p")]

    stores.add("p", directory=str(made(tmp_path / "ann")))
    assert add_anew(made(tmp_path / "bob")) == [False, True]
    assert add_anew(tmp_path / "bob") == [False, False, True]
    own, _, former = (each.id for each in listed("p"))
    assert "removed profile" in cli("snapshots", "p").stdout.splitlines()[-1]
    assert history.restore(fleet, "p", own).warnings == []
    assert "another account" in history.restore(fleet, "p", former).warnings[0]


def test_an_import_snapshots_the_directories_that_hold_a_login(tmp_path):
    made(tmp_path / "used")
    shutil.move(made(tmp_path / "linked") / "Default", tmp_path / "real")
    (tmp_path / "linked/Default").symlink_to(tmp_path / "real")
    done = cli("import", "-", input="name,dir\na,used\nb,new\nc,\nd,linked\n", cwd=tmp_path)
    assert [len(listed(name)) for name in "abcd"] == [1, 0, 0, 1]
    assert "d: Snapshots follow no links" in done.stderr
