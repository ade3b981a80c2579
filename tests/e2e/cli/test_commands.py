"""Registering, reporting and deciding from the command line, and what bad input gets."""

import os
import shlex
import sqlite3
import stat
import sys

import pytest

from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.tiers import BASIC

pytestmark = BASIC

FAIL_WHILE_PAYING = ["--", *PROFILELEASE, "step", "pay", "--sensitive", "--", "false"]


def test_a_profile_from_add_to_remove(tmp_path):
    directory = tmp_path / "it's my profile"
    cli("add", "a", "--dir", directory, "--account", "alice", "--tag", "eu", "--tag", "shop")
    assert "already has the account" in cli("add", "b", "--account", "alice", code=2).stderr
    assert "already uses" in cli("add", "b", "--dir", directory / "inside", code=2).stderr
    assert "exists" in cli("add", "a", code=2).stderr
    shown = report("set", "a", "--tag", "us", "--account", "")
    assert (shown["tags"], shown["account"], shown["directory"]) == (["us"], None, str(directory))
    cli("disable", "a")
    assert "profilelease enable a" in cli("run", "a", "--", "true", code=75).stderr
    cli("enable", "a")
    cli("run", "a", "--", "touch", directory / "mine")
    cli("remove", "a")
    assert report("list") == []
    assert (directory / "mine").exists()
    assert report("add", "a", "--dir", directory)["token"] >= 1


def test_an_incident_from_report_to_verdict():
    stores.add("a")
    cli("run", "a", "--task", "order-1", *FAIL_WHILE_PAYING, code=1)
    incident = report("show", "a")["incident"]
    assert (incident["cause"], incident["outcome"]) == ("task_failed", "manual_review")
    promised = {
        "last_url",
        "last_step",
        "step_was_sensitive",
        "screenshot",
        "proxy_id",
        "browser_was_running",
    }
    assert incident["evidence"].keys() >= promised | {"directory"}
    assert [profile["name"] for profile in report("review")] == ["a"]
    cli("resolve", "a", "--as", "done", "--incident", "older", code=1)

    suggested = shlex.split(cli("show", "a").stdout.splitlines()[-1].replace("VERDICT", "done"))
    assert suggested[:2] == ["Next:", "profilelease"]
    cli(*suggested[2:], "--note", "seen in the shop")
    verdict = report("show", "a")["incident"]["verdict"]
    assert (verdict["verdict"], verdict["note"]) == ("done", "seen in the shop")
    assert [event["state"] for event in report("log", "a")][-2:] == ["manual_review", "available"]


def test_rules_are_kept_and_removed():
    stores.add("a")
    cli("rules", "add", "harmless", "*/track*", "--profile", "a")
    (rule,) = report("rules", "list")
    assert (
        rule.items()
        >= {"risk": "harmless", "pattern": "*/track*", "profile": "a", "matched_at": None}.items()
    )
    cli("rules", "remove", "sensitive", "*/track*", "--profile", "a", code=2)
    cli("rules", "remove", "harmless", "*/track*", "--profile", "a")
    assert report("rules", "list") == []


@pytest.mark.parametrize("name", ["../../escape", 'it\'s "a" [b]name[/b] $(x)', "магазин 商店"])
def test_any_printable_name_works_and_stays_in_the_home(home, name):
    directory = report("add", name)["directory"]
    assert os.path.dirname(os.path.realpath(directory)) == str(home.resolve() / "profiles")
    assert cli("run", name, "--", "printenv", "PROFILELEASE_PROFILE").stdout == name + "\n"
    assert name in cli("list").stdout


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["show", "nobody"], 2, "no profile 'nobody'"),
        (["run", "nobody", "--", "true"], 2, "no profile 'nobody'"),
        (["run", "a", "--ttl", "0", "--", "true"], 2, "ttl is 0"),
        (["run", "a", "--grace", "-1", "--", "true"], 2, "grace is -1"),
        (["run", "a", "--wait", "nan", "--", "true"], 2, "wait is nan"),
        (["run", "a", "--", "no-such-program"], 2, "not a program"),
        (["add", "b", "--proxy", "ftp://me:hunter2@host"], 2, "scheme"),
        (["add", "b", "--browser", "/no/such/browser"], 2, "not an executable"),
        (["add", "b", "--dir", sys.executable], 2, "not a directory"),
        (["add", "b\x1b[2J"], 2, "control character"),
        (["add", "b" * 201], 2, "Shorten"),
        (["resolve", "a", "--as", "done"], 1, "not in review"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(arguments, code, said):
    stores.add("a")
    before = stores.trail("a")
    done = cli(*arguments, code=code)
    assert said in done.stderr
    assert done.stderr.removesuffix("\n").isprintable()
    assert "hunter2" not in done.stderr
    assert stores.trail("a") == before
    assert stores.trail("b") == []


def test_a_missing_browser_or_a_read_only_directory_is_refused_before_any_grant(tmp_path):
    stores.add("a", directory=str(tmp_path))
    missing = os.environ | {"PROFILELEASE_BROWSER": "/no/such/browser"}
    assert "/no/such/browser" in cli("run", "a", "--", "true", code=1, env=missing).stderr
    tmp_path.chmod(0o500)
    assert "read-only" in cli("run", "a", "--", "true", code=2).stderr
    assert stores.profile("a").token == 0


def test_a_note_cannot_reach_the_terminal_as_control_characters():
    stores.add("a")
    cli("run", "a", *FAIL_WHILE_PAYING, code=1)
    cli("resolve", "a", "--as", "cancel", "--note", "x\x1b]0;owned\x07\x9b\u202e")
    for output in (cli("show", "a").stdout, cli("log", "a").stdout, cli("log", "a", "--json").stdout):
        assert "owned" in output
        assert output.replace("\n", "").isprintable()


def test_the_home_is_private_and_holds_no_password(home):
    home.chmod(0o755)
    cli("add", "a", "--proxy", "-", input="http://me:hunter2@127.0.0.1:9\n")
    assert report("show", "a")["proxy_id"] == "http://me@127.0.0.1:9"
    for path in [home, *home.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
        assert path.is_dir() or b"hunter2" not in path.read_bytes()


def test_a_store_from_a_newer_release_is_refused_untouched(home):
    stores.add("a")
    connection = sqlite3.connect(home / "store.db")
    connection.execute("PRAGMA user_version = 999")
    connection.close()
    before = (home / "store.db").read_bytes()
    assert "newer profilelease" in cli("list", code=1).stderr
    assert (home / "store.db").read_bytes() == before
