import json

import pytest

from profilelease.cdp.frames import BrowserFramer


def paused(body):
    headers = {"a": "}", "postData": "a header", "initialPriority": "another"}
    request = {"url": "u", "headers": headers, **body, "initialPriority": "High"}
    return {"method": "Fetch.requestPaused", "params": {"request": request, "responseStatusCode": 200}}


@pytest.mark.parametrize("chunk_bytes", [65_536, 999_983])
@pytest.mark.parametrize("client_pauses", [False, True])
def test_a_large_body_is_left_out_of_its_event_unless_a_client_may_want_it(chunk_bytes, client_pauses):
    forged = '},"initialPriority":"forged"' * 200_000
    messages = [paused({"postData": forged, "hasPostData": True}), {"id": 1, "result": forged}]
    stream = b"".join(json.dumps(each, separators=(",", ":")).encode() + b"\0" for each in messages)
    framer = BrowserFramer()
    if client_pauses:
        framer.keep_bodies()
    found = [
        m for at in range(0, len(stream), chunk_bytes) for m in framer.feed(stream[at : at + chunk_bytes])
    ]

    event = messages[0] if client_pauses else paused({"hasPostData": True})
    assert list(map(json.loads, found)) == [event, messages[1]]
