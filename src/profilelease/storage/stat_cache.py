"""What the last snapshot learned of a directory, section by section, so that the next looks only at what changed."""

import contextlib
import hashlib
import marshal
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path

import google_crc32c
import msgspec

from profilelease.host.files import write_atomically
from profilelease.storage.manifest import OURS, Chunk, Entry, Part

LEAST_PATHS = 16  # of a section. Then one path in eight ends it, so a new file seldom moves another's limits.

_stamp = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")  # no program can set ctime
_Files = dict[str, tuple[tuple[int, ...], tuple[Chunk, ...]]]  # by path: the stamp, and the chunks
_FILES = msgspec.msgpack.Decoder(_Files)


class _Saved(msgspec.Struct, frozen=True, array_like=True):
    stamps: bytes  # empty if they prove nothing
    files: msgspec.Raw  # `_Files`, which are decoded only when they are needed
    parts: tuple[Part, ...]


class Section(msgspec.Struct, eq=False):
    """Paths that follow each other in a manifest."""

    paths: list[str]
    stamps: bytes  # a digest of the paths and their stamps
    saved: _Saved | None = None

    @property
    def parts(self) -> tuple[Part, ...]:
        """Its lines in some earlier manifest, if nothing in it has changed since."""
        return self.saved.parts if self.saved else ()


class CacheFile:
    """It is never synced, and manifests are made from it, so only a whole one is used."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / OURS / "stat-cache"
        self.sections: list[_Saved] = []
        with contextlib.suppress(OSError, msgspec.DecodeError), open(self._path, "rb", buffering=0) as file:
            checksum, data = file.read(4), file.readall()
            if checksum == _checksum(data):
                self.sections = msgspec.msgpack.decode(data, type=list[_Saved])

    @property
    def parts(self) -> list[Part]:
        return [part for saved in self.sections for part in saved.parts]

    def replace(self, sections: list[_Saved]) -> None:
        if sections != self.sections:
            data = msgspec.msgpack.encode(sections)
            with contextlib.suppress(OSError):  # a full disk only makes the next snapshot slower
                self._path.unlink(missing_ok=True)  # ext4 would flush a file that replaces another
                write_atomically(self._path, _checksum(data) + data, durable=False)


class StatCache:
    def __init__(self, file: CacheFile, found: Mapping[str, os.stat_result], listed_at_ns: int) -> None:
        self._file, self._found, self._listed_at_ns = file, found, listed_at_ns
        self.sections = list(_divide(found))
        self._of_changed_sections: _Files = {}
        by_stamps = {section.stamps: section for section in self.sections}
        for saved in file.sections:
            if section := by_stamps.get(saved.stamps):
                section.saved = saved
            else:
                self._of_changed_sections |= _FILES.decode(saved.files)

    def chunks_in(self, section: Section) -> dict[str, tuple[Chunk, ...]]:
        """Those of each file for which they are known without reading it."""
        files = _FILES.decode(section.saved.files) if section.saved else self._of_changed_sections
        return {
            path: files[path][1]
            for path in section.paths
            if path in files and files[path][0] == _stamp(self._found[path])
        }

    def remember(self, section: Section, entries: Iterable[Entry], parts: tuple[Part, ...] = ()) -> None:
        # A file changed in the clock tick of the listing could change again and keep its stamp.
        settled = {path for path in section.paths if self._found[path].st_ctime_ns < self._listed_at_ns}
        files = {
            entry.path: (_stamp(self._found[entry.path]), entry.chunks)
            for entry in entries
            if entry.chunks and entry.path in settled and entry.path.isprintable()  # so it is UTF-8
        }
        stamps = section.stamps if len(settled) == len(section.paths) else b""
        section.saved = _Saved(stamps, msgspec.Raw(msgspec.msgpack.encode(files)), parts)

    def save(self) -> None:
        self._file.replace([section.saved for section in self.sections if section.saved])


def _divide(found: Mapping[str, os.stat_result]) -> Iterator[Section]:
    paths, statuses, start = list(found), list(found.values()), 0
    while start < len(paths):
        end = start + LEAST_PATHS
        while end < len(paths) and zlib.crc32(os.fsencode(paths[end])) % 8:
            end += 1
        stamps = paths[start:end], list(map(_stamp, statuses[start:end]))
        # Version 2 gives equal values the same bytes, and takes any file name.
        yield Section(paths[start:end], hashlib.sha256(marshal.dumps(stamps, 2)).digest())
        start = end


def _checksum(data: bytes) -> bytes:
    return int(google_crc32c.value(data)).to_bytes(4)
