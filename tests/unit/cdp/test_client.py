import asyncio
import json

import pytest

from profilelease.cdp import frames
from profilelease.cdp.client import CdpError, Client, Refused


def test_each_call_gets_its_own_reply_or_learns_why_not():
    async def run():
        sent = asyncio.Queue()
        client = Client(sent.put)
        calls = [asyncio.create_task(client.call(f"A.{name}", session="S")) for name in "abc"]
        a, b, _ = [json.loads(await sent.get())["id"] for _ in calls]

        assert client.take(frames.refusal(b, "S", "no such thing"))
        assert client.take(frames.reply(a, "S", {"title": "\ud800"}))
        assert not client.take(frames.reply(a, "S", {}))
        assert not client.take(b'{"method":"Page.event","params":{"id":3}}')
        client.lose()

        assert await calls[0] == {"title": "\ud800"}
        with pytest.raises(Refused, match=r"refused A\.b: no such thing"):
            await calls[1]
        with pytest.raises(CdpError, match="has gone"):
            await calls[2]
        with pytest.raises(CdpError, match=r"did not answer A\.d in 0 s"):
            await client.call("A.d", timeout_s=0)

    asyncio.run(run())
