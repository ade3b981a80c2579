import base64
import os
from types import SimpleNamespace

import pytest

from profilelease.client.bridge import files
from profilelease.protocol import calls
from profilelease.server.request_checks import BODY_TIMEOUT_S


@pytest.mark.parametrize(("bits_per_s", "most_requests"), [(200_000, 130), (1_000_000, 50), (10**9, 10)])
def test_an_upload_fits_its_requests_to_the_uplink(bits_per_s, most_requests, tmp_path, monkeypatch):
    (path := tmp_path / "large.bin").write_bytes(os.urandom(8 << 20))
    chunks, times_s = [], []

    def mark(call):
        chunks.append(base64.b64decode(call.data))
        times_s.append(8 * len(call.data) / bits_per_s)
        return calls.Uploaded("its name")

    monkeypatch.setattr(files, "time", SimpleNamespace(monotonic=lambda: sum(times_s)))
    assert files.Files(mark).upload([str(path)]) == ["its name"]
    assert b"".join(chunks) == path.read_bytes()
    assert max(times_s) < BODY_TIMEOUT_S / 3
    assert len(chunks) <= most_requests
