"""Sites that set any cookie they are told to, and note the bytes of each `Cookie` header.

They are one server on loopback, which a profile pins as its proxy: it answers for every host name itself.
"""

from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlencode, urlsplit

from tests.support.network.loopback import HttpServer
from tests.support.network.proxies import make_certificate

PATHS = ("/", "/a", "/a/b", "/%C3%A9", "/a%20b")
SHOP, OTHER = "https://shop.test", "https://other.test"
# Where a page can be: its origin last, after those of the frames around it.
PLACES = {
    "top": [SHOP],
    "subdomain": ["https://www.shop.test"],
    "plain": ["http://shop.test"],
    "port": ["https://shop.test:8443"],
    "other": [OTHER],
    "embedded": [OTHER, SHOP],
    "nested": [SHOP, OTHER, SHOP],
}
CREDENTIALLESS = "credentialless"
_CHAINS = PLACES | {CREDENTIALLESS: [SHOP, SHOP]}


class CookieSites(HttpServer):
    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(_Handler)
        self.proxy = f"http://127.0.0.1:{self.server_port}"
        self.url = SHOP
        self.lines, self.seen = [], {}
        self.certificate, self.tls = make_certificate(folder)

    def launch(self, worker, *arguments):
        return worker.launch(self, args=["--ignore-certificate-errors", *arguments])

    def set(self, worker, *lines, place="top"):
        """Each line is the bytes of a `Set-Cookie` header."""
        self.lines = lines
        worker.do("page.goto(url) and None", url=_url("set", place, 0))

    def header(self, worker, place="top"):
        return self.headers(worker, [place])[place, "/"]

    def headers(self, worker, places=tuple(PLACES)):
        """What each path gets in each place."""
        self.seen = {}
        for place in places:
            worker.do("page.goto(url) and None", url=_url("look", place, 0))
        assert len(self.seen) == len(places) * len(PATHS)
        return self.seen


def _url(task, place, depth):
    return f"{_CHAINS[place][depth]}/page?{urlencode({'task': task, 'place': place, 'depth': depth})}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_CONNECT(self):
        host, _, port = self.path.rpartition(":")
        if not host.endswith(".test"):
            return self.send_error(403)
        self.send_response(200)
        self.end_headers()
        self.close_connection = False
        if port != "80":
            self.request = self.server.tls.wrap_socket(self.connection, server_side=True)
            self.setup()
        return None

    def do_GET(self):
        parts = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(parts.query).items()}
        task, place, depth = query.get("task"), query.get("place"), int(query.get("depth", 0))
        body = ""
        self.send_response(200)
        if task and depth + 1 < len(_CHAINS[place]):
            attribute = CREDENTIALLESS if place == CREDENTIALLESS else ""
            body = f'<iframe {attribute} src="{_url(task, place, depth + 1)}"></iframe>'
        elif task == "set":
            for line in self.server.lines:
                self.send_header("Set-Cookie", line.decode("latin-1"))
        elif task == "look":
            body = "".join(f'<img src="{path}?place={place}">' for path in PATHS)
        elif place:
            self.server.seen[place, parts.path] = self.headers.get("Cookie", "").encode("latin-1")
        self.send_header("Content-Type", "text/html")
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def finish(self):
        super().finish()
        self.request.close()

    def log_message(self, *_):
        pass
