"""The guard's store of an outsider's files, and the client that fills and empties it."""

import base64
import os
from types import SimpleNamespace

import pytest

from profilelease.client.bridge import files as client_files
from profilelease.guard.confinement import Confinement, Transfers
from profilelease.protocol import transfers
from profilelease.protocol.calls import Download, MakeRoom, RemoveFile, Upload
from profilelease.protocol.errors import InvalidInput
from tests.support.product.transfers import client_of, run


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
    return client_of(server)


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


@pytest.mark.parametrize("size_bytes", [0, 9, 10, 11, 50])
def test_a_tool_carries_a_file_by_marks(server, size_bytes):
    data, name = os.urandom(size_bytes), run(server.upload(Upload("a"))).file
    for part in (data[:7], data[7:]):
        run(server.upload(Upload(file=name, data=base64.b64encode(part).decode())))
    assert server.path_of_upload(name).read_bytes() == data
    downloaded(server, "guid", data)
    chunks = [run(server.download(Download("guid", offset))) for offset in range(0, size_bytes + 1, 10)]
    assert b"".join(base64.b64decode(each.data) for each in chunks) == data
    assert [each.eof for each in chunks] == [False] * (len(chunks) - 1) + [True]


def test_a_long_lease_keeps_only_its_newest_uploads(server, client, tmp_path):
    (path := tmp_path / "a").write_bytes(bytes(20))
    names = [client.upload([str(path)])[0] for _ in range(10)]
    assert sorted(tmp_path.glob("server/*/*/a")) == sorted(map(server.path_of_upload, names[-2:]))


def test_uploads_stop_at_the_bounds(server):
    with pytest.raises(InvalidInput, match="at most"):
        run(server.upload(Upload("a", data="AAAA" * 34)))
    with pytest.raises(InvalidInput, match="at most"):
        run(server.make_room(MakeRoom(run(server.upload(Upload("a"))).file, 0, 101)))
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
