"""`profilelease migrate`."""

import pytest

import profilelease
from profilelease.core.leasing import leases
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.core.profiles import registry
from profilelease.protocol.errors import AlreadyDone, ProfileLeaseError, StoreUnavailable
from profilelease.services.context import Fleet
from profilelease.store import tallies, transfer
from tests.e2e.fleet.signatures import sign, snapshots, visit
from tests.support.network.forwarders import Forwarder
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.services.postgres import PASSWORD, shared_server


@pytest.fixture
def url():
    return shared_server().new_database()


@pytest.fixture
def arguments(url, tmp_path):
    return ["migrate", url, "--snapshots", tmp_path / "shared"]


@pytest.fixture
def switch(url, tmp_path, home, monkeypatch):
    def to_the_fleet():
        monkeypatch.setenv("PROFILELEASE_DATABASE", url)
        monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(tmp_path / "shared"))
        monkeypatch.setenv("PROFILELEASE_KEY", (home / "key").read_text())

    return to_the_fleet


def contents(tables):
    with Fleet() as fleet:
        query = fleet.store.database.query
        rows = {table: set(query(f"SELECT * FROM {table}")) for table in tables}
        rows["facts"] = {row for row in rows["facts"] if row[0] != "storage"}  # only a fleet has it
        return rows | {"counts": tallies.read(fleet.store)}


def table_names():
    with Fleet() as fleet:
        return transfer.tables(fleet.store.database)


def test_everything_moves_and_the_old_store_refuses_work(arguments, switch, on, tmp_path):
    stores.add("p", account="Ann's", tags=["pool"])
    stores.add("given", directory=str(tmp_path / "given"))
    cli("rules", "add", "sensitive", "*/pay*")
    visit("1", task="first")
    visit("2")
    with (
        pytest.raises(RuntimeError),
        profilelease.acquire("given") as lease,
        lease.step("pay", sensitive=True),
    ):
        raise RuntimeError
    with Fleet() as fleet:
        for number in range(transfer.PAGE_ROWS + 5):
            fleet.store.update("p", lambda s, n=number: registry.enable(s, n % 2 == 0))
    tables = table_names()
    before = contents(tables)

    moved = report(*arguments)
    assert (moved["profiles"], moved["warnings"], PASSWORD in moved["database"]) == (2, [], False)
    for command in (["run", "p", "--", "true"], ["add", "q"], ["resolve", "given", "--as", "done"]):
        refusal = cli(*command, code=1).stderr
        assert "has moved to postgresql://" in refusal
        assert PASSWORD not in refusal
    assert "Two fleets" in cli("migrate", shared_server().new_database(), *arguments[2:], code=2).stderr

    switch()
    assert contents(tables) == before
    cli("resolve", "given", "--as", "done")
    visit("g", "given")
    on("b")
    with Fleet() as fleet:
        for snapshot in snapshots():
            fleet.snapshots("p").verify(snapshot.id)
    with pytest.raises(AlreadyDone):
        visit("x", task="first")
    assert visit("b") == "12"


def test_a_grant_computed_before_the_move_cannot_land_after_it(arguments):
    stores.add("p")
    with Fleet() as fleet:
        change = leases.grant(fleet.store.read("p"), LeaseRequest(id="c", owner=fleet.owner()), None)
        cli(*arguments)
        with pytest.raises(ProfileLeaseError, match="has moved"):
            fleet.store.commit([change])


def test_nothing_changes_unless_the_move_can_begin(arguments, url, monkeypatch):
    stores.add("p")
    with profilelease.acquire("p"), Fleet() as fleet:
        assert "is in use" in cli(*arguments, code=1).stderr
        assert not transfer.freeze(fleet.store.database, "anywhere")
    assert "--snapshots" in cli("migrate", url, code=2).stderr
    assert "only move to PostgreSQL" in cli("migrate", "mysql://host/db", code=2).stderr
    assert "snapshot folder" in cli(*arguments[:3], "/not/mounted/here", code=1).stderr
    with monkeypatch.context() as there:
        there.setenv("PROFILELEASE_DATABASE", url)
        stores.add("stranger")
    assert "holds a store already" in cli(*arguments, code=2).stderr
    visit("still works")


def test_a_move_that_is_interrupted_anywhere_goes_on(arguments, url, switch, monkeypatch):
    stores.add("p")
    visit("1")
    tables = table_names()
    before, port = contents(tables), shared_server().port
    marks = [
        b"CREATE FUNCTION arriving",
        b"INSERT INTO profiles (",
        b"INSERT INTO events (",
        b"DROP FUNCTION arriving",
    ]
    with Forwarder(port) as link:
        for mark in marks:
            link.lose_reply_to(mark)
            cli("migrate", url.replace(f":{port}/", f":{link.port}/"), *arguments[2:], code=1)
            if mark != marks[-1]:
                with monkeypatch.context() as there:
                    there.setenv("PROFILELEASE_DATABASE", url)
                    with pytest.raises(StoreUnavailable, match="being moved here"):
                        stores.add("early")
        assert link.lost == marks
    cli(*arguments)
    switch()
    assert contents(tables) == before
    assert visit("2") == "1"


def test_files_that_no_snapshot_has_are_uploaded(arguments, switch, on, home):
    stores.add("p")
    with profilelease.acquire("p") as lease:
        sign(lease, "1")
        (home / "snapshots").touch()
    (home / "snapshots").unlink()
    cli(*arguments)
    switch()
    on("b")
    assert visit("b") == "1"
