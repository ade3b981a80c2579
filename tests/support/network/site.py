"""The example shop, with the pages that only tests need.

GET  /counter               the number, as text. POST value=N sets it, so two owners at once lose an update
GET  /resources?count=100   a page of that many images
GET  /download?mb=1         an attachment of that many MiB of zeros. /downloads links to it
GET  /upload                a form. POST keeps the body in `site.requests` and answers with its size
GET  /popup?to=/account     a link that opens a new window
GET  /socket                a WebSocket echo. Each message is in `site.requests`, with the method "WS"
any  /echo                  answers with the request's body

A test adds a page of its own with `site.serve("/path", "<p>html")`, or a function in `site.routes`.
"""

import time
from dataclasses import dataclass, replace
from html import escape

from websockets.frames import Opcode
from websockets.protocol import OPEN, SERVER, Protocol
from websockets.utils import accept_key

from examples.shop import Response, Shop, page

MIB = 1 << 20
TEXT = {"Content-Type": "text/plain; charset=utf-8"}


class Site(Shop):
    max_body_bytes = 256 * MIB

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.counter = 0
        self.routes |= {
            ("GET", "/counter"): lambda request: Response(str(self.counter), headers=TEXT),
            ("POST", "/counter"): self.set_counter,
            ("GET", "/resources"): many_images,
            ("GET", "/image"): lambda request: Pixel(),
            ("GET", "/download"): lambda request: Download(int(float(request.fields.get("mb", 1)) * MIB)),
            ("POST", "/upload"): lambda request: Response(str(len(request.body)), headers=TEXT),
            ("GET", "/popup"): popup,
            ("GET", "/socket"): lambda request: WebSocketEcho(request, self.requests),
        }
        for method in ("GET", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"):
            self.routes[method, "/echo"] = lambda r: Response(r.body.decode(errors="replace"), headers=TEXT)
        self.serve("/downloads", '<a href="/download">Download</a>')
        self.serve(
            "/upload",
            '<form method="post" enctype="multipart/form-data"><input type="file" name="file">'
            "<button>Upload</button></form>",
        )

    def serve(self, path, body, content_type="text/html; charset=utf-8"):
        """Add a fixed page, and return its URL."""
        self.routes["GET", path] = lambda request: Response(body, headers={"Content-Type": content_type})
        return self.url + path

    @property
    def newest_cookie(self):
        return next(reversed(self._logins))

    def set_counter(self, request):
        self.counter = int(request.fields["value"])
        return Response(str(self.counter), headers=TEXT)


def many_images(request):
    count = int(request.fields.get("count", 100))
    return page("Resources", "".join(f'<img src="/image?n={n}">' for n in range(count)))


def popup(request):
    return page("Popup", f'<a target="_blank" href="{escape(request.fields.get("to", "/account"))}">Open</a>')


class Pixel:
    """The cheapest image. An SVG costs the browser a whole document, which would hide the gate's share."""

    gif = bytes.fromhex("474946383961 01000100800000 000000ffffff 2c000000000100010000 0202440100 3b")

    def send(self, connection):
        Response(headers={"Content-Type": "image/gif"}).send_head(connection, len(self.gif))
        connection.wfile.write(self.gif)


@dataclass
class Late:
    """An empty answer, once `wait` has returned. A route that waited would hold up the whole shop."""

    wait: object

    def send(self, connection):
        self.wait()
        Response().send(connection)


@dataclass
class Download:
    size_bytes: int

    def send(self, connection):
        headers = {
            "Content-Type": "application/octet-stream",
            "Content-Disposition": "attachment; filename=zeros.bin",
        }
        Response(headers=headers).send_head(connection, self.size_bytes)
        block = bytes(MIB)
        for start in range(0, self.size_bytes, MIB):
            connection.wfile.write(block[: self.size_bytes - start])


@dataclass
class WebSocketEcho:
    request: object
    seen: list

    def send(self, connection):
        connection.send_response(101)
        connection.send_header("Upgrade", "websocket")
        connection.send_header("Connection", "Upgrade")
        connection.send_header("Sec-WebSocket-Accept", accept_key(self.request.headers["Sec-WebSocket-Key"]))
        connection.end_headers()
        connection.close_connection = True
        peer = Protocol(SERVER)
        while peer.state is OPEN and (data := connection.rfile.read1()):
            peer.receive_data(data)
            for frame in peer.events_received():
                if frame.opcode in (Opcode.TEXT, Opcode.BINARY):
                    message = bytes(frame.data)
                    self.seen.append(replace(self.request, time=time.monotonic(), method="WS", body=message))
                    if peer.state is OPEN:
                        (peer.send_text if frame.opcode is Opcode.TEXT else peer.send_binary)(message)
            connection.wfile.write(b"".join(peer.data_to_send()))
