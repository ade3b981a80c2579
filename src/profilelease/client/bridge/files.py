"""Carrying a worker's uploads to the server, and its downloads back. Every call here blocks."""

import contextlib
import os
import threading
from collections import deque
from pathlib import Path, PureWindowsPath
from typing import IO, Protocol

import platformdirs

from profilelease.protocol import calls, transfers
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError

# Of a long lease's earlier uploads, the newest stay: the browser reads a file only when its form is sent.
_KEPT_BYTES, _KEPT_FILES = transfers.MAX_BYTES // 2, transfers.MAX_FILES // 2


class MarkCall(Protocol):
    def __call__(self, call: calls.Call[calls.R], /) -> calls.R: ...


class Carries(Protocol):
    def send(self, name: str, file: IO[bytes], size_bytes: int) -> None: ...

    def fetch(self, guid: str, file: IO[bytes]) -> None: ...


class Files:
    def __init__(self, mark: MarkCall, carrier: Carries) -> None:
        self._mark, self._carrier = mark, carrier
        self._sent: deque[tuple[str, int]] = deque()  # each one's name on the server, and its bytes
        self._turn = threading.Lock()

    def upload(self, paths: list[object]) -> list[object]:
        """The names by which the server knows these files. One that it knows already is left as it is."""
        own = [Path(path) for path in paths if isinstance(path, str) and not _is_uploaded(path)]
        try:
            for path in own:
                if not path.is_file():
                    raise InvalidInput(f"{str(path)!r} is not a file. A remote lease uploads only files.")
            size_bytes = sum(path.stat().st_size for path in own)
            if size_bytes > transfers.MAX_BYTES:
                raise InvalidInput(f"A remote lease uploads at most {transfers.MAX_BYTES >> 20} MB at once.")
            with self._turn:
                self._make_room(size_bytes, len(own))
                names = self._send_all(own)
        except OSError as error:
            raise InvalidInput(f"Cannot read {error.filename!r}: {error.strerror}.") from None
        return [names.get(Path(path), path) if isinstance(path, str) else path for path in paths]

    def download(self, guid: str, asked_folder: Path | None, name: str) -> Path:
        """Move it here, where it appears only when it is whole. In the user's own folder, it replaces no file."""
        folder = asked_folder or platformdirs.user_downloads_path()
        # The name comes from a site, so no separator of any system may lead out of the folder.
        path = folder / (PureWindowsPath(name).name.replace(":", "_").rstrip(". ") or "download")
        partial = folder / f"{os.urandom(8).hex()}.crdownload"
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                self._carrier.fetch(guid, file)
            partial.replace(path := path if asked_folder else _claim_free_name(path))
        finally:
            partial.unlink(missing_ok=True)
        return path

    def remove(self, name: str) -> None:
        self._mark(calls.RemoveFile(name))

    def _make_room(self, new_bytes: int, new_files: int) -> None:
        while self._sent and (
            len(self._sent) + new_files > _KEPT_FILES
            or sum(size_bytes for _, size_bytes in self._sent) + new_bytes > _KEPT_BYTES
        ):
            self.remove(self._sent.popleft()[0])

    def _send_all(self, paths: list[Path]) -> dict[Path, str]:
        """Or none, so that a tool's retries do not push out the earlier uploads."""
        earlier = len(self._sent)
        try:
            return {path: self._send(path) for path in paths}
        except (ProfileLeaseError, OSError):
            while len(self._sent) > earlier:
                self.remove(self._sent.pop()[0])
            raise

    def _send(self, path: Path) -> str:
        with path.open("rb") as file:
            name = self._mark(calls.Upload(path.name)).file
            self._sent.append((name, size_bytes := path.stat().st_size))
            self._carrier.send(name, file, size_bytes)
        return name


def _claim_free_name(path: Path) -> Path:
    for number in range(transfers.MAX_FILES):
        with contextlib.suppress(FileExistsError):
            (free := path.with_stem(f"{path.stem} ({number})") if number else path).touch(exist_ok=False)
            return free
    raise InvalidInput(f"{path.parent} has {transfers.MAX_FILES} files with that name. Remove some.")


def _is_uploaded(path: str) -> bool:
    return path.startswith(transfers.UPLOAD_PREFIX)
