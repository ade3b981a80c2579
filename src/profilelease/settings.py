"""The `PROFILELEASE_*` settings: one frozen record, read from the environment for each call."""

import os
from pathlib import Path
from typing import NamedTuple

PREFIX = "PROFILELEASE_"


class Settings(NamedTuple):
    home: Path
    database: str | None = None
    snapshots: str | None = None
    key: str | None = None
    browser: str | None = None
    webhook: str | None = None

    def __repr__(self) -> str:
        return f"Settings(home={self.home!r}, ...)"  # the others can hold secrets

    @classmethod
    def from_environment(cls) -> "Settings":
        def read(name: str) -> str | None:
            return os.environ.get(PREFIX + name.upper()) or None

        home = read("home")
        if home is None:
            import platformdirs

            home = platformdirs.user_data_dir("profilelease")
        return cls(Path(home).expanduser().absolute(), *map(read, cls._fields[1:]))
