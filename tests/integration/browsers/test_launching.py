import json
import time
from pathlib import Path

import apsw
import pytest
from msgspec.structs import replace

from profilelease.browsers import own_proxies
from profilelease.browsers.chromium import Build, command_line, identify_build
from profilelease.browsers.compatibility import check_launch, key_store_of
from profilelease.browsers.cookie_db import stored_cookies
from profilelease.browsers.startup_pages import put_back, set_aside
from profilelease.protocol.errors import BrowserUnavailable
from tests.support.files.profiles import fingerprint

BUILD = Build(Path("/chromium"), "chromium", "Chromium", "156.0.1.1", False)


def command(*arguments, **more):
    options = {
        "http_port": 1,
        "unwatched_port": 2,
        "websocket_port": 3,
        "headless": None,
        "key_store": "basic",
    }
    return command_line(BUILD, Path("/p"), launcher_args=list(arguments), **options, **more)


def test_a_launcher_keeps_its_options_but_cannot_undo_ours():
    undoing = ["-remote-debugging-port=9", "--no-proxy-server", "--restore-last-session", "http://a.test"]
    assert command(*undoing, "--password-store=kwallet", "--proxy-server=socks5://127.0.0.1:2") == command()
    assert command("--enable-features=DomStorageSqlite<Trial", "--force-fieldtrials=Trial/On") == command()
    assert set(command("--load-extension=/e")) - set(command()) == {"--load-extension=/e"}
    assert any(flag.startswith("--disable-features=A,") for flag in command("--disable-features=A"))


@pytest.mark.parametrize(
    "flag",
    [
        "--user-data-dir=/q",
        "--profile-directory=../q",
        "--guest",
        "--temp-profile",
        "--proxy-server=http://u:secret@a.test",
        "--proxy-pac-url=http://u:secret@a.test/proxy.pac",
        "--proxy-auto-detect",
        "--host-resolver-rules=MAP shop.test staging.test",
        "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE staging.test",
        "-host-rules=MAP * staging.test",
        "--testing-fixed-https-port=8443",
    ],
)
def test_another_directory_proxy_or_site_is_refused(flag):
    with pytest.raises(BrowserUnavailable) as refusal:
        command(flag)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize("flag", ["--no-proxy-server", "--proxy-bypass-list=<-loopback>;*.test"])
def test_a_way_past_the_proxy_is_refused_only_if_there_is_one(flag):
    assert command(flag) == command()
    with pytest.raises(BrowserUnavailable, match="the lease decides"):
        command(flag, has_proxy=True)


@pytest.mark.parametrize("policy", ['{"ProxySettings": {}}', '// ours\n{"ProxyMode": "direct"}'])
def test_a_policy_that_sets_the_proxy_is_refused(policy, tmp_path, monkeypatch):
    monkeypatch.setitem(own_proxies.POLICY_ROOTS, "", [tmp_path])
    (managed := tmp_path / "policies/managed").mkdir(parents=True)
    (managed / "other.json").write_text('{"HomepageLocation": "ProxyMode"}')
    (managed / "sample.json").write_text('{\n  // "ProxyMode": "direct",\n}')
    assert command()
    (managed / "ours.json").write_text(policy)
    with pytest.raises(BrowserUnavailable, match=r"ours\.json"):
        command()


def test_an_upgrade_behind_a_wrapper_is_noticed(tmp_path):
    binary, wrapper, runs = tmp_path / "real", tmp_path / "wrapper", tmp_path / "runs"
    wrapper.write_text(f'#!/bin/sh\nLIB={tmp_path}\nexec $LIB/real "$@"\n')
    wrapper.chmod(0o700)
    for major in (150, 151):
        with binary.open("w") as file:
            file.write(f"#!/bin/sh\necho >>{runs}; echo Chromium {major}.0.1.2; exit\n")
            file.truncate((60 << 20) + major)
        binary.chmod(0o700)
        assert {identify_build(wrapper, tmp_path / "cache").version for _ in range(3)} == {f"{major}.0.1.2"}
    assert runs.read_text() == "\n\n"


def test_startup_pages_are_set_aside_once_and_put_back(used):
    preferences = used / "Default/Preferences"
    mine = {"session": {"restore_on_startup": 1}, "pinned_tabs": [{"url": "a"}], "other": "é"}
    preferences.write_text(json.dumps(mine))
    set_aside(used)
    during = json.loads(preferences.read_text())
    assert (during["session"]["restore_on_startup"], during.get("pinned_tabs")) == (5, None)
    before = fingerprint(used)
    set_aside(used)
    assert fingerprint(used) == before
    put_back(used)
    assert json.loads(preferences.read_text()) == mine


def test_startup_pages_that_a_person_chooses_meanwhile_are_kept_too(used):
    preferences = used / "Default/Preferences"
    preferences.write_text('{"session": {"restore_on_startup": 1}, "pinned_tabs": ["a"]}')
    set_aside(used)
    during = json.loads(preferences.read_text()) | {"pinned_tabs": ["b"]}
    during["session"]["restore_on_startup"] = 4
    preferences.write_text(json.dumps(during))
    put_back(used)
    assert json.loads(preferences.read_text()) == {
        "session": {"restore_on_startup": 4},
        "pinned_tabs": ["a", "b"],
    }


@pytest.mark.parametrize(
    ("change", "sql", "reason"),
    [
        ({"version": "100.0.1.1"}, "", "100.0.1.1.*newer version"),
        ({"brand": "Google Chrome"}, "", "Google Chrome.*made with Chromium"),
        ({"family": "firefox"}, "", "a Chromium profile"),
        ({}, "UPDATE meta SET value = 99", "schema 99"),
        ({}, "UPDATE cookies SET encrypted_value = CAST('v11x' AS BLOB)", "'keyring' key store, not 'basic'"),
    ],
)
def test_a_launch_that_would_lose_the_login_is_refused(used, change, sql, reason):
    (used / "Last Version").write_text(BUILD.version)
    check_launch(used, BUILD, key_store=key_store_of(used), brand="Chromium")
    connection = apsw.Connection(str(used / "Default/Cookies"))
    connection.execute(sql)
    connection.close()
    before = fingerprint(used)
    with pytest.raises(BrowserUnavailable, match=reason):
        check_launch(used, replace(BUILD, **change), key_store="basic", brand="Chromium")
    assert fingerprint(used) == before


def test_stored_cookies_are_named_and_dated(used, tmp_path):
    written_at, cookies = stored_cookies(used / "Default")
    assert len(cookies) == 4
    assert time.time() - 86400 < cookies["127.0.0.1", "login", "/", ""].updated_at <= written_at + 1
    assert stored_cookies(tmp_path) == (None, {})


def test_restoring_tabs_is_switched_off_in_a_file_with_comments(used):
    preferences = used / "Default/Preferences"
    preferences.write_text('// mine\n{"session": {"restore_on_startup": 1}}')
    set_aside(used)
    assert '"restore_on_startup": 5' in preferences.read_text()
    preferences.write_text(preferences.read_text().removeprefix("// mine"))  # as Chromium would
    put_back(used)
    assert json.loads(preferences.read_text()) == {"session": {"restore_on_startup": 1}}
