"""Where sealed bytes are kept, behind four verbs: in a folder, local or shared, or in the bucket of `s3`."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from profilelease.host.files import sync_dir, write_atomically
from profilelease.protocol.errors import InvalidInput, StoreUnavailable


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


def too_large(path: str, limit_bytes: int) -> InvalidInput:
    return InvalidInput(
        f"The stored object {path} is corrupt: it is over {limit_bytes} bytes. Use another copy."
    )


class DiskBlobs:
    def __init__(self, root: Path, *, needs: Path | None = None) -> None:
        """`needs` is never created: if it is missing, a share is not mounted."""
        self._root = root
        self._needs = needs

    def put(self, path: str, data: bytes) -> None:
        with self._reaching():
            _make_durable_dir((self._root / path).parent)
            write_atomically(self._root / path, data)

    def get(self, path: str, *, limit_bytes: int = 64 << 20) -> bytes | None:
        with self._reaching(), contextlib.suppress(FileNotFoundError), open(self._root / path, "rb") as file:
            size_bytes = os.fstat(file.fileno()).st_size
            if size_bytes > limit_bytes:
                raise too_large(path, limit_bytes)
            return file.read(size_bytes)
        return None

    def list(self, folder: str) -> Sequence[Blob]:
        blobs = []
        with (
            self._reaching(),
            contextlib.suppress(FileNotFoundError),
            os.scandir(self._root / folder) as found,
        ):
            for item in found:
                with contextlib.suppress(FileNotFoundError):  # deleted meanwhile
                    if item.is_file():
                        blobs.append(Blob(item.name, item.stat().st_size, item.stat().st_mtime))
        return blobs

    def delete(self, paths: Sequence[str]) -> None:
        with self._reaching():
            for path in paths:
                (self._root / path).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            if self._needs:
                self._needs.stat()
            yield
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot use the snapshot folder {self._root}: {error.strerror}. "
                "Check that it is mounted, writable and not full, then try again."
            ) from error


def _make_durable_dir(path: Path) -> None:
    if not path.is_dir():
        _make_durable_dir(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_dir(path.parent)
