"""All that the store asks of a database."""

from collections.abc import Sequence
from typing import Any, Protocol

Statement = tuple[str, Sequence[Any]]  # SQL with `?` for each value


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
