"""The guard's store of an outsider's files, and the client that fills and empties it."""

import os
from types import SimpleNamespace

import pytest

from profilelease.client.bridge import files as client_files
from profilelease.guard.confinement import Confinement, Transfers
from profilelease.protocol import transfers
from profilelease.protocol.calls import RemoveFile, Upload
from profilelease.protocol.errors import InvalidInput


@pytest.fixture
def server(tmp_path, monkeypatch):
    for module, name, value in [
        (transfers, "CHUNK_BYTES", 10),
        (transfers, "MAX_BYTES", 100),
        (transfers, "MAX_FILES", 6),
        (client_files, "_KEPT_BYTES", 50),
        (client_files, "_KEPT_FILES", 3),
    ]:
        monkeypatch.setattr(module, name, value)
    server = Transfers(tmp_path / "server", print)
    server.downloads.mkdir(parents=True)
    return server


@pytest.fixture
def client(server):
    methods = {"upload": server.upload, "download": server.download, "removeFile": server.remove}
    return client_files.Files(lambda call: run(methods[call.method](call)))


def run(coroutine):
    """These never wait, and another test may have left a loop running on this thread."""
    with pytest.raises(StopIteration) as done:
        coroutine.send(None)
    return done.value.value


def downloaded(server, guid, data):
    (server.downloads / guid).write_bytes(data)
    assert server.admits_download(guid, len(data), complete=True)


@pytest.mark.parametrize("size_bytes", [0, 9, 10, 11, 50])
def test_a_file_arrives_whole_both_ways(server, client, tmp_path, size_bytes):
    (path := tmp_path / "é.bin").write_bytes(data := os.urandom(size_bytes))
    (name,) = client.upload([str(path)])
    assert client.upload([name]) == [name]
    assert (server.path_of_upload(name).name, server.path_of_upload(name).read_bytes()) == ("é.bin", data)
    downloaded(server, "guid", data)
    assert client.download("guid", tmp_path / "new", "a.bin").read_bytes() == data


def test_a_long_lease_keeps_only_its_newest_uploads(server, client, tmp_path):
    (path := tmp_path / "a").write_bytes(bytes(20))
    names = [client.upload([str(path)])[0] for _ in range(10)]
    assert sorted(tmp_path.glob("server/*/*/a")) == sorted(map(server.path_of_upload, names[-2:]))


def test_uploads_stop_at_the_bounds(server):
    with pytest.raises(InvalidInput, match="at most"):
        run(server.upload(Upload("a", data="AAAA" * 34)))
    names = [run(server.upload(Upload("a"))).file for _ in range(6)]
    with pytest.raises(InvalidInput, match="at most 6 files"):
        run(server.upload(Upload("a")))
    run(server.remove(RemoveFile(names[0])))
    assert run(server.upload(Upload("a")))


def test_a_download_over_the_bound_is_cancelled_or_deleted(server):
    sent, told = [], []

    async def call(method, params):
        pass

    confinement = Confinement(SimpleNamespace(notify=lambda *call: sent.append(call), call=call), server)
    run(confinement.set_downloads(None, allow=True))
    confinement.download_listeners.add(lambda method, params: told.append(params["state"]))
    (server.downloads / "g").write_bytes(bytes(101))
    for state, size_bytes in [("inProgress", 100), ("inProgress", 101), ("completed", 101)]:
        confinement.takes(
            "Browser.downloadProgress", {"guid": "g", "state": state, "receivedBytes": size_bytes}
        )
    assert sent == [("Browser.cancelDownload", {"guid": "g"})]
    assert (told[-1], list(server.downloads.iterdir())) == ("canceled", [])


@pytest.mark.parametrize("name", ["../a", "..\\a", "/a", "C:a", "C:\\b\\a", "..", ""])
def test_no_name_leads_a_download_out_of_its_folder(server, client, tmp_path, name):
    downloaded(server, "guid", b"x")
    path = client.download("guid", tmp_path / "here", name)
    assert list((tmp_path / "here").iterdir()) == [path]
    assert path.name in ("a", "download")


def test_a_download_that_fails_leaves_no_part_behind(client, tmp_path):
    with pytest.raises(InvalidInput, match="No such download"):
        client.download("guid", tmp_path / "here", "a")
    assert list((tmp_path / "here").iterdir()) == []
