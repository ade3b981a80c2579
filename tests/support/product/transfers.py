"""The bridge's files joined to a guard's, with no server between them."""

from pathlib import Path

import pytest

from profilelease.client.bridge.files import Files
from profilelease.host import transfer_files
from profilelease.protocol import calls


def run(coroutine):
    """These never wait, and another test may have left a loop running on this thread."""
    with pytest.raises(StopIteration) as done:
        coroutine.send(None)
    return done.value.value


def client_of(guard):
    class Carrier:
        def send(self, name, file, size_bytes):
            place = run(guard.make_room(calls.MakeRoom(name, 0, size_bytes)))
            transfer_files.append(place.path, file.read())

        def fetch(self, guid, file):
            file.write(Path(run(guard.find_download(calls.FindDownload(guid, 0))).path).read_bytes())

    marks = {"upload": guard.upload, "removeFile": guard.remove}
    return Files(lambda call: run(marks[call.method](call)), Carrier())
