"""Real PostgreSQL and PgBouncer on loopback, for tests and benchmarks. Every test can ask for the fixtures."""

import atexit
import contextlib
import functools
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pyrage
import pytest

from tests.support.needs import need
from tests.support.network.loopback import free_port
from tests.support.tiers import SERVERS
from tests.support.waiting import until

USER, PASSWORD = "profilelease", "hunter2-of-the-fleet"


def new_key():
    return str(pyrage.x25519.Identity.generate())


class _Server:
    """A server in a folder of its own, which dies with this process. Neither program agrees to run as root."""

    stop_signal, last_signal = signal.SIGINT, signal.SIGQUIT

    def __init__(self):
        self.port = free_port()
        self.process = None
        self._account = pwd.getpwnam("nobody") if os.geteuid() == 0 else None

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="pg-"))
        try:
            if self._account:
                os.chown(self.folder, self._account.pw_uid, self._account.pw_gid)
            self._prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(self.last_signal)
        shutil.rmtree(self.folder, ignore_errors=True)

    def url_of(self, name):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                self._unprivileged(*self._command()), cwd=self.folder, stdout=log, stderr=log
            )
        until(self._ready, f"{type(self).__name__} to start")

    def stop(self, how=None):
        if self.process and self.process.poll() is None:
            self.process.send_signal(how or self.stop_signal)
            self.process.wait(60)

    @contextlib.contextmanager
    def stopped(self, how=None):
        self.stop(how)
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self):
        """Its sockets stay open and the kernel acknowledges what is sent, but nothing answers."""
        pid = self.process.pid
        os.kill(pid, signal.SIGSTOP)
        until(lambda: Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T")
        children = list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
        try:
            for child in children:
                os.kill(child, signal.SIGSTOP)
            yield
        finally:
            for each in (*children, pid):  # the parent last: until it runs, no child's pid can be reused
                os.kill(each, signal.SIGCONT)

    def _unprivileged(self, *command):
        user = self._account
        switch = [f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups"] if user else []
        return [need("setpriv"), *switch, "--pdeathsig=KILL", *map(str, command)]

    def _ready(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()[-2000:]
        try:
            psycopg.connect(self._probe_url(), connect_timeout=10).close()
        except psycopg.OperationalError:
            return False
        return True


class Postgres(_Server):
    """`with Postgres() as server:` gives `url`, `new_database()`, `stop()`, `start()`, `stopped()`, `frozen()`.

    Its role is no superuser, and its databases sort text as English does, unlike SQLite.
    Keywords are server settings. A benchmark passes `fsync="on"`.
    """

    def __init__(self, **settings):
        super().__init__()
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "fsync": "off",
            "shared_buffers": "32MB",
            "dynamic_shared_memory_type": "mmap",
            **settings,
        }
        self._numbers = itertools.count()

    def __enter__(self):
        super().__enter__()
        self.administer(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")
        self.url = self.new_database()
        return self

    def new_database(self):
        """The URL of an empty database."""
        name = f"fleet{next(self._numbers)}"
        self.administer(f"CREATE DATABASE {name} OWNER {USER}")
        return self.url_of(name)

    def drop_database(self, url):
        self.administer(f"DROP DATABASE {name_in(url)} WITH (FORCE)")

    def administer(self, sql, name="postgres"):
        """Run SQL as the superuser, and return its rows."""
        with psycopg.connect(self._probe_url(name), autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def _probe_url(self, name="postgres"):
        return f"host={self.folder} port={self.port} user=postgres dbname={name}"

    def _prepare(self):
        options = "-U postgres -E UTF8 --locale=C --locale-provider=icu --icu-locale=en-US --no-sync"
        access = "--auth-local=trust --auth-host=scram-sha-256"
        command = self._unprivileged(need("initdb"), "-D", "data", *options.split(), *access.split())
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=150)
        assert done.returncode == 0, done.stderr

    def _command(self):
        settings = (f"--{name}={value}" for name, value in self._settings.items())
        return [need("postgres"), "-D", "data", "-k", self.folder, *settings]


class PgBouncer(_Server):
    """`with PgBouncer(server) as pool:` in transaction mode. `pool.url`, or `pool.to(url)` for another database."""

    stop_signal = last_signal = signal.SIGTERM  # in a background job, it would ignore SIGQUIT

    def __init__(self, server, **settings):
        super().__init__()
        self._server = server
        self._settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": self.port,
            "unix_socket_dir": "",
            "auth_type": "scram-sha-256",
            "auth_file": "users.txt",
            "pool_mode": "transaction",
            "default_pool_size": 4,
            "max_client_conn": 500,
            "server_login_retry": 1,
            "log_connections": 0,
            "log_disconnections": 0,
            **settings,
        }
        self.url = self.to(server.url)

    def to(self, url):
        return self.url_of(name_in(url))

    def _probe_url(self):
        return self.url

    def _prepare(self):
        lines = ["[databases]", f"* = host=127.0.0.1 port={self._server.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in self._settings.items()]
        for name, text in (("pgbouncer.ini", "\n".join(lines)), ("users.txt", f'"{USER}" "{PASSWORD}"')):
            (self.folder / name).write_text(text + "\n")
            (self.folder / name).chmod(0o644)

    def _command(self):
        return [need("pgbouncer"), "pgbouncer.ini"]


def name_in(url):
    return url.rpartition("/")[2]


@functools.cache
def shared_server():
    """One server for this process's tests. A test that stops it starts it again."""
    server = Postgres().__enter__()
    atexit.register(server.__exit__)
    return server


@pytest.fixture(scope="session")
def postgres_server():
    """For a fixture that asks by name in only some of its cases, so that the others stay basic."""
    return shared_server()


@pytest.fixture
def postgres(monkeypatch):
    """Point the settings at an empty PostgreSQL database and a new key. Gives the URL."""
    server = shared_server()
    monkeypatch.setenv("PROFILELEASE_DATABASE", url := server.new_database())
    monkeypatch.setenv("PROFILELEASE_KEY", new_key())
    yield url
    server.drop_database(url)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=SERVERS)])
def database(request, monkeypatch, home):
    """Point the settings at an empty store of each kind, and a new key. Gives the URL."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    monkeypatch.setenv("PROFILELEASE_DATABASE", url := f"sqlite:///{home / 'store.db'}")
    monkeypatch.setenv("PROFILELEASE_KEY", new_key())
    return url


@contextlib.contextmanager
def on_postgres(folder):
    """From here on, leases use a new fleet on a PostgreSQL server, which lasts as long as the block."""
    with Postgres() as server:
        os.environ.update(
            PROFILELEASE_HOME=str(folder / "host"),
            PROFILELEASE_DATABASE=server.url,
            PROFILELEASE_KEY=new_key(),
            PROFILELEASE_SNAPSHOTS=str(folder / "snapshots"),
        )
        yield
