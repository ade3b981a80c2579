"""CDP messages that no browser could take, sent to a lease here and to one on a server."""

import json

import pytest

import profilelease
from tests.support.serving.servers import Tool

CALL = b'{"id":7,"method":"Runtime.evaluate","params":%b,"sessionId":"SESSION"}'
FRAMES = [
    (CALL % b"{", "Expecting"),
    (b'{"id":7,"sessionId":"SESSION"}', "missing required field `method`"),
    (CALL % b'"text"', "must be an object"),
    (CALL % b'{"a":1e999}', "out of range"),
    (CALL % b'{"a":"\xff"}', "utf-8"),
    (CALL % (b'{"a":' + b"[" * 400 + b"]" * 400 + b"}"), "nested"),
    (CALL % (b'{"a":' + b"[" * 100_000), "recursion"),
]


@pytest.mark.parametrize("where", ["here", "on a server"])
def test_each_gets_an_error_that_says_why_and_the_lease_goes_on(where, name, monkeypatch):
    if where == "here":
        monkeypatch.delenv("PROFILELEASE_SERVER")
    huge = CALL % (b'{"expression":"' + b"1" * 120_000_000 + b'"}')
    with profilelease.acquire(name) as lease:
        with Tool(lease.cdp_url) as tool:
            for frame, why in [*FRAMES, (huge, "under 100 MiB")]:
                tool.socket.send(frame)
                reply = json.loads(tool.socket.recv(100))
                assert (reply["id"], reply["sessionId"]) == (7, "SESSION")
                assert why in reply["error"]["message"]
            deepest = json.loads("[" * 297 + "]" * 297)
            assert "product" in tool.call("Browser.getVersion", a=deepest)
        with Tool(lease.cdp_url) as next_client:
            assert "product" in next_client.call("Browser.getVersion")
