"""A read-only check of a LevelDB, which holds localStorage and IndexedDB.

LevelDB's own library rewrites a database that it opens, so its formats are read here. Any input ends
in `Damaged` or a result, in time linear in its size and in bounded memory.
"""

import io
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import google_crc32c

from profilelease.browsers.layout import open_regular

_LOG_BLOCK_BYTES = 32768
_LOG_HEADER = struct.Struct("<IHB")  # checksum, length, kind
_FULL, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4
_FOOTER_BYTES = 48
_TABLE_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_PLAIN, _SNAPPY = 0, 1
_CHUNK_BYTES = 1 << 20
_MAX_HELD_BYTES = 32 << 20  # a manifest's record or a table's index; real ones are a thousandth of this
_MAX_TABLES = 200_000
# The fields of each kind of manifest entry: n is a number, s a string.
_ENTRY_FIELDS = {1: "s", 2: "n", 3: "n", 4: "n", 5: "ns", 6: "nn", 7: "nnnss", 9: "n"}
_LOG_NUMBER, _TABLE_DELETED, _TABLE_ADDED = 2, 6, 7


class Damaged(Exception):
    """The message says how, and quotes no content."""


class Manifest(NamedTuple):
    log_number: int  # earlier logs have been turned into tables
    table_sizes: dict[int, int]


def check(folder: Path, *, table_budget_bytes: float, checked_ns: int = 0) -> int:
    """Raise `Damaged`, or return how many bytes of tables were read. Past the budget, only footers are.

    LevelDB never alters a table, so one that has not changed since `checked_ns` only has to be there.
    """
    names = set(os.listdir(folder))
    if "CURRENT" not in names:
        # A browser killed while creating the database leaves no CURRENT either, but no data.
        if any(name.endswith((".log", ".ldb", ".sst")) and (folder / name).stat().st_size for name in names):
            raise Damaged("CURRENT is missing")
        return 0
    with open_regular(folder / "CURRENT") as file:
        current = re.fullmatch(rb"(MANIFEST-\d+)\n", file.read(64))
    if current is None or current[1].decode() not in names:
        raise Damaged("CURRENT names no manifest that exists")
    with open_regular(folder / current[1].decode()) as file:
        manifest = read_manifest(file)
    for name in names:
        if re.fullmatch(r"[0-9]+\.log", name) and int(name[:-4]) >= manifest.log_number:
            with open_regular(folder / name) as file:
                check_log(file)
    read_bytes = 0
    for number, size_bytes in manifest.table_sizes.items():  # any other table is an unfinished one
        found = names & {f"{number:06}.ldb", f"{number:06}.sst"}
        if not found:
            raise Damaged(f"table {number} is missing")
        if checked_ns and os.stat(f"{folder}/{min(found)}").st_ctime_ns < checked_ns:
            continue
        every_block = read_bytes + size_bytes <= table_budget_bytes
        with open_regular(folder / min(found)) as file:
            check_table(file, size_bytes, every_block=every_block)
        read_bytes += size_bytes if every_block else 0
    return read_bytes


def check_log(stream: BinaryIO) -> None:
    for _ in _fragments(stream):
        pass


def read_manifest(stream: BinaryIO) -> Manifest:
    log_number, tables = None, dict[tuple[int, int], int]()
    for record in _records(stream):
        entries = io.BytesIO(record)
        while entries.tell() < len(record):
            tag = _varint(entries)
            if tag not in _ENTRY_FIELDS or len(tables) > _MAX_TABLES:
                raise Damaged("the manifest is malformed")
            values = [
                _varint(entries) if kind == "n" else _skip_string(entries) for kind in _ENTRY_FIELDS[tag]
            ]
            if tag == _LOG_NUMBER:
                log_number = values[0]
            elif tag == _TABLE_DELETED:
                tables.pop((values[0], values[1]), None)
            elif tag == _TABLE_ADDED:
                tables[values[0], values[1]] = values[2]
    if log_number is None:
        raise Damaged("the manifest is incomplete")
    return Manifest(log_number, {number: size_bytes for (_level, number), size_bytes in tables.items()})


def check_table(stream: BinaryIO, size_bytes: int, *, every_block: bool) -> None:
    if not _FOOTER_BYTES <= size_bytes <= stream.seek(0, os.SEEK_END):
        raise Damaged("a table is cut short")
    stream.seek(size_bytes - _FOOTER_BYTES)
    footer = io.BytesIO(stream.read(_FOOTER_BYTES))
    if not footer.getvalue().endswith(_TABLE_MAGIC):
        raise Damaged("a table has no footer")
    if not every_block:
        return
    meta_offset, meta_size, index_offset, index_size = (_varint(footer) for _ in range(4))
    _check_block(stream, meta_offset, meta_size, size_bytes)
    compression = _check_block(stream, index_offset, index_size, size_bytes)
    if compression not in (_PLAIN, _SNAPPY) or index_size > _MAX_HELD_BYTES:
        return  # its checksum holds, so it is sound, though we cannot follow it
    stream.seek(index_offset)
    index = stream.read(index_size)
    end = 0
    for offset, size in _block_handles(_unsnappy(index) if compression == _SNAPPY else index):
        if offset < end:
            raise Damaged("a table's blocks overlap")
        _check_block(stream, offset, size, size_bytes)
        end = offset + size


def _fragments(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The pieces of a log. One that the end of the file cuts off is a crash's, and LevelDB drops it."""
    in_record = False
    while block := stream.read(_LOG_BLOCK_BYTES):
        position = 0
        while position + _LOG_HEADER.size <= len(block):
            checksum, length, kind = _LOG_HEADER.unpack_from(block, position)
            start, position = position, position + _LOG_HEADER.size + length
            if kind == length == 0 and not any(block[start:]):
                break  # space that was reserved and never written
            if position > len(block):
                if len(block) < _LOG_BLOCK_BYTES:
                    return
                raise Damaged("a log record has an impossible length")
            covered = block[start + _LOG_HEADER.size - 1 : position]
            if _masked(google_crc32c.value(covered)) != checksum:
                raise Damaged("a log record fails its checksum")
            if kind not in ((_MIDDLE, _LAST) if in_record else (_FULL, _FIRST)):
                raise Damaged("a log record has lost a part")
            in_record = kind in (_FIRST, _MIDDLE)
            yield kind, covered[1:]


def _records(stream: BinaryIO) -> Iterator[bytes]:
    record = bytearray()
    for kind, data in _fragments(stream):
        record += data
        if len(record) > _MAX_HELD_BYTES:
            raise Damaged("the manifest has an impossibly long record")
        if kind in (_FULL, _LAST):
            yield bytes(record)
            record.clear()


def _check_block(stream: BinaryIO, offset: int, size_bytes: int, table_bytes: int) -> int:
    """Return the block's kind of compression, which follows it with the checksum of both."""
    if offset + size_bytes + 5 > table_bytes:
        raise Damaged("a block lies outside its table")
    stream.seek(offset)
    crc = 0
    for done in range(0, size_bytes, _CHUNK_BYTES):
        crc = google_crc32c.extend(crc, stream.read(min(_CHUNK_BYTES, size_bytes - done)))
    trailer = _take(stream, 5)
    if _masked(google_crc32c.extend(crc, trailer[:1])) != int.from_bytes(trailer[1:], "little"):
        raise Damaged("a table block fails its checksum")
    return trailer[0]


def _block_handles(index: bytes) -> Iterator[tuple[int, int]]:
    restarts = int.from_bytes(index[-4:], "little")
    entries = io.BytesIO(index)
    while entries.tell() < len(index) - 4 * (restarts + 1):
        _shared_key_bytes, key_bytes, value_bytes = _varint(entries), _varint(entries), _varint(entries)
        _take(entries, key_bytes)
        value = io.BytesIO(_take(entries, value_bytes))
        yield _varint(value), _varint(value)


def _unsnappy(data: bytes) -> bytes:
    source, output = io.BytesIO(data), bytearray()
    size_bytes = _varint(source)
    if size_bytes > _MAX_HELD_BYTES:
        raise Damaged("a table's index is impossibly long")
    while len(output) < size_bytes:
        upper, kind = divmod(_take(source, 1)[0], 4)
        if kind == 0:
            length = upper if upper < 60 else int.from_bytes(_take(source, upper - 59), "little")
            output += _take(source, length + 1)
            continue
        if kind == 1:
            length, distance = upper % 8 + 4, (upper >> 3 << 8) + _take(source, 1)[0]
        else:
            length, distance = upper + 1, int.from_bytes(_take(source, 2 if kind == 2 else 4), "little")
        if not 0 < distance <= len(output):
            raise Damaged("a table's index cannot be decompressed")
        start = len(output) - distance
        output += (output[start : start + length] * (length // distance + 1))[:length]
    return bytes(output)


def _masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := stream.read(1)):  # not `_take`, since most of a check's calls come from here
            raise Damaged("a structure is cut short")
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise Damaged("a number never ends")


def _skip_string(stream: BinaryIO) -> int:
    return len(_take(stream, _varint(stream)))


def _take(stream: BinaryIO, size_bytes: int) -> bytes:
    data = stream.read(min(size_bytes, _MAX_HELD_BYTES))
    if len(data) != size_bytes:
        raise Damaged("a structure is cut short")
    return data
