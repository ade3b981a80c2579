"""A store that has lost its last commits. A copy of the database, made earlier, stands for the replica."""

import os

import pytest

import profilelease
from profilelease.protocol.errors import NeedsReview
from tests.e2e.fleet.signatures import sign, signatures_in, snapshots, visit
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.product.workers import stored
from tests.support.services.postgres import USER, name_in, shared_server

pytestmark = pytest.mark.usefixtures("folder")


def replicate():
    server, name = shared_server(), name_in(os.environ["PROFILELEASE_DATABASE"])
    server.administer(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    server.administer(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
    server.administer(f"CREATE DATABASE {name}_replica TEMPLATE {name} OWNER {USER}")
    server.administer(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    return server.url_of(f"{name}_replica")


@pytest.fixture
def failed_over(folder, on, monkeypatch):
    """The store believes that a has the newest files. It is b that has."""
    stores.add("p")
    on("a")
    visit("a")
    replica = replicate()
    on("b")
    visit("b")
    monkeypatch.setenv("PROFILELEASE_DATABASE", replica)


@pytest.mark.usefixtures("failed_over")
def test_no_host_launches_until_a_person_catches_up(on):
    for host in "abc":
        on(host)
        with pytest.raises(NeedsReview, match=r"token 2 by .*lost commits.*catch-up p"):
            visit(host)
    assert stored("p").token == 1
    on("b")
    assert report("catch-up", "p") == [{"profile": "p", "lost_token": 2, "files_are_here": True}]
    on("a")
    with profilelease.acquire("p") as lease:
        assert (lease.token, sign(lease, "a")) == (3, "ab")
    assert report("catch-up", "p")[0]["lost_token"] is None


@pytest.mark.usefixtures("failed_over")
def test_catching_up_elsewhere_goes_back_but_keeps_the_newer_files(on, tmp_path):
    on("a")
    assert "the last files that the store knows" in cli("catch-up", "p", "--note", "b is gone").stdout
    assert visit("a") == "a"
    on("b")
    assert visit("b") == "aa"
    assert [signatures_in(each, tmp_path / "look") for each in snapshots() if each.side] == ["ab"]


@pytest.mark.parametrize("given", [False, True], ids=["roaming", "given directory"])
def test_a_recovery_that_raises_the_token_does_not_hide_the_loss(given, tmp_path, monkeypatch):
    stores.add("p", directory=str(tmp_path / "given") if given else None)
    with profilelease.acquire("p"):
        replica = replicate()
    visit("1")
    monkeypatch.setenv("PROFILELEASE_DATABASE", replica)
    cli("recover")
    assert stored("p").token >= 2
    with pytest.raises(NeedsReview, match="lost commits"):
        visit("2")
    cli("catch-up", "p")
    assert visit("2") == "1"
