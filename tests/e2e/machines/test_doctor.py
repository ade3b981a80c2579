"""`doctor` with no directory."""

import os
import re
import socket
from contextlib import closing

import psycopg
import pytest

from profilelease.services import local_copies
from profilelease.services.context import Fleet
from profilelease.services.setup_checks import SetupChecks
from profilelease.settings import Settings
from profilelease.store.postgres import PostgreSQL
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.services.postgres import Postgres, new_key
from tests.support.serving.console import Console
from tests.support.tiers import BASIC

NAMES = ["python", "home", "database", "key", "snapshots", "webhook", "browser", "proxy", "sandbox", "launch"]


def troubles():
    return {
        c.name: c.text for c in SetupChecks(Settings.from_environment()) if c.status in ("warning", "failed")
    }


@BASIC
def test_a_sound_machine_passes_and_keeps_no_trace(quick_browser, home, shop, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_WEBHOOK", f"{shop.url}/hook?key=url-secret")
    done = cli("doctor")

    rows = dict(line.split()[:2] for line in done.stdout.splitlines())
    assert rows == dict.fromkeys(NAMES, "ok") | {"sandbox": "ok" if os.geteuid() else "warning"}
    assert [path for path in home.rglob("*") if path.is_file() and path.parent.name != "cache"] == []
    assert "url-secret" not in done.stdout + repr(shop.requests)
    assert not [request for request in shop.requests if request.method == "POST"]


@BASIC
def test_each_failure_names_its_cure_and_no_secret(home, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{closed.getsockname()[1]}"
        wrong = {
            "database": f"postgresql://ann:hunter2@{nobody}/fleet",
            "key": "hunter2",
            "snapshots": str(home / "not-mounted/snapshots"),
            "webhook": f"http://{nobody}/hunter2",
            "browser": "no-such-browser",
            "sandbox": "perhaps",
        }
        for name, value in wrong.items():
            monkeypatch.setenv(f"PROFILELEASE_{name.upper()}", value)
        told = report("doctor", code=1)

    failed = {check["name"]: check["text"] for check in told["checks"] if check["status"] == "failed"}
    assert (told["ok"], set(failed)) == (False, set(wrong))
    cures = {name: f"PROFILELEASE_{name.upper()}" for name in wrong} | {
        "snapshots": "mounted",
        "browser": "apt install",
    }
    assert [name for name, cure in cures.items() if cure not in failed[name]] == []
    assert "hunter2" not in str(told)


def test_a_browser_that_does_not_start_is_quoted(tmp_path, monkeypatch):
    script = (
        '#!/bin/sh\n[ "$1" = --version ] && echo Chromium 156.0.1.1 || { echo no libnss3.so >&2; exit 127; }'
    )
    (browser := tmp_path / "chromium").write_text(script)
    browser.chmod(0o755)
    monkeypatch.setenv("PROFILELEASE_BROWSER", str(browser))
    launch = report("doctor", code=1)["checks"][-1]
    assert launch["status"] == "failed"
    assert "no libnss3.so" in launch["text"]


def test_a_home_that_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PROFILELEASE_HOME", str(tmp_path / "file/home"))
    checks = {check["name"]: check for check in report("doctor", code=1)["checks"]}
    assert "set PROFILELEASE_HOME" in checks["home"]["text"]
    assert checks["launch"]["status"] == "skipped"


def test_a_key_that_is_lost_or_another_is_noticed_and_none_is_made(quick_browser, home, monkeypatch):
    stores.add("p")
    assert troubles() == {}
    (home / "key").unlink()
    assert "there is none here" in troubles()["key"]
    assert not (home / "key").exists()
    monkeypatch.setenv("PROFILELEASE_KEY", new_key())
    assert "Set PROFILELEASE_KEY to that key" in troubles()["key"]


def test_a_fleets_database_is_left_as_it_is(postgres, quick_browser, tmp_path, monkeypatch):
    assert set(troubles()) == {"database", "postgres", "snapshots"}
    database = PostgreSQL(postgres)
    assert database.schema_version() == 0
    database.close()

    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(tmp_path / "first"))
    with Fleet() as fleet:
        local_copies.check_storage(fleet)
    assert set(troubles()) == {"postgres"}  # the tests' own has no fsync
    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(tmp_path / "another"))
    assert "not the fleet's snapshot storage" in troubles()["snapshots"]


def test_settings_by_which_postgresql_could_lose_a_commit_or_be_another(quick_browser, monkeypatch):
    def told(url):
        monkeypatch.setenv("PROFILELEASE_DATABASE", url)
        return next(
            (c.status, c.text) for c in SetupChecks(Settings.from_environment()) if c.name == "postgres"
        )

    with Postgres(fsync="on") as server:
        assert told(server.url)[0] == "ok"
        assert "no standby" in told(server.url)[1]
        elsewhere = server.url.replace("127.0.0.1", "db.test") + "?hostaddr=127.0.0.1&sslmode=prefer"
        assert "db.test is your database. Set sslmode=verify-full" in told(elsewhere)[1]
        with closing(psycopg.connect(f"{server._probe_url()} replication=true")) as standby:
            place = standby.pgconn.exec_(b"IDENTIFY_SYSTEM").get_value(0, 2)
            standby.pgconn.exec_(b"START_REPLICATION " + place)
            assert "Set synchronous_standby_names" in told(server.url)[1]
        with server.stopped():
            server._settings |= {"fsync": "off", "full_page_writes": "off"}
        assert re.search("Set fsync = on.*Set full_page_writes = on", told(server.url)[1])


@pytest.mark.parametrize("arguments", [[""], ["--fix"]])
def test_a_script_whose_directory_is_unset_does_not_pass(arguments):
    assert "DIR" in cli("doctor", *arguments, code=2).stderr


def test_a_worker_of_a_server_has_only_its_token_checked(monkeypatch):
    stores.add("p")
    worker = cli("token", "create", "w", "--role", "worker", "--profile", "p").stdout.strip()
    with Console() as console:
        tokens = {worker: "ok", "mistyped": "failed", console.token("viewer"): "failed"}
        monkeypatch.setenv("PROFILELEASE_SERVER", console.url)
        for token, status in tokens.items():
            monkeypatch.setenv("PROFILELEASE_ACCESS_TOKEN", token)
            (check,) = report("doctor", code=int(status == "failed"))["checks"]
            assert (check["name"], check["status"]) == ("server", status)
            assert token not in check["text"]
