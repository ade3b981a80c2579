"""Which profile the login command is run for, and when."""

import json
import os

import pytest

from examples.shop import Response
from tests.e2e.logins.test_check import seen, watching
from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.workers import stored
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")

POOL = ("ann", "bob", "cat")
SLOW_TO_START = """
import sys, time
if "profilelease.logins.command" in sys.orig_argv:
    time.sleep(3)
"""


@pytest.fixture
def pool(shop, tmp_path):
    """A guest's page has no sign of a login page. An account is logged in once a file has its name."""
    for name in POOL:
        shop.routes["GET", f"/{name}"] = lambda r: Response("<p id=me>" * (tmp_path / r.path[1:]).exists())
        stores.add(name, check_url=f"{shop.url}/{name}", logged_in="#me")


def test_a_redesign_costs_only_one_member_its_attempts(pool):
    results = json.loads(cli("check", "--json", "--", "true", code=77).stdout)

    attempts = {name: stored(name).login.attempts for name in POOL}
    assert sorted(attempts.values()) == [0, 0, 1]
    first = max(attempts, key=attempts.get)
    assert sum(f"Only '{first}' is tried" in each["reason"] for each in results) == 2


def test_the_others_follow_the_first_that_succeeds(pool, tmp_path):
    cli("check", "--", "sh", "-c", f"touch {tmp_path}/$PROFILELEASE_PROFILE")
    assert [stored(name).login.status for name in POOL] == ["ok"] * 3


def test_a_repair_follows_its_check_although_two_processes_keep_logins(shop, tmp_path, monkeypatch):
    stores.add("ann", check_url=shop.serve("/me", "<input type=password>"), logged_in="#me")
    (tmp_path / "sitecustomize.py").write_text(SLOW_TO_START)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    keeper = ("--every", 3600, "--", "sleep", "120")
    with watching(*keeper), watching(*keeper):
        until(lambda: stored("ann").login.attempts or len(seen(shop, "GET", "/me")) > 1)
        assert (len(seen(shop, "GET", "/me")), stored("ann").login.attempts) == (1, 1)
