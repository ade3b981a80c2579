"""All that the store asks of a database, and the numbered migrations that bring one up to date."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from profilelease.protocol.errors import ProfileLeaseError

Statement = tuple[str, Sequence[Any]]  # SQL with `?` for each value


_MIGRATIONS = Path(__file__).parent / "sql"


class Conflict(Exception):
    """A constraint refused the commit, so none of it was written."""


class Database(Protocol):
    """Safe to share between threads. Every call is bounded, and raises `StoreUnavailable` past its bound."""

    dialect: str
    shared: bool  # may other hosts use it?

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    def commit(self, statements: Sequence[Statement]) -> None:
        """Write all or none, durably. After `StoreUnavailable` it is not known which."""

    def schema_version(self) -> int:
        """The number of the last migration applied, or 0."""

    def migrate(self, number: int, script: str) -> None:
        """Apply a migration whole, unless someone else has."""

    def close(self) -> None: ...


def migration_files() -> list[Path]:
    return sorted(path for path in _MIGRATIONS.iterdir() if path.suffixes == [".sql"])


def pending_migrations(database: Database) -> list[tuple[int, Path]]:
    """Those that the database lacks, each with its number."""
    files, found = migration_files(), database.schema_version()
    if found > len(files):
        raise ProfileLeaseError(
            f"This store has format {found}, from a newer profilelease; this one knows up to {len(files)}. "
            "Nothing was changed. Upgrade profilelease on this host."
        )
    return list(enumerate(files[found:], found + 1))


def upgrade(database: Database) -> None:
    """`sql/NNNN_name.sql` runs on both databases, and then `NNNN_name.DIALECT.sql` if it exists."""
    for number, path in pending_migrations(database):
        parts = (path, path.with_suffix(f".{database.dialect}.sql"))
        database.migrate(number, "\n".join(part.read_text() for part in parts if part.exists()))
