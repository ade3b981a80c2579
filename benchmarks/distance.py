"""A remote lease through Caddy, with HTTPS and a round trip of 50 ms: python -m benchmarks.distance.

The baseline is one bare request, from a file to a file, through the same kind of link and the same Caddyfile.
"""

import contextlib
import http.client
import http.server
import multiprocessing
import os
import shutil
import ssl
import time

import profilelease
from benchmarks.link import distant
from benchmarks.measuring import bench, interleave, rounds_or, show, show_ratio, sized, timed
from tests.proof.apps import caddy
from tests.support.clients.tools import cdp
from tests.support.network.loopback import free_port
from tests.support.network.site import MIB, Site
from tests.support.product import stores
from tests.support.serving.https_servers import CADDYFILE, HttpsServer

ROUND_TRIP_S = 0.05
SIZE_MB = sized(200, 1)
PAUSE_S = sized(6, 0)  # longer than many servers keep an idle connection


class BareFiles(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_PUT(self):
        with self.server.path.open("wb") as file:
            for _ in range(SIZE_MB):
                file.write(self.rfile.read(MIB))
        self.answer(0)

    def do_GET(self):
        self.answer(SIZE_MB * MIB)
        with self.server.path.open("rb") as file:
            self.connection.sendfile(file)

    def answer(self, size_bytes):
        self.send_response_only(200)
        self.send_header("Content-Length", str(size_bytes))
        self.end_headers()


class Bare:
    def __init__(self, folder, port):
        self._folder, self._port = folder, port
        self._tls = ssl.create_default_context(cafile=folder / caddy.AUTHORITY)

    def upload(self, path):
        with self._connection() as connection, path.open("rb") as file:
            connection.request("PUT", "/", file, {"Content-Length": str(SIZE_MB * MIB)})
            assert connection.getresponse().status == 200

    def download(self):
        with self._connection() as connection, (self._folder / "received").open("xb") as file:
            connection.request("GET", "/")
            shutil.copyfileobj(connection.getresponse(), file, MIB)
            assert file.tell() == SIZE_MB * MIB

    def clear(self, name):
        (self._folder / name).unlink(missing_ok=True)

    def _connection(self):
        return contextlib.closing(
            http.client.HTTPSConnection("localhost", self._port, context=self._tls, blocksize=MIB)
        )


@contextlib.contextmanager
def bare_server(folder):
    folder.mkdir()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), BareFiles) as server:
        server.path = folder / "kept"
        (serving := multiprocessing.get_context("fork").Process(target=server.serve_forever)).start()
    port = free_port()
    settings = {"DOMAIN": f"localhost:{port}", "UPSTREAM": f"127.0.0.1:{server.server_port}"}
    try:
        with (
            caddy.running(folder, f"https://localhost:{port}", CADDYFILE, **settings),
            distant(port, ROUND_TRIP_S) as far_port,
        ):
            yield Bare(folder, far_port)
    finally:
        serving.kill()
        serving.join()


def marks(lease):
    def after_a_pause():
        time.sleep(PAUSE_S)
        return timed(lease.checkpoint, "later")

    for title, times_s in [
        ("A lease's first mark", [timed(lease.checkpoint, "first")]),
        ("A mark", [timed(lease.checkpoint, f"mark-{number}") for number in range(rounds_or(21))]),
        (f"A mark after {PAUSE_S} s with none", [after_a_pause()]),
    ]:
        note = f"[{sorted(times_s)[len(times_s) // 2] * 1000:.0f} ms]"
        show(
            f"{title}, in whole round trips",
            [each // ROUND_TRIP_S for each in times_s],
            "",
            at_most=1,
            note=note,
        )


def files(browser, site, bare, folder):
    (path := folder / "upload.bin").write_bytes(os.urandom(MIB) * SIZE_MB)
    page = browser.visit(f"{site.url}/upload")
    find = """new Promise(function look(found) {
        document.forms[0]?.file ? found(document.forms[0].file) : setTimeout(look, 10, found)
    })"""
    field = browser.send("Runtime.evaluate", page, expression=find, awaitPromise=True)["result"]["result"]
    browser.send(
        "Browser.setDownloadBehavior", behavior="allowAndName", downloadPath=str(folder), eventsEnabled=True
    )

    def upload():
        assert "result" in browser.send(
            "DOM.setFileInputFiles", page, files=[str(path)], objectId=field["objectId"]
        )

    def download_s():
        """From the last that the tool hears of the browser's own download."""
        browser.ask("Page.navigate", page, url=f"{site.url}/download?mb={SIZE_MB}")
        while (progress := browser.event("Browser.downloadProgress"))["state"] == "inProgress":
            began = time.perf_counter()
        took_s = time.perf_counter() - began
        arrived = folder / progress["guid"]
        assert arrived.stat().st_size == SIZE_MB * MIB
        arrived.unlink()
        return took_s

    def bare_s(work, *arguments, makes):
        bare.clear(makes)
        return timed(work, *arguments)

    sent = interleave(5, lambda: timed(upload), lambda: bare_s(bare.upload, path, makes="kept"))
    show_ratio(f"An upload of {SIZE_MB} MB, against a bare one", *sent, at_most=2)
    received = interleave(5, download_s, lambda: bare_s(bare.download, makes="received"))
    show_ratio(f"A download of {SIZE_MB} MB, against a bare one", *received, at_most=2)


if __name__ == "__main__":
    with (
        bench() as folder,
        bare_server(folder / "bare") as bare,
        Site() as site,
        HttpsServer(folder) as server,
        distant(server.port, ROUND_TRIP_S) as port,
    ):
        stores.add("bench")
        os.environ.update(server.settings("bench"), PROFILELEASE_SERVER=f"https://localhost:{port}")
        with profilelease.acquire("bench") as lease:
            marks(lease)
            with cdp(lease) as browser:
                files(browser, site, bare, folder)
