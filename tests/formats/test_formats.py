"""What a release stored opens in every later one, and what it offered is still there."""

import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest

from profilelease.services import access_tokens
from profilelease.services.context import Fleet
from profilelease.storage.jar import JAR_FORMAT
from profilelease.storage.manifest import VERSION as SNAPSHOT_FORMAT
from profilelease.store import database
from tests.support.product.commands import cli, report
from tests.support.product.surface import surface
from tests.support.tiers import SERVERS

HERE = Path(__file__).parent
KEPT = sorted(HERE.glob("*/*.tar.gz"))


@pytest.fixture(
    params=[pytest.param(path, marks=SERVERS if "postgres" in path.name else ()) for path in KEPT],
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def kept(request, home, monkeypatch):
    subprocess.run(["tar", "-xzf", request.param, "--no-same-owner", "-C", home], check=True)
    if (home / "dump.sql").exists():
        url = request.getfixturevalue("postgres_server").new_database()
        monkeypatch.setenv("PROFILELEASE_DATABASE", url)
        with psycopg.connect(url) as connection:
            connection.execute((home / "dump.sql").read_text())
    return home


def test_a_kept_store_jar_and_snapshot_open_whole(kept):
    profiles = {profile["name"]: profile for profile in report("list")}
    assert profiles["awaited"]["task"]["checkpoint"] == "cart-filled"
    assert profiles["held"]["lease"]["token"] == 1
    assert profiles["doubted"]["incident"]["evidence"]["unfinished_steps"] == ["checkout"]
    assert [event["kind"] for event in report("log", "rested")][-3:] == ["granted", "done", "released"]
    assert report("rules", "list")[0]["pattern"] == "*/track*"
    assert "already done" in cli("run", "rested", "--task", "finished", "--", "false").stderr
    cli("resolve", "doubted", "--as", "done")

    directory = Path(profiles["rested"]["directory"])
    shutil.rmtree(directory)
    cli("restore", "rested", report("snapshots", "rested")[0]["id"])
    assert (directory / "state.txt").read_text() == "site state\n"
    with Fleet() as fleet:
        profile = fleet.store.read("rested").profile
        assert fleet.sealed_files(profile).jar().cookies[0]["value"] == "kept"
        assert fleet.proxy(profile).password == "secret"
        assert access_tokens.by_secret(fleet, (kept / "token").read_text()).name == "kept"


def test_the_current_formats_are_kept():
    current = f"store{len(database.migration_files())}-jar{JAR_FORMAT}-snapshot{SNAPSHOT_FORMAT}"
    assert (HERE / current).is_dir(), f"run: python -m tests.formats.keep {current}"


def test_the_public_names_are_pinned():
    """Lines may be added to public.txt, deliberately. None is ever removed or changed."""
    assert surface() == (HERE / "public.txt").read_text().splitlines()
