"""Carries one connection's bytes between a local program and a site."""

import asyncio
from collections.abc import Callable

from profilelease.guard.resends import Carrier
from profilelease.guard.wire import Clearance, Wire

UP_CHUNK_BYTES = 64 * 1024
DOWN_CHUNK_BYTES = 256 * 1024
HALF_CLOSED_IDLE_S = 60
# How long the browser and the watcher get to report an answer that came just before an ending.
ANSWER_WAIT_S = 2
_ANSWER_POLL_S = 0.01


class Tunnel:
    def __init__(
        self,
        client: Wire,
        site: Wire,
        *,
        buffer: memoryview,
        clearance: Clearance,
        on_traffic: Callable[[], None],
        carrier: Carrier | None,
    ) -> None:
        """`buffer` is shared by all tunnels, so it is never held across a wait. Browsers get a `carrier`."""
        self._client = client
        self._site = site
        self._buffer = buffer
        self._clearance = clearance
        self._on_traffic = on_traffic
        self._carrier = carrier
        self._site_ended = False
        self._failure: OSError | None = None
        self._chunks = 0
        self._heard_at = 0.0
        self._loop = asyncio.get_running_loop()

    async def run(self, early: bytes) -> None:
        """Return when both sides have ended in good order. After an exception, both are to be reset."""
        pumps = {asyncio.create_task(self._pump_up(early)), asyncio.create_task(self._pump_down())}
        try:
            done, left = await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            while left and not any(pump.exception() for pump in done):
                chunks = self._chunks
                done, left = await asyncio.wait(left, timeout=HALF_CLOSED_IDLE_S)
                if left and chunks == self._chunks:
                    raise TimeoutError("one side has closed and the other is silent")
            for pump in done:
                pump.result()
        finally:
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)

    async def _pump_up(self, data: bytes) -> None:
        while data := data or await self._client.read(UP_CHUNK_BYTES):
            self._chunks += 1
            await self._send(data)
            data = b""
            await asyncio.sleep(0)  # a fast stream must not starve the keeper
        self._site.write_eof()

    async def _send(self, data: bytes) -> None:
        async def clearance() -> None:
            await self._clearance()
            if self._carrier:
                if self._site_ended:  # the browser will send a request that crossed the ending again
                    raise BrokenPipeError
                self._carrier.note_sent(data)

        try:
            if not self._failure:
                await self._site.write(data, clearance)
        except OSError as error:
            # The site's answer may still be unread, and a browser whose upload breaks sends it again.
            # So the rest is read and dropped, and the other pump decides how the tunnel ends.
            self._failure = error
            if self._site_ended and not self._carrier:
                raise

    async def _pump_down(self) -> None:
        while True:
            try:
                data = await self._receive()
            except OSError as error:
                self._failure = error
                break
            if not data:
                break
            self._chunks += 1
            self._heard_at = self._loop.time()
            await self._deliver(self._carrier.screen(data) if self._carrier else data)
            self._on_traffic()
            await asyncio.sleep(0)
        self._site_ended = True
        failure = self._failure
        spoiled = self._carrier and await self._end_for_browser(self._carrier)
        if failure and not spoiled:
            raise failure
        self._client.write_eof()

    async def _receive(self) -> memoryview:
        """The site's next bytes. Empty at its end, which a withheld alert and then silence also is."""
        carrier = self._carrier
        while carrier and carrier.withholding:
            if not carrier.at_risk:
                await self._client.write(carrier.release())
            elif (data := self._site.read_some(self._buffer)) is not None:
                return data
            elif not await self._wait_for_answer():
                return self._buffer[:0]
        return await self._site.read_into(self._buffer)

    async def _deliver(self, data: memoryview) -> None:
        sent = self._client.write_some(data)
        if sent < len(data):
            await self._client.write(bytes(data[sent:]))

    async def _end_for_browser(self, carrier: Carrier) -> bool:
        """Spoil the ending if the browser might otherwise repeat a write, and say if it was."""
        # An answer without a length needs its proper ending, and in TLS only the watcher can see an answer.
        while carrier.at_risk and carrier.encrypted and carrier.heard and await self._wait_for_answer():
            pass
        spoiled = carrier.at_risk
        await self._client.write(carrier.spoiler() if spoiled else carrier.release())
        return spoiled

    async def _wait_for_answer(self) -> bool:
        """Wait a moment, unless the site's last bytes are too old to be an answer still unreported."""
        if self._loop.time() > self._heard_at + ANSWER_WAIT_S:
            return False
        await asyncio.sleep(_ANSWER_POLL_S)
        return True
