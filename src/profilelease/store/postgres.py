"""PostgreSQL: one database for many hosts.

Each commit is one message, which the server runs as one transaction once all of it has arrived. So a frozen
client never holds a lock, and nothing depends on a session, as PgBouncer's transaction mode requires.
"""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg

from profilelease.core.errors import StoreUnavailable
from profilelease.store.database import Conflict, Statement

WAIT_S = 5
_MIGRATION_LOCK = 0x70726F66


class PostgreSQL:
    dialect = "postgres"
    shared = True

    def __init__(self, url: str) -> None:
        self._url = url
        self._mutex = threading.Lock()
        self._connection: psycopg.Connection[tuple[Any, ...]] | None = None

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._cursor() as cursor:
            return cursor.execute(sql.replace("?", "%s"), values).fetchall()

    def commit(self, statements: Sequence[Statement]) -> None:
        with self._cursor() as cursor:
            cursor.execute(
                ";".join(cursor.mogrify(sql.replace("?", "%s"), values) for sql, values in statements)
            )

    def schema_version(self) -> int:
        if self.query("SELECT to_regclass('migrations')") == [(None,)]:
            return 0
        return int(self.query("SELECT max(number) FROM migrations")[0][0])

    def migrate(self, number: int, script: str) -> None:
        with contextlib.suppress(Conflict), self._cursor() as cursor:
            cursor.execute(
                f"""SELECT pg_advisory_xact_lock({_MIGRATION_LOCK});
                    CREATE TABLE IF NOT EXISTS migrations (number INTEGER PRIMARY KEY);
                    INSERT INTO migrations VALUES ({number}); {script}"""
            )

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    @contextlib.contextmanager
    def _cursor(self) -> Iterator[psycopg.ClientCursor[tuple[Any, ...]]]:
        with self._mutex:
            try:
                if self._connection is None or self._connection.closed:
                    self._connection = psycopg.connect(self._url, autocommit=True, connect_timeout=WAIT_S)
                yield psycopg.ClientCursor(self._connection)
            except psycopg.IntegrityError as error:
                raise Conflict(str(error)) from error
            except psycopg.Error as error:
                raise StoreUnavailable(
                    f"PostgreSQL cannot be used: {error}. Check it, then try again."
                ) from error
