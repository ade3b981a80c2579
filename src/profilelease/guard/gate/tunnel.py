"""Carries one connection's bytes between a local program and a site."""

import asyncio
import math
from collections.abc import Callable

from profilelease.guard.gate.raw_socket import Clearance, RawSocket
from profilelease.guard.gate.resends import Carrier
from profilelease.guard.gate.upstream import Forwarding

UP_CHUNK_BYTES = 64 * 1024
DOWN_CHUNK_BYTES = 256 * 1024
HALF_CLOSED_IDLE_S = 60
# How long the browser and the recorder get to report an answer that came just before an ending.
ANSWER_WAIT_S = 2
# A site that has sent close_notify nearly always closes at once, and that settles what the record was.
CLOSE_WAIT_S = 0.1
# Bytes from the browser that crossed an ending are followed by its close within this time.
CROSSING_S = 0.25
_POLL_S = 0.01


class Tunnel:
    def __init__(
        self,
        client: RawSocket,
        site: RawSocket,
        *,
        buffer: memoryview,
        clearance: Clearance,
        on_traffic: Callable[[], None],
        carrier: Carrier | None,
        forwarding: Forwarding | None = None,
    ) -> None:
        """`buffer` is shared by all tunnels, so it is never held across a wait. Browsers get a `carrier`."""
        self._client = client
        self._site = site
        self._buffer = buffer
        self._clearance = clearance
        self._on_traffic = on_traffic
        self._carrier = carrier
        self._forwarding = forwarding
        self._site_ended = False
        self._failure: OSError | None = None
        self._chunks = 0
        self._heard_at = 0.0
        self._sent_at = 0.0  # infinite while a chunk is on its way
        self._client_ended = False
        self._doubt_timers: list[asyncio.TimerHandle] = []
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
            self._stop_doubt_timers()
            for pump in pumps:
                pump.cancel()
            await asyncio.gather(*pumps, return_exceptions=True)

    async def _pump_up(self, data: bytes) -> None:
        while data := data or await self._client.read(UP_CHUNK_BYTES):
            self._chunks += 1
            if self._carrier and self._carrier.in_doubt and len(self._doubt_timers) == 1:
                self._doubt_timers.append(self._loop.call_later(CROSSING_S, self._carrier.end_doubt))
            self._sent_at = math.inf
            await self._send(self._forwarding.rewrite(data) if self._forwarding else data)
            self._sent_at = self._loop.time()
            data = b""
            await asyncio.sleep(0)  # a fast stream must not starve the heartbeat
        self._client_ended = True
        if self._carrier:
            self._carrier.note_browser_closed()
        self._site.write_eof()

    async def _send(self, data: bytes) -> None:
        carrier, unseen = self._carrier, data

        async def clearance() -> None:
            nonlocal unseen
            await self._clearance()
            if not carrier:
                return
            if carrier.answered and self._site.has_news():  # it may be the ending
                await asyncio.sleep(_POLL_S)
                await self._clearance()
            while carrier.must_wait:  # until that tunnel's pump has had its turn, or its doubt has ended
                await asyncio.sleep(_POLL_S)
                await self._clearance()
            # The browser asks for more only after a whole answer, so what is kept back is no part of that.
            if self._site_ended or (carrier.answered and carrier.withholding):
                carrier.note_too_late(unseen)
                self._site.hang_up()
                raise BrokenPipeError
            refused = carrier.must_refuse
            carrier.note_sent(unseen, refused=refused)
            unseen = b""
            if refused:
                self._site.hang_up()  # the tunnel is at risk now, so this ending is spoiled
                raise BrokenPipeError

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
        if self._carrier:
            self._carrier.note_way_closed()
        failure = self._failure
        spoiled = self._carrier and await self._end_for_browser(self._carrier, broken=bool(failure))
        if failure and not spoiled:
            raise failure
        self._client.write_eof()

    async def _receive(self) -> memoryview:
        """The site's next bytes. Empty at its end, which an undisguised alert and then silence also is."""
        carrier = self._carrier
        while carrier and carrier.withholding:
            if not carrier.at_risk:
                await self._client.write(carrier.release())
            elif (data := self._site.read_some(self._buffer)) is not None:
                return data
            elif not carrier.may_be_withholding_data:
                if not await self._wait_for_answer():
                    return self._buffer[:0]
            elif self._loop.time() < max(self._heard_at, self._sent_at) + CLOSE_WAIT_S:
                await asyncio.sleep(_POLL_S)
            else:
                await self._release_in_doubt(carrier)
        return await self._site.read_into(self._buffer)

    async def _release_in_doubt(self, carrier: Carrier) -> None:
        def lapse() -> None:
            if not self._client.has_news():  # else the other pump is about to read what the browser did
                carrier.end_doubt()

        async def begin() -> None:  # only as the byte leaves: the browser may be slow to make room for it
            self._stop_doubt_timers()
            if not self._client_ended:
                carrier.begin_doubt(self._client.has_news)
                self._doubt_timers.append(self._loop.call_later(ANSWER_WAIT_S, lapse))

        await self._client.write(carrier.release(), begin)

    def _stop_doubt_timers(self) -> None:
        while self._doubt_timers:
            self._doubt_timers.pop().cancel()

    async def _deliver(self, data: memoryview) -> None:
        sent = self._client.write_some(data)
        if sent < len(data):
            await self._client.write(bytes(data[sent:]))

    async def _end_for_browser(self, carrier: Carrier, *, broken: bool) -> bool:
        """Spoil the ending if the browser might otherwise repeat a write, and say if it was."""
        # An answer without a length needs its proper ending, and only the recorder knows whose answer it was.
        if carrier.at_risk and carrier.may_be_answered and (broken or carrier.encrypted):
            await self._client.write(carrier.placeholder())
            while carrier.at_risk and await self._wait_for_answer():
                pass
        while carrier.at_risk and carrier.in_doubt:  # more bytes would turn the browser's close into a reset
            await asyncio.sleep(_POLL_S)
        spoiled = carrier.at_risk
        await self._client.write(carrier.spoiler() if spoiled else carrier.release())
        return spoiled

    async def _wait_for_answer(self) -> bool:
        """Wait a moment, unless the site's last bytes are too old to be an answer still unreported."""
        if self._loop.time() > self._heard_at + ANSWER_WAIT_S:
            return False
        await asyncio.sleep(_POLL_S)
        return True
