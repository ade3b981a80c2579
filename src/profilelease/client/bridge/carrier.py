"""A file's bytes on their way to the server, or from it. After a break, either goes on where it stopped."""

import time
from collections.abc import Iterator
from typing import IO
from urllib.parse import urlencode

from profilelease.client.http import Requester, Unreachable, kept_by_lease
from profilelease.protocol import transfers, wire
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.wire import Message

# A request's answer must come soon after its last byte has been handed over, so it is as large as the uplink allows.
_LEAST_PART_BYTES, _PART_S = 64 << 10, 2.0
_BLOCK_BYTES = 1 << 20


class Carrier:
    def __init__(self, lease_url: str, patience_s: float) -> None:
        self._lease_url, self._patience_s = lease_url, patience_s

    def send(self, name: str, file: IO[bytes], size_bytes: int) -> None:
        """Fill the upload that has been begun under that name."""
        requester = Requester(kept=kept_by_lease.get(self._lease_url))
        offset, part_bytes, most_bytes = 0, _LEAST_PART_BYTES, transfers.MAX_PART_BYTES

        def send_part() -> None:
            nonlocal offset, part_bytes, most_bytes
            count, began_s = min(part_bytes, size_bytes - offset), time.monotonic()
            headers = {"Content-Type": transfers.MEDIA_TYPE, "Content-Length": str(count)}
            try:
                reply = requester.request("PUT", self._url(name, offset), _read(file, offset, count), headers)
            except (Unreachable, InvalidInput) as error:
                if count <= (_LEAST_PART_BYTES if isinstance(error, Unreachable) else transfers.CHUNK_BYTES):
                    raise
                # A proxy may refuse so large a request, or just break it off. And the time that it took was no
                # silence, so patience begins anew with the smallest part.
                part_bytes, most_bytes = _LEAST_PART_BYTES, transfers.CHUNK_BYTES
                return
            offset = max(_size_in(reply), offset + count)
            fitting_bytes = int(count * _PART_S / max(time.monotonic() - began_s, 0.01))
            part_bytes = min(max(fitting_bytes, _LEAST_PART_BYTES), most_bytes)

        while offset < size_bytes:
            requester.persist(send_part, self._patience_s)

    def fetch(self, guid: str, file: IO[bytes]) -> None:
        """Write the whole download to `file`, which is empty."""
        requester = Requester(kept=kept_by_lease.get(self._lease_url))

        def write(block: bytes) -> None:
            if file.tell() + len(block) > transfers.MAX_BYTES:
                raise InvalidInput(f"The download is over {transfers.MAX_BYTES >> 20} MB.")
            try:
                file.write(block)
            except OSError as error:  # or it would pass for the network's
                raise InvalidInput(f"Cannot write {file.name!r}: {error.strerror}.") from None

        def fetch_rest() -> None:
            reply = requester.request("GET", self._url(guid, file.tell()), None, {}, write)
            if _size_in(reply) != file.tell():
                raise Unreachable("The server broke off the download. Try again.")

        requester.persist(fetch_rest, self._patience_s)

    def _url(self, name: str, offset: int) -> str:
        return f"{self._lease_url}/file?{urlencode({'name': name, 'offset': offset})}"


def _read(file: IO[bytes], offset: int, count: int) -> Iterator[bytes]:
    try:
        file.seek(offset)
        while count and (block := file.read(min(count, _BLOCK_BYTES))):
            count -= len(block)
            yield block
    except OSError as error:  # or it would pass for the network's
        raise InvalidInput(f"Cannot read {file.name!r}: {error.strerror}.") from None
    if count:
        raise InvalidInput(f"{file.name!r} has shrunk while it was sent. Name it once it is whole.")


def _size_in(reply: Message) -> int:
    if reply.get("status") in (404, 405):
        raise InvalidInput("The server is too old to carry this worker's files. Upgrade it.")
    return int(wire.raise_if_failed(reply)["size"])
