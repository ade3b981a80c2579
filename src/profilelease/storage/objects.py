"""One profile's stored objects: packs and manifests, each compressed, then sealed.

A name is used once. So a delete, however late it lands, cannot hit what was written after it was decided.
Names start with a generation, which is higher than that of every manifest there when the snapshot began.
"""

import contextlib
import os
import re
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import msgspec

from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.storage.blobs import Blob, Blobs, DiskBlobs
from profilelease.storage.crypto import Key
from profilelease.storage.manifest import PACK_BYTES, Chunk, Place

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

IN_FLIGHT = 3  # packs that are being stored or fetched, which bounds memory

# The last form is the draft of a write that was killed.
_NAME = re.compile(r"(\d{8,18})-[0-9a-f]{16}\.(?:pack\.age|([0-9a-f]+)\.manifest\.age|.+\.age\.new)")


class Stored(msgspec.Struct, frozen=True):
    blob: Blob
    generation: int
    snapshot: str | None  # the id, if this is a manifest


def new_name(generation: int, kind: str) -> str:
    return f"{generation:08}-{os.urandom(8).hex()}.{kind}.age"


class Objects:
    def __init__(self, blobs: Blobs, key: Key, space: str) -> None:
        self._blobs, self._key, self._space = blobs, key, space
        self.fetched_bytes = 0
        self._counting = threading.Lock()

    def listing(self) -> dict[str, Stored]:
        """By name, oldest generation first. Files that are not ours are left out."""
        return {
            blob.name: Stored(blob, int(parts[1]), parts[2])
            for blob in sorted(self._blobs.list(self._space), key=lambda blob: blob.name)
            if (parts := _NAME.fullmatch(blob.name))
        }

    def write(self, name: str, data: bytes | bytearray) -> int:
        sealed = self._key.seal(zstd.compress(data, level=1))
        self._blobs.put(f"{self._space}/{name}", sealed)
        return len(sealed)

    def read(self, name: str, limit_bytes: int) -> bytes:
        # Data that does not compress grows by far less than this allowance.
        sealed = self._blobs.get(f"{self._space}/{name}", limit_bytes=limit_bytes + limit_bytes // 16 + 4096)
        if sealed is None:
            raise InvalidInput(f"The object {name} is missing.")
        with self._counting:
            self.fetched_bytes += len(sealed)
        reader = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 25})
        try:
            data = reader.decompress(self._key.open(sealed), limit_bytes + 1)
        except zstd.ZstdError as error:
            raise InvalidInput(f"The object {name} is corrupt ({error}).") from None
        if len(data) > limit_bytes or not reader.eof or reader.unused_data:
            raise InvalidInput(f"The object {name} is corrupt: it is cut short, or over {limit_bytes} bytes.")
        return data

    def read_each(self, limits_bytes: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
        """In order. From a bucket the next few are on their way, which on a disk costs more than it saves."""
        if isinstance(self._blobs, DiskBlobs):
            yield from ((name, self.read(name, limit_bytes)) for name, limit_bytes in limits_bytes.items())
            return
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            reads: deque[tuple[str, Future[bytes]]] = deque()
            for name, limit_bytes in limits_bytes.items():
                reads.append((name, pool.submit(self.read, name, limit_bytes)))
                if len(reads) > IN_FLIGHT:
                    yield reads[0][0], reads.popleft()[1].result()
            while reads:
                yield reads[0][0], reads.popleft()[1].result()

    def delete(self, names: list[str]) -> None:
        self._blobs.delete([f"{self._space}/{name}" for name in names])


class Packer:
    """Gathers chunks into packs, so that many small files cost one write."""

    def __init__(self, objects: Objects, generation: int) -> None:
        self.places: dict[Chunk, Place] = {}
        self.packs: dict[str, int] = {}
        self.added_bytes = 0
        self._objects, self._generation = objects, generation
        self._name, self._buffer = new_name(generation, "pack"), bytearray()
        self._pool = ThreadPoolExecutor(IN_FLIGHT)
        self._uploads: deque[Future[int]] = deque()

    def __enter__(self) -> "Packer":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self.discard()  # gives a full disk its space back

    def add(self, chunk: Chunk, data: bytes) -> None:
        if chunk in self.places:
            return
        if len(self._buffer) + len(data) > PACK_BYTES:
            self.end_pack()
        self.places[chunk] = Place(self._name, len(self._buffer))
        self._buffer += data
        self.packs[self._name] = len(self._buffer)

    def finish(self) -> None:
        """Return once every pack is stored."""
        if self._buffer:
            self.added_bytes += self._objects.write(self._name, self._buffer)
        self._wait_for(0)
        self._pool.shutdown()

    def discard(self) -> None:
        """Take back what was stored. A later collection gets whatever this misses."""
        self._pool.shutdown()
        if self.added_bytes or any(not upload.exception() for upload in self._uploads):
            with contextlib.suppress(StoreUnavailable):
                self._objects.delete(list(self.packs))
        self.added_bytes = 0

    def end_pack(self) -> None:
        """Store what has been gathered, in the background."""
        if self._buffer:
            self._wait_for(IN_FLIGHT - 1)
            self._uploads.append(self._pool.submit(self._objects.write, self._name, self._buffer))
            self._name, self._buffer = new_name(self._generation, "pack"), bytearray()

    def _wait_for(self, still_in_flight: int) -> None:
        while len(self._uploads) > still_in_flight:
            self.added_bytes += self._uploads.popleft().result()
