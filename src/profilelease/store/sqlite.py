"""SQLite: one file for the processes of one host."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import apsw

from profilelease.host.locks import FairLock
from profilelease.protocol.errors import ProfileLeaseError, StoreUnavailable
from profilelease.store.database import Conflict, Statement

WAIT_S = 3.0  # for our turn, and again for a writer that does not take turns
CACHE_KB = 512  # a long lease would fill the default of 2 MB with pages that it never reads again


class SQLite:
    dialect = "sqlite"
    shared = False

    def __init__(self, path: Path, unblock: Callable[[Path], bool] = lambda lock_file: False) -> None:
        """`unblock` is called when a turn has lasted too long, and says whether it ended it."""
        self._path = path
        self._unblock = unblock
        self._mutex = threading.RLock()
        with self._errors():
            # Writers take turns first, because SQLite's own busy timeout starves some of them.
            self._lock = FairLock(path.with_name(path.name + "-turn"))
            if not path.exists():  # SQLite would make it readable by all
                with self._turn():
                    os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._connection = apsw.Connection(str(path))
            self._connection.set_busy_timeout(int(WAIT_S * 1000))
            self._connection.create_scalar_function("now_s", lambda *_: time.time(), 0)
            self._connection.pragma("synchronous", "FULL")
            self._connection.pragma("cache_size", -CACHE_KB)
            self._connection.pragma("fullfsync", True)  # macOS needs it to empty the drive's cache

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._mutex, self._errors():
            return self._connection.execute(sql, values).fetchall()

    def commit(self, statements: Sequence[Statement]) -> None:
        with self._mutex, self._errors(), self._turn(), self._transaction() as cursor:
            for sql, values in statements:
                cursor.execute(sql, values)

    def schema_version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def migrate(self, number: int, script: str) -> None:
        with self._mutex, self._errors(), self._turn():
            self._connection.pragma("journal_mode", "WAL")
            with self._transaction() as cursor:
                if self.schema_version() < number:
                    cursor.execute(script.replace("/* clustered */", "WITHOUT ROWID")).fetchall()
                    cursor.execute(f"PRAGMA user_version = {number}")

    def close(self) -> None:
        with self._mutex:
            # The last connection to close writes the log back, and that is a commit like any other.
            if not self._lock.acquire(0):
                self._connection.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
            self._connection.close(force=True)
            self._lock.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        lock = self._lock
        if not (lock.acquire(WAIT_S) or (self._unblock(lock.path) and lock.acquire(WAIT_S))):
            raise StoreUnavailable(
                f"Another process has been writing to {self._path} for {WAIT_S:g} s, and may be frozen. "
                "Try again; `lslocks` names it."
            )
        try:
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[apsw.Cursor]:
        cursor = self._connection.cursor()
        cursor.execute("BEGIN IMMEDIATE")
        try:
            yield cursor
            cursor.execute("COMMIT")
        finally:
            if self._connection.in_transaction:
                cursor.execute("ROLLBACK")

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except apsw.ConstraintError as error:
            if "This store has moved" in str(error):  # the triggers that `migrate` leaves behind
                raise ProfileLeaseError(str(error).removeprefix("ConstraintError: ")) from None
            raise Conflict(str(error)) from error
        except (apsw.Error, OSError) as error:
            raise StoreUnavailable(
                f"The store {self._path} cannot be used: {error}. Check that its disk has space and that "
                "nothing else holds it, then try again."
            ) from error
