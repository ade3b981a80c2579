"""PostgreSQL: one database for many hosts.

Each commit is one message, which the server runs as one transaction once all of it has arrived. So a frozen
client never holds a lock, and nothing depends on a session, as PgBouncer's transaction mode requires.

Messages go through libpq's non-blocking calls, under our own deadline. No setting of the server or of TCP can
bound the wait for a peer that is frozen: its kernel goes on acknowledging.
"""

import os
import re
import threading
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import abc
from psycopg.adapt import Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from profilelease.host.clock import uptime_s
from profilelease.host.sockets import is_ready
from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.store.database import Conflict, Statement

WAIT_S = 5  # for our turn on the connection, again for connecting to each address, and again for the answer
WAIT_PER_STATEMENT_S = 0.005
WAIT_PER_BYTE_S = 1e-6
MIGRATION_WAIT_S = 300
_MIGRATION_LOCK = 0x70726F66
_SLICE_S = 0.1
_MANY_STATEMENTS = 100
_UNDEFINED_TABLE = "42P01"

# Whatever the server's defaults: a writer sees the row's newest version, and a reply means that it is on disk.
_BEFORE_COMMIT = b"""SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') IN ('off', 'local');"""
_TEXT_COLUMN = re.compile(r"((?:^ +|ADD COLUMN )\w+ +TEXT\b)(?! COLLATE)", re.MULTILINE)
_ON_THIS_MACHINE = re.compile(r"|[/@].*|localhost|127(\.\d+){3}|::1")
_TLS_ADVICE = (
    "\nA database on another machine needs verified TLS. For a private authority, add sslrootcert=FILE to the URL. "
    "If nobody else can listen on that network, add sslmode=prefer."
)

Rows = list[tuple[Any, ...]]


class _Refused(StoreUnavailable):
    sqlstate = ""


class PostgreSQL:
    dialect = "postgres"
    shared = True

    def __init__(self, url: str) -> None:
        self._parameters = _parse(url)
        self.place = _place(self._parameters)  # the URL without its secrets
        self._mutex = threading.Lock()
        self._connection: psycopg.Connection[Any] | None = None

    def query(self, sql: str, values: Sequence[Any] = ()) -> Rows:
        return self._run([(sql, values)], WAIT_S)

    def commit(self, statements: Sequence[Statement]) -> None:
        self._run(statements, WAIT_S + WAIT_PER_STATEMENT_S * len(statements), _BEFORE_COMMIT)

    def schema_version(self) -> int:
        try:
            return int(self.query("SELECT max(number) FROM migrations")[0][0])
        except _Refused as error:
            if error.sqlstate != _UNDEFINED_TABLE:
                raise
            return 0

    def migrate(self, number: int, script: str) -> None:
        steps = (
            f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})",
            "CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY)",
            f"INSERT INTO migrations VALUES ({number})",
            _TEXT_COLUMN.sub(r'\1 COLLATE "C"', script),  # sorted by bytes, as in SQLite, in any locale
        )
        try:
            self._run([(step, ()) for step in steps], MIGRATION_WAIT_S, _BEFORE_COMMIT)
        except Conflict as error:
            if self.schema_version() < number:
                raise self._unavailable(f"migration {number} was refused: {error}") from None

    def close(self) -> None:
        if self._mutex.acquire(timeout=WAIT_S):
            self._hang_up()
            self._mutex.release()

    def unverified_host(self) -> str | None:
        """The server, if it is on another machine and need not prove who it is."""
        self.query("SELECT 1")
        assert self._connection
        used = {each.keyword: each.val for each in self._connection.pgconn.info}
        host, mode = self._connection.info.host, used[b"sslmode"]
        return None if mode == b"verify-full" or _ON_THIS_MACHINE.fullmatch(host) else host

    def _run(self, statements: Sequence[Statement], wait_s: float, preamble: bytes = b"") -> Rows:
        if not self._mutex.acquire(timeout=WAIT_S):
            raise self._unavailable(f"an earlier call has had no answer in {WAIT_S} s")
        try:
            connection = self._connect()
            adapter = Transformer(connection)
            body = _message(adapter, statements)
            wait_s += WAIT_PER_BYTE_S * len(body)
            # The server gives up when we do, so that abandoned work does not pile up there.
            limit = b"SET LOCAL statement_timeout = %d;" % (wait_s * 1000)
            return self._rows(adapter, _exchange(connection.pgconn, limit + preamble + body, wait_s))
        except (Conflict, InvalidInput):
            raise
        except (psycopg.DataError, UnicodeEncodeError):
            raise InvalidInput("That text holds a character that cannot be stored. Take it out.") from None
        except BaseException as error:
            self._hang_up()  # its answer may still come, or it may lead to a server that is now a standby
            if isinstance(error, psycopg.Error | OSError):
                raise self._unavailable(str(error)) from None
            raise
        finally:
            self._mutex.release()

    def _connect(self) -> psycopg.Connection[Any]:
        # An idle connection has nothing to say, unless the server has closed it.
        if self._connection and is_ready(self._connection.pgconn.socket, read=True):
            self._hang_up()
        if self._connection is None:
            tls = _verified_tls(self._parameters)
            try:
                self._connection = psycopg.connect(autocommit=True, **self._parameters, **tls)
            except psycopg.OperationalError as error:
                if tls and re.search("SSL|certificate", str(error)):
                    raise InvalidInput(f"{self.place} cannot be verified: {error}{_TLS_ADVICE}") from None
                raise
            if self._connection.pgconn.parameter_status(b"server_encoding") != b"UTF8":
                self._hang_up()
                raise InvalidInput(f"{self.place} is not in UTF-8. Create it with ENCODING 'UTF8'.")
        return self._connection

    def _hang_up(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _rows(self, adapter: abc.Transformer, result: PGresult) -> Rows:
        if result.status != ExecStatus.FATAL_ERROR:
            adapter.set_pgresult(result)
            return adapter.load_rows(0, result.ntuples, tuple)
        # Only the first line: the rest quotes the statement, and with it the user's data.
        sqlstate, text = (
            (result.error_field(field) or b"").decode(errors="replace")
            for field in (DiagnosticField.SQLSTATE, DiagnosticField.MESSAGE_PRIMARY)
        )
        if sqlstate.startswith("23"):
            raise Conflict(text)
        if sqlstate.startswith(("22", "54")):
            raise InvalidInput(f"PostgreSQL cannot take that value: {text}. Give a shorter or plainer one.")
        error = self._unavailable(text or "the connection was lost")
        error.sqlstate = sqlstate
        raise error

    def _unavailable(self, why: str) -> _Refused:
        why = why.strip().partition("\n")[0].rstrip(".")
        return _Refused(
            f"The store {self.place} cannot be used: {why}. Check the server and PROFILELEASE_DATABASE, then "
            "try again."
        )


def _parse(url: str) -> dict[str, Any]:
    """A password with a bare `@` or `/` would spill into the parts that errors quote, so it is refused."""
    try:
        given = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        given = None
    if (
        given is None
        or "@" in f"{given.get('host')}{given.get('dbname')}"
        or not re.fullmatch(r"[0-9,]*", str(given.get("port", "")))
    ):
        raise InvalidInput(
            "The database's URL cannot be read. Write postgresql://user:password@host:port/database, with any "
            "@, / or % in the password as %40, %2F or %25."
        )
    patience = os.environ.get("PGCONNECT_TIMEOUT") or WAIT_S
    defaults = {"fallback_application_name": "profilelease", "connect_timeout": patience}
    return {**defaults, **given, "client_encoding": "UTF8"}


def _verified_tls(given: dict[str, Any]) -> dict[str, Any]:
    """Unless told otherwise, libpq gives the password and the trail to whoever answers, with TLS or without."""

    def setting(name: str) -> str:
        return given.get(name) or os.environ.get(f"PG{name.upper()}", "")

    hosts = (setting("host") or setting("hostaddr")).split(",")
    if setting("sslmode") or setting("service") or all(map(_ON_THIS_MACHINE.fullmatch, hosts)):
        return {}
    if setting("sslrootcert") or os.path.exists(os.path.expanduser("~/.postgresql/root.crt")):
        return {"sslmode": "verify-full"}
    import ssl

    # Psycopg may bring an OpenSSL of its own, which does not know where this system's authorities are.
    return {"sslmode": "verify-full", "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}


def _place(parameters: dict[str, Any]) -> str:
    host, port, name = (parameters.get(key, "") for key in ("host", "port", "dbname"))
    return f"postgresql://{host}{port and ':'}{port}/{name}"


def _message(adapter: abc.Transformer, statements: Sequence[Statement]) -> bytes:
    def bind(sql: str, values: Sequence[Any]) -> bytes:
        first, *rest = sql.encode().split(b"?") if values else [sql.encode()]
        literals = (b"NULL" if value is None else adapter.as_literal(value) for value in values)
        return first + b"".join(literal + text for literal, text in zip(literals, rest, strict=True))

    body = b"\n;".join(bind(sql, values) for sql, values in statements)
    if len(statements) < _MANY_STATEMENTS:
        return body
    # One reply for all. Thousands of replies would fill a frozen client's socket, and stall the transaction.
    block = b"BEGIN EXECUTE %b; END" % adapter.as_literal(body.decode())
    return b"DO " + adapter.as_literal(block.decode())


def _exchange(connection: PGconn, message: bytes, wait_s: float) -> PGresult:
    """Send one message, and return its first error, or else its last result."""
    deadline_s = uptime_s() + wait_s

    def wait(*, write: bool) -> None:
        if uptime_s() > deadline_s:
            raise TimeoutError(f"no answer in {wait_s:.0f} s")
        # In slices: TLS may hold bytes that the socket no longer shows.
        is_ready(connection.socket, read=True, write=write, timeout_s=_SLICE_S)
        connection.consume_input()

    connection.send_query(message)
    while connection.flush():
        wait(write=True)
    results: list[PGresult] = []
    while True:
        while connection.is_busy():
            wait(write=False)
        if (result := connection.get_result()) is None:
            return next((each for each in results if each.status == ExecStatus.FATAL_ERROR), results[-1])
        results.append(result)
