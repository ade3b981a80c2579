"""The `PROFILELEASE_*` settings: one frozen record, read from the environment for each call."""

import os
from typing import TYPE_CHECKING, NamedTuple

from profilelease.protocol.errors import InvalidInput

if TYPE_CHECKING:
    from pathlib import Path

PREFIX = "PROFILELEASE_"
# These three are all that a remote worker reads. It has no home.
SERVER_VARIABLE = f"{PREFIX}SERVER"
ACCESS_TOKEN_VARIABLE = f"{PREFIX}ACCESS_TOKEN"
TRUSTED_NETWORK_VARIABLE = f"{PREFIX}TRUSTED_NETWORK"

# YAML turns an unquoted `off` into false.
_SWITCH = {"on": True, "true": True, "1": True, "off": False, "false": False, "0": False}


def is_on(variable: str, value: str) -> bool:
    if (on := _SWITCH.get(value.strip().lower())) is None:
        raise InvalidInput(f"{variable} is {value!r}. Set it to on or off.")
    return on


class Settings(NamedTuple):
    home: "Path"
    database: str | None = None
    snapshots: str | None = None
    key: str | None = None
    browser: str | None = None
    webhook: str | None = None
    sandbox: str | None = None

    def __repr__(self) -> str:
        return f"Settings(home={self.home!r}, ...)"  # the others can hold secrets

    @property
    def wants_sandbox(self) -> bool:
        return is_on(f"{PREFIX}SANDBOX", self.sandbox or "on")

    @classmethod
    def from_environment(cls) -> "Settings":
        from pathlib import Path  # slow to load, and a worker needs only the names above

        def read(name: str) -> str | None:
            return os.environ.get(PREFIX + name.upper()) or None

        home = read("home")
        if home is None:
            import platformdirs

            home = platformdirs.user_data_dir("profilelease")
        return cls(Path(home).expanduser().absolute(), *map(read, cls._fields[1:]))
