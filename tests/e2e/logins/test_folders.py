"""Each profile folder of a directory keeps its own account, and its user's settings."""

import json
import os
from pathlib import Path

import msgspec
import pytest

from profilelease.browsers import startup_pages
from profilelease.services.context import Fleet
from tests.e2e.logins.leases import hand_over, lease
from tests.support.clients.tools import finish, xvfb
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import Raised, jar_values
from tests.support.waiting import until

FIRST, SECOND = "--profile-directory=Default", "--profile-directory=Profile 1"


def log_in(sites, worker, account):
    sites.set(worker, b"id=%b; Max-Age=86400" % account, b"%b=1" % account)


def edit(name, change):
    path = Path(stores.profile("p").directory, name)
    settings = json.loads(path.read_text())
    change(settings)
    path.write_text(json.dumps(settings))
    return path


def test_no_folder_is_given_anothers_cookies(crew, sites, monkeypatch):
    worker = lease(crew, sites)
    log_in(sites, worker, b"ann")
    worker = hand_over(crew, sites, worker, "kill", SECOND)
    assert sites.header(worker) == b""
    log_in(sites, worker, b"bob")
    worker = hand_over(crew, sites, worker, "clean", FIRST)
    assert sites.header(worker) == b"id=ann; ann=1"
    worker.finish()

    edit("Local State", lambda state: state["profile"].update(last_used="Profile 1"))
    assert sites.header(lease(crew, sites, worker=worker)) == b"id=bob; bob=1"
    worker.finish()

    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium-headless-shell"))
    with pytest.raises(Raised, match="headless shell can open only 'Default'"):
        lease(crew, sites, worker=worker)


def test_a_jar_that_names_no_folder_goes_to_the_one_with_its_cookies(crew, sites):
    worker = lease(crew, sites, SECOND)
    log_in(sites, worker, b"bob")
    worker = hand_over(crew, sites, worker, "clean", FIRST)
    log_in(sites, worker, b"ann")
    worker.finish()
    with Fleet() as fleet:
        sealed_files = fleet.sealed_files(fleet.store.read("p").profile)
        fields = ("format", "token", "sequence", "at", "cookies")
        released = {name: getattr(sealed_files.jar(), name) for name in fields}
        path = Path(stores.profile("p").directory, ".profilelease/jar.age")
        path.write_bytes(fleet.key.seal(msgspec.json.encode(released)))
    edit("Local State", lambda state: state["profile"].update(last_used="Profile 1"))

    assert sites.header(lease(crew, sites, worker=worker)) == b"id=bob"
    assert sites.header(hand_over(crew, sites, worker, "clean", FIRST)) == b"id=ann; ann=1"


def test_pinned_tabs_and_the_restore_setting_open_nothing_and_outlast_a_kill(crew, sites):
    worker = lease(crew, sites)
    worker.finish()
    mine = {"pinned_tabs": [{"url": "https://shop.test/?place=pinned"}], "session": {"restore_on_startup": 1}}
    path = edit("Default/Preferences", lambda settings: settings.update(mine))

    worker = hand_over(crew, sites, lease(crew, sites, worker=worker), "kill")
    assert worker.do("[page.url for page in context.pages]") == ["about:blank"]
    worker.finish()
    settings = json.loads(path.read_text())
    assert {name: settings.get(name) for name in mine} == mine
    assert "profilelease_" not in path.read_text()
    assert sites.seen == {}


def test_removing_a_profile_puts_back_the_settings_that_a_kill_left_aside(tmp_path):
    (tmp_path / "Default").mkdir()
    (path := tmp_path / "Default/Preferences").write_text('{"pinned_tabs":["a"]}')
    stores.add("p", directory=str(tmp_path))
    startup_pages.set_aside(tmp_path)
    cli("remove", "p")
    assert json.loads(path.read_text()) == {"pinned_tabs": ["a"]}


def test_a_window_of_another_folder_does_not_reach_the_jar(crew, sites):
    with xvfb() as display:
        environment = os.environ | {"DISPLAY": display}
        worker = crew.worker().acquire("p")
        worker.launch(sites, args=["--ignore-certificate-errors"], headless=False, env=environment)
        log_in(sites, worker, b"ann")
        worker.do("lease.checkpoint('logged-in')")

        # A second launch only hands its arguments to the running browser.
        sites.lines = [b"id=bob"]
        directory = f"--user-data-dir={stores.profile('p').directory}"
        finish(
            need("chromium"),
            "--no-sandbox",
            directory,
            SECOND,
            "https://shop.test/page?task=set&place=top",
            env=environment,
        )

        def refused():
            try:
                worker.do("lease.checkpoint('again')")
            except Raised as error:
                return str(error)

        assert "switched from 'Default'" in until(refused, "the switch")
    assert jar_values("p") == ["ann", "1"]
