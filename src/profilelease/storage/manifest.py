"""A snapshot's table of contents, as lines of ASCII. docs/reference/snapshot-format.md describes the format. No I/O."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from profilelease.protocol.errors import InvalidInput

VERSION = 1
CHUNK_BYTES = 256 << 10
PACK_BYTES = 2 << 20
MAX_BYTES = 32 << 20
MAX_ENTRIES = 100_000
MAX_DEPTH = 64

OURS = ".profilelease"
JAR = f"{OURS}/jar.age"
# What a running browser leaves at the top of its directory. No snapshot holds these.
NATIVE_LOCKS = frozenset(
    {"SingletonLock", "SingletonSocket", "SingletonCookie", "RunningChromeVersion", "DevToolsActivePort"}
    | {"lock", ".parentlock"}
)

_HEADER = re.compile(rb"profilelease-snapshot (\d{1,9})\n")
_PACK = re.compile(rb"^pack (\d{8,18}-[0-9a-f]{16}\.pack\.age) ([1-9]\d{0,6})\n", re.MULTILINE)
_ENTRY = re.compile(rb"(dir|file) ([67][0-7]{2}) ((?:[ -\[\]-~]|\\0[0-3][0-7]{2}){1,2048})\n")
_CHUNK = re.compile(rb"chunk ([0-9a-f]{64}) ([1-9]\d{0,6}) ([!-~]{1,64}) (\d{1,7})\n")
_UNPRINTABLE = re.compile(rb"[^ -\[\]-~]|\A | \Z")


class Chunk(msgspec.Struct, frozen=True, array_like=True, gc=False):
    sha256: str
    size_bytes: int


class Place(msgspec.Struct, frozen=True, gc=False):
    pack: str
    offset: int


class Entry(msgspec.Struct, frozen=True):
    path: str
    mode: int
    chunks: tuple[Chunk, ...] | None  # None for a folder

    @property
    def size_bytes(self) -> int:
        return sum(chunk.size_bytes for chunk in self.chunks or ())

    def spans(self) -> Iterator[tuple[int, Chunk]]:
        """Each chunk, after its offset in the file."""
        offset = 0
        for chunk in self.chunks or ():
            yield offset, chunk
            offset += chunk.size_bytes


class Manifest(msgspec.Struct, frozen=True):
    entries: list[Entry]  # a folder comes before what it holds
    places: dict[Chunk, Place]
    packs: dict[str, int]  # the size of each when opened


def content(entries: Iterable[Entry]) -> bytes:
    """What an id is made from: the state, without where it is stored."""
    return "".join(_lines(entries, None)).encode()


def render(manifest: Manifest) -> bytes:
    packs = (f"pack {name} {size_bytes}\n" for name, size_bytes in manifest.packs.items())
    lines = [f"profilelease-snapshot {VERSION}\n", *packs, *_lines(manifest.entries, manifest.places)]
    return "".join(lines).encode()


def _lines(entries: Iterable[Entry], places: Mapping[Chunk, Place] | None) -> Iterator[str]:
    for entry in entries:
        path = _UNPRINTABLE.sub(lambda found: b"\\0%03o" % ord(found[0]), os.fsencode(entry.path)).decode()
        yield f"{'dir' if entry.chunks is None else 'file'} {entry.mode:o} {path}\n"
        for chunk in entry.chunks or ():
            place = "" if places is None else f" {places[chunk].pack} {places[chunk].offset}"
            yield f"chunk {chunk.sha256} {chunk.size_bytes}{place}\n"


def packs_named(data: bytes) -> set[str]:
    """The packs that a manifest needs, without the cost of parsing it."""
    _check_header(data)
    return {found[1].decode() for found in _PACK.finditer(data)}


def parse(data: bytes) -> Manifest:
    """Any bytes give `InvalidInput`, or a manifest whose paths are distinct and stay inside the profile."""
    at = _check_header(data)
    manifest = Manifest([], {}, {})
    while pack := _PACK.match(data, at):
        if int(pack[2]) > PACK_BYTES:
            raise _refusal(data, at, "the pack is too large")
        manifest.packs[pack[1].decode()] = int(pack[2])
        at = pack.end()
    is_folder = {"": True}
    while at < len(data):
        line = _ENTRY.match(data, at)
        if not line:
            raise _refusal(data, at, "not a folder or a file with a usable name")
        path = os.fsdecode(re.sub(rb"\\0(...)", lambda found: bytes([int(found[1], 8)]), line[3]))
        folder, mode = line[1] == b"dir", int(line[2], 8)
        if fault := _fault(path, folder, mode, is_folder):
            raise _refusal(data, at, f"{path[:200]!a} {fault}")
        is_folder[path] = folder
        chunks, at = (None, line.end()) if folder else _parse_chunks(data, line.end(), manifest)
        manifest.entries.append(Entry(path, mode, chunks))
    return manifest


def _check_header(data: bytes) -> int:
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"The manifest is over {MAX_BYTES} bytes.")
    header = _HEADER.match(data)
    if not header:
        raise _refusal(data, 0, "not a snapshot's manifest")
    if int(header[1]) != VERSION:
        raise InvalidInput(f"The manifest has format {int(header[1])}, not {VERSION}: upgrade profilelease.")
    return header.end()


def _fault(path: str, folder: bool, mode: int, is_folder: Mapping[str, bool]) -> str | None:
    names = path.split("/")
    if "\0" in path or not {"", ".", ".."}.isdisjoint(names):
        return "is not a path inside the profile"
    if path in is_folder:
        return "is listed twice"
    if len(is_folder) > MAX_ENTRIES or len(names) > MAX_DEPTH:
        return f"is past the limit of {MAX_ENTRIES} entries, or of {MAX_DEPTH} levels"
    if path == JAR and not folder:
        return None
    if names[0].casefold() == OURS or names[0] in NATIVE_LOCKS:
        return "is a reserved name"
    if not is_folder.get(path.rpartition("/")[0]):
        return "is not in a listed folder"
    return "is a folder that cannot be entered" if folder and not mode & 0o100 else None


def _parse_chunks(data: bytes, at: int, manifest: Manifest) -> tuple[tuple[Chunk, ...], int]:
    chunks = []
    while line := _CHUNK.match(data, at):
        chunk, place = Chunk(line[1].decode(), int(line[2])), Place(line[3].decode(), int(line[4]))
        if chunk.size_bytes > CHUNK_BYTES or place.offset + chunk.size_bytes > manifest.packs.get(
            place.pack, 0
        ):
            raise _refusal(data, at, "the chunk is too large, or outside every listed pack")
        manifest.places[chunk] = place
        chunks.append(chunk)
        at = line.end()
    return tuple(chunks), at


def _refusal(data: bytes, at: int, fault: str) -> InvalidInput:
    line = data.count(b"\n", 0, at) + 1
    return InvalidInput(f"Line {line} of the manifest is refused: {fault}.")
