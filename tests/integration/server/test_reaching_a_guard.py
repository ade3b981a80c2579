"""The server's connection to a guard, on the event loop that the server uses."""

import asyncio
import select
from types import SimpleNamespace

import uvloop

from profilelease.guard.addresses import Addresses
from profilelease.server.live.watching import reach_guard
from profilelease.services import guard_registry
from profilelease.services.context import new_id


def test_a_call_to_a_guard_that_has_just_gone_is_no_error(tmp_path):
    lease = SimpleNamespace(id=new_id())
    folder = guard_registry.folder(tmp_path, lease.id)
    folder.mkdir(parents=True)
    addresses = Addresses(folder)

    def greet():
        guard, _ = addresses.control.accept()
        select.select([guard], [], [], 30)
        guard.sendall(b'{"browser": true}\n')
        return guard

    async def call_after_the_end():
        greeting = asyncio.create_task(asyncio.to_thread(greet))
        async with reach_guard(SimpleNamespace(home=tmp_path), lease) as connection:
            (await greeting).close()  # with the request unread, which resets the connection
            heard = [message async for message in connection.messages()]
            await connection.post("Page.enable")
            return heard

    with addresses.control, addresses.watched, addresses.unwatched, addresses.websockets, addresses.relay:
        assert uvloop.run(call_after_the_end()) == []
