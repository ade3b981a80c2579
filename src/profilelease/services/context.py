"""This host's handle on the fleet: its store, key, snapshot storage and places on disk."""

import contextlib
import hashlib
import os
import re
import socket
import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from profilelease.core.parsers.proxy import Proxy, parse_proxy
from profilelease.core.processes import ProcessId
from profilelease.core.profiles import copies
from profilelease.core.profiles.copies import Here
from profilelease.core.records import Owner, Profile
from profilelease.host import machine, process
from profilelease.host.files import create_once, make_private_dir
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.services import directory_marker, guard_registry
from profilelease.settings import Settings
from profilelease.storage.crypto import Key, WrongKey
from profilelease.storage.jar import SealedFiles
from profilelease.store.database import Database
from profilelease.store.store import Store

if TYPE_CHECKING:
    from profilelease.storage.blobs import Blobs
    from profilelease.storage.snapshots import Snapshots


def new_id() -> str:
    return os.urandom(6).hex()


class Fleet:
    def __init__(
        self,
        settings: Settings | None = None,
        clock: Callable[[], float] | None = None,
        on_progress: Callable[[], object] = lambda: None,
    ) -> None:
        self.settings = settings or Settings.from_environment()
        self.home = self.settings.home
        with using_home(self.home):
            self.host = create_once(self.home / "host-id", new_id().encode()).decode()
        self.store = Store(open_database(self.settings), clock)
        self.on_progress = on_progress  # of any holder's work
        self.shared = self.store.database.shared

    def close(self) -> None:
        self.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def store_id(self) -> str:
        return self.store.establish("id", new_id())

    @cached_property
    def key(self) -> Key:
        key = Key.load(self.settings)
        check_key(self.settings, key.fingerprint, self.store.establish("key", key.fingerprint))
        return key

    @cached_property
    def blobs(self) -> "Blobs":
        return open_blobs(self.settings)

    def snapshots(self, name: str) -> "Snapshots":
        from profilelease.storage.snapshots import Snapshots

        return Snapshots(self.blobs, self.key, slug(name))

    def roams(self, profile: Profile) -> bool:
        return copies.roams(profile, self.shared)

    def directory(self, profile: Profile) -> Path:
        return Path(profile.options.directory or self.home / "profiles" / slug(profile.name))

    def here(self, profile: Profile | None = None) -> Here:
        """This host, as the rules see it. Only with `profile` is a directory looked at."""
        lock_id = directory_marker.read_lock_id(self.directory(profile)) if profile else None
        return Here(host=self.host, boot_id=process.boot_id(), shared=self.shared, lock_id=lock_id)

    def sealed_files(self, profile: Profile) -> SealedFiles:
        return SealedFiles(self.directory(profile), self.key)

    def proxy(self, profile: Profile) -> Proxy | None:
        sealed = profile.options.sealed_proxy
        return parse_proxy(self.key.open(sealed).decode()) if sealed else None

    def owner(self, worker: ProcessId | None = None, program: str | None = None) -> Owner:
        """This process as a lease's guard, for `worker` or for itself."""
        guard = process.own_id()
        worker = worker or guard
        label = f"{program or Path(sys.argv[0]).name} (pid {worker.pid}) on {socket.gethostname()}"
        return Owner(label=label, host=self.host, worker=worker, guard=guard)


def slug(name: str) -> str:
    """A file name for a profile. Whatever the name, it is one safe path component, and unique."""
    readable = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:40] or "profile"
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def check_key(settings: Settings, fingerprint: str | None, expected: str | None) -> None:
    if expected not in (None, fingerprint):
        found = f"not {fingerprint}..." if fingerprint else "and there is none here."
        raise WrongKey(
            f"This store's secrets are sealed with the key {expected}..., {found} Set "
            f"PROFILELEASE_KEY to that key, or put it back in {settings.home / 'key'}."
        )


def sqlite_file(settings: Settings) -> Path | None:
    url = settings.database or f"sqlite:///{settings.home / 'store.db'}"
    return Path("/", url.removeprefix("sqlite:///").lstrip("/")) if url.startswith("sqlite:///") else None


def open_database(settings: Settings) -> Database:
    if path := sqlite_file(settings):
        from profilelease.store.sqlite import SQLite

        return SQLite(path, partial(guard_registry.end_frozen_writer, settings.home))
    if (url := str(settings.database)).startswith(("postgresql://", "postgres://")):
        try:
            from profilelease.store.postgres import PostgreSQL
        except ImportError as error:
            raise ProfileLeaseError(
                f"PostgreSQL needs the `postgres` extra. Run: {machine.install_command('postgres')}"
            ) from error
        return PostgreSQL(url)
    raise InvalidInput(  # the value is not repeated: it may hold a password
        "PROFILELEASE_DATABASE is not a known URL. Write postgresql://user@host/database or sqlite:///path."
    )


@contextlib.contextmanager
def using_home(home: Path) -> Iterator[None]:
    """Make it, and keep it private. An `OSError` in the block is laid to it too."""
    try:
        make_private_dir(home)
        if home.stat().st_mode & 0o077:
            home.chmod(0o700)
        yield
    except OSError as error:
        raise InvalidInput(
            f"Cannot use {home} as the home: {error.strerror}. Fix that, or set PROFILELEASE_HOME."
        ) from error


def open_blobs(settings: Settings) -> "Blobs":
    """The snapshot storage that the settings name. Touches neither disk nor network."""
    from profilelease.storage.blobs import DiskBlobs

    place = settings.snapshots
    if place is None:
        return DiskBlobs(settings.home / "snapshots")
    if place.startswith("s3://"):
        try:
            from profilelease.storage.s3 import S3Blobs
        except ModuleNotFoundError as error:
            raise InvalidInput(
                "PROFILELEASE_SNAPSHOTS names an S3 bucket, which needs the `s3` extra. "
                f"Run: {machine.install_command('s3')}"
            ) from error
        return S3Blobs(place)
    if "://" in place:
        raise InvalidInput(
            "PROFILELEASE_SNAPSHOTS is neither a folder nor s3://BUCKET/PREFIX. Set it to one."
        )
    folder = Path(place).expanduser().absolute()
    return DiskBlobs(folder, needs=folder.parent)
