"""Reading a browser's SQLite files without changing them."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import apsw

from profilelease.browsers.layout import open_regular

_JOURNALS = ("-journal", "-wal")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[apsw.Connection]:
    """The database as the browser would next find it.

    Replaying a journal writes, so a file that has one is copied first. Without one, the file is the
    whole truth, and is read in place with no lock taken.
    """
    open_regular(path).close()
    with contextlib.ExitStack() as stack:
        if journals := [suffix for suffix in _JOURNALS if _size_bytes(f"{path}{suffix}")]:
            import tempfile  # seldom needed, and a grant waits for this module

            copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="profilelease-"))) / "db"
            for suffix in (*journals, ""):
                with open_regular(Path(f"{path}{suffix}")) as source, open(f"{copy}{suffix}", "wb") as target:
                    shutil.copyfileobj(source, target)
            connection = apsw.Connection(str(copy))
        else:
            flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
            connection = apsw.Connection(f"{path.absolute().as_uri()}?immutable=1", flags)
        stack.callback(connection.close)
        connection.config(apsw.SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0)
        connection.config(apsw.SQLITE_DBCONFIG_ENABLE_VIEW, 0)  # a view could compute for ever
        yield connection


def columns(connection: apsw.Connection, table: str) -> set[str]:
    return {str(row[0]) for row in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))}


def damage(path: Path, *, with_indexes: bool) -> str | None:
    """What is wrong with the file, in words that quote none of its content."""
    if _was_emptied(path):
        return "it was emptied after its last commit"
    check = "integrity_check" if with_indexes else "quick_check"
    try:
        with reading(path) as connection:
            if connection.execute(f"PRAGMA {check}(1)").get != "ok":
                return "it fails SQLite's integrity check"
            file = Path(connection.filename)
            # SQLite reads the missing end of a last page as zeros, and may not notice.
            if not _size_bytes(f"{file}-wal") and file.stat().st_size % connection.pragma("page_size"):
                return "it is cut short"
    except (apsw.CorruptError, apsw.NotADBError):
        return "SQLite finds it malformed"
    return None


def _was_emptied(path: Path) -> bool:
    """A browser killed while creating the file also leaves it empty, but never newer than its journal."""
    try:
        file, journal = path.stat(), os.stat(f"{path}-journal")
    except FileNotFoundError:
        return False
    return file.st_size == journal.st_size == 0 and file.st_mtime_ns > journal.st_mtime_ns


def _size_bytes(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0
