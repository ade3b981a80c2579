"""Getting a roaming profile's cookie jar off this host, which may be lost at any moment.

The jar goes to the store. A host that is cut off from the store may still reach a site until its deadline, and
be given a new cookie; so a jar that the store does not take at once goes to the snapshot storage as well.
While neither has it, traffic waits: each further cookie would put the next owner further behind.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable
from typing import NamedTuple

from profilelease.core import leases
from profilelease.core.errors import ProfileLeaseError
from profilelease.guard.store_writer import StoreWriter
from profilelease.guard.tasks import spawn
from profilelease.host.clock import uptime_s

STORE_ALONE_S = 0.25  # before the snapshot storage is tried too
UNSHARED_S = 0.5  # before traffic waits
RETRY_S = 1.0


class _SealedJar(NamedTuple):
    sequence: int
    sealed: bytes
    whole: bool = True  # has it all the changes to localStorage?


class CookieUploader:
    def __init__(
        self,
        store_writer: StoreWriter,
        put_spare_jar: Callable[[int, bytes], None] | None,
        on_upload: Callable[[], None],
    ) -> None:
        """A profile that does not roam has no `put_spare_jar`, and nothing of it is uploaded."""
        self._store_writer, self._put_spare_jar, self._on_upload = store_writer, put_spare_jar, on_upload
        self._latest = _SealedJar(0, b"")
        self._delivered = 0  # the highest sequence that either place has
        self._waiting_since_s = math.inf
        self._storing: asyncio.Task[None] | None = None
        self._sparing: asyncio.Task[None] | None = None

    @property
    def behind(self) -> bool:
        return uptime_s() > self._waiting_since_s + UNSHARED_S

    def send(self, sequence: int, sealed: bytes, *, whole: bool = True) -> None:
        if self._put_spare_jar is None:
            return
        self._latest = _SealedJar(sequence, sealed, whole)
        self._waiting_since_s = min(self._waiting_since_s, uptime_s())
        if self._storing is None or self._storing.done():
            self._storing = spawn(self._to_the_store())
        if self._sparing is None or self._sparing.done():
            self._sparing = spawn(self._to_snapshot_storage(self._put_spare_jar))

    async def stored(self) -> None:
        """Wait until the store has the latest jar."""
        if self._storing:
            await asyncio.shield(self._storing)

    async def _to_the_store(self) -> None:
        jar = None
        while jar is not self._latest:
            jar = self._latest
            await self._store_writer.commit(leases.save_jar, jar.sealed, jar.whole)
            self._arrived(jar)

    async def _to_snapshot_storage(self, put: Callable[[int, bytes], None]) -> None:
        """Ends with the guard at the latest."""
        while self._delivered < self._latest.sequence:
            if (left_s := self._waiting_since_s + STORE_ALONE_S - uptime_s()) > 0:
                await asyncio.sleep(left_s)
                continue
            jar = self._latest
            with contextlib.suppress(ProfileLeaseError):
                await asyncio.to_thread(put, jar.sequence, jar.sealed)
                self._arrived(jar)
                continue
            await asyncio.sleep(RETRY_S)

    def _arrived(self, jar: _SealedJar) -> None:
        if jar.sequence > self._delivered:
            self._delivered = jar.sequence
            self._waiting_since_s = math.inf if jar is self._latest else uptime_s()
            self._on_upload()
