"""What only a server can do to its clients: restart, freeze, pool their connections, and refuse them."""

import os
import signal
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import profilelease
from profilelease.core.leasing import leases
from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.services.context import Fleet
from profilelease.store import postgres as dialect
from profilelease.store.postgres import PostgreSQL
from profilelease.store.store import Store
from tests.support.needs import ROOT
from tests.support.network.proxies import make_certificate
from tests.support.product import stores
from tests.support.services.postgres import PASSWORD, PgBouncer, Postgres, name_in, shared_server


@pytest.fixture
def url(postgres):
    return postgres


@pytest.fixture
def server():
    return shared_server()


@pytest.fixture
def pool(server):
    with PgBouncer(server, default_pool_size=2) as pool:
        yield pool


def rename(store, value):
    sql = "INSERT INTO facts VALUES ('x', ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    store.database.commit([(sql, (value,))])


def test_every_text_column_sorts_by_bytes(url):
    found = Store(PostgreSQL(url)).database.query(
        """SELECT DISTINCT collation_name FROM information_schema.columns JOIN pg_tables ON tablename = table_name
           WHERE table_schema = 'public' AND data_type = 'text'"""
    )
    assert found == [("C",)]


def test_commits_are_durable_and_read_committed_whatever_the_defaults(url, server):
    server.administer(f"ALTER DATABASE {name_in(url)} SET synchronous_commit = off")
    server.administer(f"ALTER DATABASE {name_in(url)} SET default_transaction_isolation = serializable")
    store = Store(PostgreSQL(url))
    settings = "current_setting('synchronous_commit') || ' ' || current_setting('transaction_isolation')"
    store.database.commit([(f"INSERT INTO facts SELECT 'x', {settings}", ())])
    assert store.fact("x") == "on read committed"
    assert store.database.query(f"SELECT {settings}") == [
        ("off serializable",)
    ]  # nothing stays in the session


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["shutdown", "crash"])
def test_a_connection_recovers_after_a_restart(url, server, how):
    idle, busy = Store(PostgreSQL(url)), Store(PostgreSQL(url))
    rename(idle, "before")
    with server.stopped(how), pytest.raises(StoreUnavailable, match="cannot be used"):
        busy.fact("x")
    assert busy.fact("x") == "before"
    rename(idle, "after")
    assert busy.fact("x") == "after"


@pytest.mark.parametrize("frozen", ["server", "pool", "server behind the pool"])
def test_every_wait_on_a_frozen_peer_ends(url, server, pool, frozen, monkeypatch):
    url = url if frozen == "server" else pool.to(url)
    reader, writer, flooder = (Store(PostgreSQL(url)) for _ in range(3))
    with monkeypatch.context() as hasty, ThreadPoolExecutor(6) as threads:
        hasty.setattr(dialect, "WAIT_S", 1)
        hasty.setattr(dialect, "WAIT_PER_BYTE_S", 0)
        with (pool if frozen == "pool" else server).frozen():
            calls = [
                *(threads.submit(reader.now) for _ in range(3)),
                threads.submit(rename, writer, "x"),
                threads.submit(rename, flooder, "x" * 20_000_000),  # more than the sockets hold
                threads.submit(lambda: Store(PostgreSQL(url))),
            ]
            assert all(isinstance(call.exception(60), StoreUnavailable) for call in calls)
    rename(writer, "awake")
    assert reader.fact("x")


def test_a_frozen_client_blocks_nobody(url):
    script = """
from profilelease.core.profiles import registry
from profilelease.services.context import Fleet
store = Fleet().store
while True:
    store.update("p", lambda s: registry.enable(s, not s.profile.enabled))
    print(flush=True)
"""
    stores.add("p")
    with Fleet() as fleet, subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as client:
        try:
            for _ in range(100):
                client.stdout.read1()
                client.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, client.pid, os.WSTOPPED)
                with pytest.raises(profilelease.LeaseLost):  # so the refusal was committed, on the same row
                    fleet.store.update("p", lambda s: leases.check_token(s, 7))
                client.send_signal(signal.SIGCONT)
        finally:
            client.kill()


def test_more_leases_than_server_connections_through_pgbouncer(url, pool, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_DATABASE", pool.to(url))

    def work(name):
        stores.add(name)
        with profilelease.acquire(name, task=name) as lease, lease.step("pay", sensitive=True):
            pass
        return [event.kind for event in stores.trail(name)]

    with ThreadPoolExecutor(4) as threads:
        for kinds in threads.map(work, "abcd"):
            assert kinds == [
                "added",
                "granted",
                "step_began",
                "step_finished",
                "done",
                "snapshot",
                "released",
            ]


@pytest.mark.parametrize(
    ("password", "cause"),
    [
        ("wrong-s3cret", "password authentication failed"),
        ("s3cret@s3cret", "%40"),
        ("s3cret/s3cret", "%2F"),
        ("123/s3cret", "%2F"),
        ("s3cret%zz", "%25"),
    ],
)
def test_no_error_shows_the_password(url, password, cause):
    with pytest.raises((StoreUnavailable, InvalidInput), match=cause) as refusal:
        Store(PostgreSQL(url.replace(PASSWORD, password)))
    assert "s3cret" not in "".join(traceback.format_exception(refusal.value))


def test_what_cannot_be_stored_is_bad_input(url):
    store = Store(PostgreSQL(url))
    for value in ("a\0b", "\udcff", os.urandom(4000).hex()):
        with pytest.raises(InvalidInput):
            store.establish(value, "x")
    assert store.establish("plain", "x") == "x"


def test_a_database_in_another_encoding_is_refused(server):
    server.administer("CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1 LOCALE_PROVIDER libc")
    with pytest.raises(InvalidInput, match="not in UTF-8"):
        Store(PostgreSQL(server.url_of("latin")))


def test_the_documented_privileges_are_enough_for_a_worker(url, server, monkeypatch):
    Fleet().close()
    page = (ROOT / "docs/guides/deployment.md").read_text()
    server.administer("CREATE ROLE worker LOGIN PASSWORD 'worker'")
    server.administer("\n".join(line for line in page.splitlines() if line.startswith("GRANT")), name_in(url))
    monkeypatch.setenv("PROFILELEASE_DATABASE", url.replace(f"profilelease:{PASSWORD}", "worker:worker"))
    stores.add("p")
    with pytest.raises(RuntimeError), profilelease.acquire("p") as lease, lease.step("pay", sensitive=True):
        raise RuntimeError
    assert stores.profile("p").state == "manual_review"
    with Fleet() as fleet, pytest.raises(StoreUnavailable, match="must be owner"):
        fleet.store.database.commit([("DROP TRIGGER events_stay ON events", ())])


def test_tls_with_a_verified_certificate(tmp_path):
    make_certificate(tmp_path)
    with Postgres() as server:
        for name, source in (("server.crt", "cert.pem"), ("server.key", "key.pem")):
            (path := server.folder / "data" / name).write_bytes((tmp_path / source).read_bytes())
            path.chmod(0o600)
            os.chown(path, server.folder.stat().st_uid, -1)
        server.administer("ALTER SYSTEM SET ssl = on")
        with server.stopped():
            pass
        store = Store(PostgreSQL(f"{server.url}?sslmode=verify-full&sslrootcert={tmp_path}/cert.pem"))
        rename(store, large := os.urandom(1 << 20).hex())
        assert store.fact("x") == large
        assert store.database.query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()") == [(True,)]
        with pytest.raises(InvalidInput, match="certificate"):
            PostgreSQL(server.url.replace("127.0.0.1", "db.test") + "?hostaddr=127.0.0.1").query("SELECT 1")


def test_another_machine_must_prove_who_it_is(url):
    elsewhere = url.replace("127.0.0.1", "db.test") + "?hostaddr=127.0.0.1"
    with pytest.raises(InvalidInput, match=r"(?s)does not support SSL.*sslmode=prefer"):
        PostgreSQL(elsewhere).query("SELECT 1")
    trusting = PostgreSQL(f"{elsewhere}&sslmode=prefer")
    assert trusting.query("SELECT 1") == [(1,)]
    trusting.close()


@pytest.mark.parametrize(
    ("query", "variable", "used"), [("", None, "5"), ("", "40", "40"), ("?connect_timeout=30", "40", "30")]
)
def test_the_users_connect_timeout_holds(url, query, variable, used, monkeypatch):
    if variable:
        monkeypatch.setenv("PGCONNECT_TIMEOUT", variable)
    database = PostgreSQL(url + query)
    assert database._connect().info.get_parameters()["connect_timeout"] == used
    database.close()
