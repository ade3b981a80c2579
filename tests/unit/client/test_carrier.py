import io
import os
from types import SimpleNamespace

import pytest

from profilelease.client import http
from profilelease.client.bridge import carrier
from profilelease.protocol import transfers
from profilelease.protocol.errors import InvalidInput
from profilelease.server.request_checks import BODY_TIMEOUT_S

DATA = os.urandom(8 << 20)


def sent(monkeypatch, answer, bits_per_s=10**9, size_bytes=8 << 20):
    """The parts that were taken, and how long each took. `answer` may refuse one."""
    parts, times_s = [], []

    def request(self, method, url, data, headers):
        if reply := answer(part := b"".join(data)):
            return reply
        parts.append(part)
        times_s.append(0.05 + 8 * len(part) / bits_per_s)
        return {"size": sum(map(len, parts))}

    monkeypatch.setattr(http.Requester, "request", request)
    monkeypatch.setattr(carrier, "time", SimpleNamespace(monotonic=lambda: sum(times_s)))
    (file := io.BytesIO(DATA)).name = "large.bin"
    carrier.Carrier("http://127.0.0.1/lease", 30).send("its name", file, size_bytes)
    assert b"".join(parts) == DATA
    return times_s


@pytest.mark.parametrize(("bits_per_s", "most_requests"), [(200_000, 130), (1_000_000, 50), (10**9, 3)])
def test_an_upload_fits_its_requests_to_the_uplink(bits_per_s, most_requests, monkeypatch):
    times_s = sent(monkeypatch, lambda part: None, bits_per_s)
    assert max(times_s) < BODY_TIMEOUT_S / 3
    assert len(times_s) <= most_requests


@pytest.mark.parametrize("refusal", [http.NoServer, http.Unreachable])
def test_an_upload_passes_a_proxy_that_takes_only_what_a_mark_needs(refusal, monkeypatch):
    def answer(part):
        if len(part) > transfers.CHUNK_BYTES:
            raise refusal("too large")

    sent(monkeypatch, answer)


@pytest.fixture
def breaking(monkeypatch):
    """Breaks a request off after twice the carrier's patience."""
    clock_s = [0]
    monkeypatch.setattr(http, "time", SimpleNamespace(monotonic=lambda: clock_s[0]))

    def breaking():
        clock_s[0] += 60
        raise http.Unreachable("broken off")

    return breaking


def test_an_upload_goes_on_after_a_late_break_in_a_part_that_was_slow(breaking, monkeypatch):
    sent(monkeypatch, lambda part: len(part) > transfers.CHUNK_BYTES and breaking())


def test_an_upload_gives_up_on_a_server_that_stays_out_of_reach(breaking, monkeypatch):
    tries = []

    def answer(part):
        tries.append(part)
        return len(tries) > 1 and breaking()

    with pytest.raises(http.Unreachable):
        sent(monkeypatch, answer)
    assert len(tries) == 3


def test_a_file_that_shrinks_is_refused(monkeypatch):
    with pytest.raises(InvalidInput, match="has shrunk"):
        sent(monkeypatch, lambda part: None, size_bytes=len(DATA) + 1)


def test_an_older_server_is_named(monkeypatch):
    with pytest.raises(InvalidInput, match="Upgrade it"):
        sent(monkeypatch, lambda part: {"error": "InvalidInput", "message": "Not Found", "status": 404})
