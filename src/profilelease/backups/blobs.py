"""Where sealed bytes are kept: a folder or an S3 bucket, behind four verbs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from profilelease.core.errors import InvalidInput
from profilelease.settings import Settings


class Blob(msgspec.Struct, frozen=True):
    name: str  # within the folder that was listed
    size_bytes: int
    modified_at: float


class Blobs(Protocol):
    """Paths are `folder/name`. Any failure of the storage itself is `StoreUnavailable`."""

    def put(self, path: str, data: bytes) -> None:
        """Store all of it or nothing, durably. One writer at a time for a path."""

    def get(self, path: str, *, limit_bytes: int = 64 << 20) -> bytes | None:
        """None if there is no such blob. One over the limit is `InvalidInput`."""

    def list(self, folder: str) -> Sequence[Blob]:
        """The blobs directly in `folder`."""

    def delete(self, paths: Sequence[str]) -> None:
        """A path that is already gone is no error."""


def open_blobs(settings: Settings) -> Blobs:
    """Touches neither disk nor network."""
    from profilelease.backups.disk import DiskBlobs

    place = settings.snapshots
    if place is None:
        return DiskBlobs(settings.home / "snapshots")
    if place.startswith("s3://"):
        try:
            from profilelease.backups.s3 import S3Blobs
        except ModuleNotFoundError as error:
            raise InvalidInput(
                "PROFILELEASE_SNAPSHOTS names an S3 bucket, which needs the `s3` extra. "
                "Run: pip install 'profilelease[s3]'"
            ) from error
        return S3Blobs(place)
    if "://" in place:
        raise InvalidInput(
            "PROFILELEASE_SNAPSHOTS is neither a folder nor s3://BUCKET/PREFIX. Set it to one."
        )
    folder = Path(place).expanduser().absolute()
    return DiskBlobs(folder, needs=folder.parent)


def too_large(path: str, limit_bytes: int) -> InvalidInput:
    return InvalidInput(
        f"The stored object {path} is corrupt: it is over {limit_bytes} bytes. Use another copy."
    )
