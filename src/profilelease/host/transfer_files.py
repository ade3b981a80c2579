"""Reading and writing a remote lease's files, which its guard and its server both do.

Each call opens its file anew, so a worker that stalls cannot keep the room of one that was removed.
"""

import contextlib
import os
from collections.abc import Iterator

from profilelease.protocol.errors import StoreUnavailable


def read(path: str, offset: int, most_bytes: int) -> bytes:
    with blaming_the_disk(), open(path, "rb") as file:
        file.seek(offset)
        return file.read(most_bytes)


def append(path: str, data: bytes | memoryview) -> None:
    """It never creates the file, which may have been removed."""
    with blaming_the_disk(), open(os.open(path, os.O_WRONLY | os.O_APPEND), "ab") as file:
        file.write(data)


@contextlib.contextmanager
def blaming_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        why = (
            f"The server could not keep the file: {error.strerror}. Send a smaller one, or tell its operator."
        )
        raise StoreUnavailable(why, for_token=why) from None
