"""What a profile directory says of itself: whose it is, and by the id of its lock, whether it is a copy."""

import os
from pathlib import Path

import msgspec

from profilelease.browsers.layout import OWN_FOLDER, lock_path, read_start
from profilelease.core.profiles.copies import Marker
from profilelease.host.files import write_atomically
from profilelease.host.locks import FileLock
from profilelease.protocol.errors import InvalidInput

_NONCE_BYTES = 16


def _marker_path(directory: Path) -> Path:
    return directory / OWN_FOLDER / "owner.json"


def read_marker(directory: Path) -> Marker | None:
    text = read_start(_marker_path(directory), 4096)
    try:
        return msgspec.json.decode(text, type=Marker) if text else None
    except msgspec.DecodeError as error:
        raise InvalidInput(
            f"{_marker_path(directory)} is corrupt ({error}). Remove that one file."
        ) from error


def write_marker(directory: Path, marker: Marker, *, durable: bool = True) -> None:
    _marker_path(directory).parent.mkdir(mode=0o700, exist_ok=True)
    write_atomically(_marker_path(directory), msgspec.json.encode(marker), durable=durable)


def written_ns(directory: Path) -> int:
    """When the latest lease had prepared the directory, by its file system's clock."""
    return _marker_path(directory).stat().st_mtime_ns


def check_store(directory: Path, marker: Marker | None, store_id: str) -> None:
    if marker and marker.store != store_id:
        raise InvalidInput(
            f"{directory} belongs to another store, as profile '{marker.profile}'. Use that store, or run "
            f"`profilelease remove` there. If that store is gone for good, remove {_marker_path(directory)}."
        )


def disown(directory: Path) -> None:
    _marker_path(directory).unlink(missing_ok=True)


def check_usable(directory: Path) -> None:
    """Refuse what can never be a profile directory. One that does not exist yet is fine."""
    existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise InvalidInput(f"{existing} is not a directory. Give the browser's user data directory.")
    # Root may write anywhere, but a directory without a write bit was made read-only on purpose.
    if not os.access(existing, os.W_OK | os.X_OK) or not existing.stat().st_mode & 0o222:
        raise InvalidInput(
            f"{existing} is read-only for this user. Make it writable, or use another directory."
        )


def assign_lock_id(lock: FileLock) -> str:
    """Give the held lock its identity, if it has none, and return it."""
    lock.fill_if_empty(os.urandom(_NONCE_BYTES // 2).hex().encode())
    return read_lock_id(lock.path.parent.parent) or ""


def read_lock_id(directory: Path) -> str | None:
    """A copy has the same content but another inode; a reused inode has other content."""
    try:
        inode = lock_path(directory).stat().st_ino
    except OSError:
        return None
    return f"{inode}:{read_start(lock_path(directory), _NONCE_BYTES).hex()}"
