"""A snapshot's table of contents, as lines of ASCII. docs/reference/snapshot-format.md describes the format. No I/O."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from profilelease.protocol.errors import InvalidInput

WHOLE, IN_PARTS = 1, 2  # the formats: the entries are in the manifest itself, or in chunks that it names
VERSION = IN_PARTS
CHUNK_BYTES = 256 << 10
PACK_BYTES = 2 << 20
MAX_BYTES = 32 << 20
MAX_WHOLE_BYTES = 64 << 10  # of entries. Past it, storing them all again would outweigh a small change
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
_MAX_PATH_BYTES = 2048
_ENTRY = re.compile(rb"(dir|file) ([67][0-7]{2}) ((?:[ -\[\]-~]|\\0[0-3][0-7]{2}){1,%d})\n" % _MAX_PATH_BYTES)
_ESCAPE = re.compile(rb"\\0(...)")
_CHUNK = re.compile(rb"chunk ([0-9a-f]{64}) ([1-9]\d{0,6}) ([!-~]{1,64}) (\d{1,7})\n")
_PLACED = re.compile(rb"\n(chunk ([0-9a-f]{64}) (\d{1,7})) ([!-~]{1,64}) (\d{1,7})")
_UNPRINTABLE = re.compile(rb"[^ -\[\]-~]|\A | \Z")
# Among many chunks, one in 256 begins a part. Its hash decides, so a change seldom moves another's limits.
_PART_BEGINS = re.compile(rb"\nchunk 00")
_LEAST_PART_BYTES = 8 << 10


class Chunk(msgspec.Struct, frozen=True, array_like=True, gc=False):
    sha256: str
    size_bytes: int


class Place(msgspec.Struct, frozen=True, gc=False):
    pack: str
    offset: int


class Entry(msgspec.Struct, frozen=True, gc=False):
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


class Part(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """Some lines of a manifest's entries, and all that a later snapshot needs of them to use them again."""

    chunk: Chunk  # of the lines themselves
    content: bytes  # the lines, as an id is made from them
    used_bytes: dict[str, int]  # of each pack
    files: int


class Manifest(msgspec.Struct, frozen=True):
    entries: list[Entry]  # a folder comes before what it holds
    places: dict[Chunk, Place]
    packs: dict[str, int]  # the size of each when opened
    parts: tuple[Chunk, ...] = ()  # end to end, they are the entries' lines


Fetch = Callable[[Manifest, Iterable[Chunk]], Iterable[tuple[Chunk, memoryview]]]  # yields verified data


def chunk_of(data: bytes | memoryview) -> Chunk:
    return Chunk(hashlib.sha256(data).hexdigest(), len(data))


def content(entries: Iterable[Entry]) -> bytes:
    """What an id is made from: the state, without where it is stored."""
    return lines(entries, None)


def render(manifest: Manifest) -> bytes:
    head = f"profilelease-snapshot {IN_PARTS if manifest.parts else WHOLE}\n"
    head += "".join(f"pack {name} {size_bytes}\n" for name, size_bytes in manifest.packs.items())
    if manifest.parts:
        return (head + "".join(_chunk_line(part, manifest.places) for part in manifest.parts)).encode()
    return head.encode() + lines(manifest.entries, manifest.places)


def lines(entries: Iterable[Entry], places: Mapping[Chunk, Place] | None) -> bytes:
    written = []
    for entry in entries:
        written.append(f"{'dir' if entry.chunks is None else 'file'} {entry.mode:o} {_escaped(entry.path)}\n")
        for chunk in entry.chunks or ():
            written.append(_chunk_line(chunk, places))
    return "".join(written).encode()


def _chunk_line(chunk: Chunk, places: Mapping[Chunk, Place] | None) -> str:
    if places is None:
        return f"chunk {chunk.sha256} {chunk.size_bytes}\n"
    place = places[chunk]
    return f"chunk {chunk.sha256} {chunk.size_bytes} {place.pack} {place.offset}\n"


def _escaped(path: str) -> str:
    if path.isascii() and path.isprintable() and "\\" not in path and path.strip() == path:
        return path  # as nearly all are, and this test is many times faster
    return _UNPRINTABLE.sub(lambda found: b"\\0%03o" % ord(found[0]), os.fsencode(path)).decode()


def cut_into_parts(text: bytes) -> Iterator[bytes]:
    """At the ends of lines."""
    at = 0
    while at < len(text):
        found = _PART_BEGINS.search(text, at + _LEAST_PART_BYTES, at + CHUNK_BYTES)
        end = found.start() + 1 if found else text.rindex(b"\n", at, at + CHUNK_BYTES) + 1
        yield text[at:end]
        at = end


def summarise(text: bytes) -> Part:
    """Like `places_in`, it checks nothing, so it is no basis for a restore."""
    pieces = _PLACED.split(b"\n" + text)
    between, chunks, _, sizes, packs = (pieces[column::6] for column in range(5))
    used_bytes: dict[str, int] = {}
    for pack, size in zip(map(bytes.decode, packs), sizes, strict=True):
        used_bytes[pack] = used_bytes.get(pack, 0) + int(size)
    written = b"".join([b"%b\n%b" % pair for pair in zip(between, chunks, strict=False)]) + between[-1]
    return Part(chunk_of(text), written[1:], used_bytes, written.count(b"\nfile "))


def places_in(text: bytes) -> list[tuple[Chunk, Place]]:
    return [
        (Chunk(sha256.decode(), int(size)), Place(pack.decode(), int(offset)))
        for _, sha256, size, pack, offset in _PLACED.findall(b"\n" + text)
    ]


def packs_named(data: bytes) -> set[str]:
    """The packs that a manifest needs, without the cost of parsing it."""
    _check_header(data)
    return {found[1].decode() for found in _PACK.finditer(data)}


def parse(data: bytes, fetch: Fetch | None = None) -> Manifest:
    """Any bytes give `InvalidInput`, or a manifest whose paths are distinct and stay inside the profile."""
    manifest, texts = outline(data, fetch)
    lines_before = 0 if manifest.parts else 1 + len(manifest.packs)
    data, at = (
        b"".join([b"\n" * lines_before, *texts]),
        lines_before,
    )  # so that a refusal names the right line
    is_folder = {"": True}
    while at < len(data):
        line = _ENTRY.match(data, at)
        if not line:
            raise _refusal(data, at, "not a folder or a file with a usable name")
        path = os.fsdecode(_ESCAPE.sub(lambda found: bytes([int(found[1], 8)]), line[3]))
        folder, mode = line[1] == b"dir", int(line[2], 8)
        if fault := _fault(path, folder, mode, is_folder):
            raise _refusal(data, at, f"{path[:200]!a} {fault}")
        is_folder[path] = folder
        chunks, at = (None, line.end()) if folder else _parse_chunks(data, line.end(), manifest)
        manifest.entries.append(Entry(path, mode, chunks))
    return manifest


def check_paths(entries: Iterable[Entry]) -> None:
    """Raises unless `parse` will take what a `Tree` found: that leaves a long path or a reserved name to refuse."""
    for entry in entries:
        if len(os.fsencode(entry.path)) > _MAX_PATH_BYTES:
            raise InvalidInput(f"The path {entry.path[:200]!a} is over {_MAX_PATH_BYTES} bytes.")
        if _is_reserved(entry.path.partition("/")[0]) and entry.path != JAR:
            raise InvalidInput(f"The path {entry.path[:200]!a} has a reserved name.")


def outline(data: bytes, fetch: Fetch | None) -> tuple[Manifest, list[bytes]]:
    """A manifest without its entries, and their lines, part by part. In format 1 they are all one."""
    version, at = _check_header(data)
    manifest = Manifest([], {}, {})
    while pack := _PACK.match(data, at):
        if int(pack[2]) > PACK_BYTES:
            raise _refusal(data, at, "the pack is too large")
        manifest.packs[pack[1].decode()] = int(pack[2])
        at = pack.end()
    if version == WHOLE:
        return manifest, [data[at:]]
    parts, at = _parse_chunks(data, at, manifest)
    if at < len(data) or not parts or not fetch:
        raise _refusal(data, at, "not a part that can be read")
    check_size(len(data) + sum(part.size_bytes for part in parts))
    fetched = {part: bytes(text) for part, text in fetch(manifest, set(parts))}
    return msgspec.structs.replace(manifest, parts=parts), [fetched[part] for part in parts]


def check_size(size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise InvalidInput(f"The manifest is over {MAX_BYTES} bytes.")


def _check_header(data: bytes) -> tuple[int, int]:
    """The format, and where the next line begins."""
    check_size(len(data))
    header = _HEADER.match(data)
    if not header:
        raise _refusal(data, 0, "not a snapshot's manifest")
    if int(header[1]) not in (WHOLE, IN_PARTS):
        raise InvalidInput(f"The manifest has format {int(header[1])}, not {VERSION}: upgrade profilelease.")
    return int(header[1]), header.end()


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
    if _is_reserved(names[0]):
        return "is a reserved name"
    if not is_folder.get(path.rpartition("/")[0]):
        return "is not in a listed folder"
    return "is a folder that cannot be entered" if folder and not mode & 0o100 else None


def _is_reserved(top: str) -> bool:
    return top.casefold() == OURS or top in NATIVE_LOCKS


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
