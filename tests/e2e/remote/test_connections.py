"""A worker keeps a connection for its marks, and carries its files as plain bytes."""

import os
import socket
from pathlib import Path

import pytest

import profilelease
from examples.shop import Response
from profilelease.protocol import transfers
from tests.support.clients.tools import cdp
from tests.support.network.forwarders import _end
from tests.support.network.site import MIB, Site
from tests.support.product import stores
from tests.support.serving.servers import Network
from tests.support.tiers import BASIC
from tests.support.waiting import until


class Watched(Network):
    """It knows which connections carry marks, and can break one in the middle of a file."""

    def __init__(self, server):
        super().__init__(server)
        self.marking = []  # the worker's end of each mark's connection
        self.forgotten = set()
        self.break_every_bytes, self.breaks = None, 0

    def _serve(self, client):
        super()._serve(Tap(client, self))


class Tap(socket.socket):
    def __init__(self, client, network):
        super().__init__(fileno=client.detach())
        self._network, self._bytes, self._has_file = network, 0, False

    def recv(self, size_bytes):
        while (data := super().recv(size_bytes)) and self in self._network.forgotten:
            pass
        if b"/marks/" in data:
            self._network.marking.append(self)
        self._has_file |= b"/file?" in data
        return self._counted(data)

    def sendall(self, data):
        super().sendall(self._counted(data))

    def _counted(self, data):
        self._bytes += len(data)
        if self._has_file and (most_bytes := self._network.break_every_bytes) and self._bytes > most_bytes:
            self._network.breaks += 1
            _end(self)
            raise ConnectionResetError
        return data


@pytest.fixture
def network(server, name, token, use):
    with Watched(server) as network:
        use(network.url, token)
        yield network


def checkpoints(name):
    return [event.detail["name"] for event in stores.trail(name) if event.kind == "checkpoint"]


@BASIC
def test_marks_share_a_connection_that_ends_with_the_lease(name, network):
    with profilelease.acquire(name) as lease:
        for number in range(5):
            lease.checkpoint(str(number))
    assert (len(network.marking), len(set(network.marking))) == (5, 1)
    until(lambda: not network._sockets, "the end of every connection")


@pytest.mark.parametrize("loss", ["closed", "answered unasked", "forgotten", "reply lost"])
def test_a_mark_on_a_connection_that_was_lost_is_made_once(name, network, loss):
    with profilelease.acquire(name) as lease:
        lease.checkpoint("before")
        (idle,) = network.marking
        if loss == "forgotten":
            network.forgotten.add(idle)
        elif loss == "reply lost":
            network.lose_reply_to(b"marks/checkpoint")
        elif loss == "answered unasked":
            idle.sendall(b"HTTP/1.1 400 Idle\r\nContent-Length: 0\r\n\r\n")
        else:
            _end(idle)
        lease.checkpoint("after")
    assert checkpoints(name) == ["before", "after"]


FORKING = """
import os
lease.checkpoint("before")
if (child := os.fork()) == 0:
    lease.checkpoint("child")
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
lease.checkpoint("after")
"""


def test_a_forked_child_leaves_its_parents_connection_alone(name, network, crew):
    worker = crew.worker()
    worker.acquire(name)
    worker.do(FORKING)
    before, child, after = network.marking[-3:]
    assert before is after is not child
    assert checkpoints(name) == ["before", "child", "after"]


@BASIC
def test_files_arrive_whole_over_connections_that_break(name, network, tmp_path, quick_browser):
    (path := tmp_path / "é &?#%.bin").write_bytes(data := os.urandom(9 * MIB + 1))
    network.break_every_bytes = 3 * MIB
    with Site() as site, profilelease.acquire(name) as lease, cdp(lease) as browser:
        site.routes["GET", "/same"] = lambda request: Attachment(data)
        page = browser.visit(f"{site.url}/upload")

        def evaluate(script):
            return browser.send("Runtime.evaluate", page, expression=script, awaitPromise=True)["result"][
                "result"
            ]

        field = until(lambda: evaluate("document.forms[0]?.file").get("objectId"), "the form")
        assert "result" in browser.send("DOM.setFileInputFiles", page, files=[str(path)], objectId=field)
        evaluate("fetch('/upload', {method: 'POST', body: document.forms[0].file.files[0]})")
        assert [each.body == data for each in site.requests if each.method == "POST"] == [True]
        assert network.breaks > 0
        network.breaks = 0

        browser.send(
            "Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path), eventsEnabled=True
        )
        browser.ask("Page.navigate", page, url=f"{site.url}/same")
        while browser.event("Browser.downloadProgress")["state"] == "inProgress":
            pass
        assert ((tmp_path / "same.bin").read_bytes() == data, network.breaks > 0) == (True, True)


class Attachment:
    def __init__(self, data):
        self._data = data

    def send(self, connection):
        Response(headers={"Content-Disposition": "attachment; filename=same.bin"}).send_head(
            connection, len(self._data)
        )
        connection.wfile.write(self._data)


def test_the_route_of_files_reaches_only_the_leases_own(server, name, token, tmp_path):
    (secret := tmp_path / "secret").write_text("the server's own")
    with server.api(token) as api:
        url = api.post("/api/v1/leases", json={"profile": name}).json()["url"]

        def put(file, offset, data):
            return api.put(f"{url}/file", params={"name": file, "offset": offset}, content=data).json()

        def begin():
            return api.post(f"{url}/marks/upload", json={"name": "a"}).json()["file"]

        file = begin()
        assert [put(file, *part)["size"] for part in [(0, b"abc"), (0, b"X"), (1, b"XXde")]] == [3, 3, 5]
        (kept,) = Path(os.environ["PROFILELEASE_HOME"]).glob(f"run/*{file}")
        assert kept.read_bytes() == b"abcde"
        for other in (str(secret), f"../../../../../../../..{secret}", str(kept)):
            assert "cannot name" in put(other, 0, bytes(5 * MIB))["message"]
        for other in (str(secret), f"../../../../../../../..{secret}", file):
            assert "No such download" in api.get(f"{url}/file", params={"name": other, "offset": 0}).text
        for method in ("makeRoom", "findDownload"):
            assert "has the methods" in api.post(f"{url}/marks/{method}", json={"file": file}).text
        assert ("is missing" in put(file, 6, b"f")["message"], kept.exists()) == (True, False)
        assert "may carry" in put(begin(), 0, bytes(transfers.MAX_PART_BYTES + 1))["message"]
        file = begin()
        api.post(f"{url}/done")
        assert put(file, 0, b"late")["error"] == "LeaseLost"
    assert secret.read_text() == "the server's own"
