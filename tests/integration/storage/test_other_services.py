"""S3 services that answer in their own ways, imitated from their documentation."""

import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from profilelease.protocol.errors import StoreUnavailable
from profilelease.storage.s3 import S3Blobs


@pytest.fixture
def imitate(monkeypatch):
    """`imitate(answer)` gives blobs whose server replies with `answer(method, path)`: a status and an error."""
    servers = []

    def imitate(answer, **options):
        class Handler(BaseHTTPRequestHandler):
            def reply(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, error = answer(self.command, self.path)
                body = f"<Error>{error}</Error>".encode() if error else b""
                self.send_response(status)
                self.send_header("Content-Length", len(body))
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_PUT = do_POST = do_DELETE = reply

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "id")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}/another-service")
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{server.server_port}")
        return S3Blobs("s3://bucket", **options)

    yield imitate
    for server in servers:
        server.shutdown()
        server.server_close()


def test_google_has_no_bulk_delete_and_minds_a_missing_object(imitate):
    held = {f"/bucket/a/{number}" for number in range(40)}

    def google(method, path):
        if method != "DELETE":
            return 400, "<Code>NotImplemented</Code>"
        if path not in held:
            return 404, "<Code>NoSuchKey</Code>"
        held.remove(path)
        return 204, None

    imitate(google).delete(["a/gone", *(f"a/{number}" for number in range(1, 40))])
    assert held == {"/bucket/a/0"}


@pytest.mark.parametrize(
    ("status", "error", "cure"),
    [
        (301, "<Code>PermanentRedirect</Code>", "that region"),
        (400, "<Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region>", "eu-west-1"),
        (400, "<Code>IllegalLocationConstraintException</Code>", "that region"),
    ],
)
def test_a_bucket_in_another_region(imitate, status, error, cure):
    blobs = imitate(lambda *_: (status, error))
    for verb in (blobs.get, blobs.list, lambda path: blobs.put(path, b""), lambda path: blobs.delete([path])):
        with pytest.raises(StoreUnavailable, match=f"in another region. Set AWS_REGION to {cure}"):
            verb("a/b")


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_a_request_that_times_out_is_sent_again(imitate, method):
    asked, over = [], threading.Event()

    def hangs_once(method, path):
        asked.append(method)
        if len(asked) == 1:
            over.wait(100)
        return 404, "<Code>NoSuchKey</Code>"

    blobs = imitate(hangs_once, timeout_s=3)
    try:
        blobs.get("a/b") if method == "GET" else blobs.delete(["a/b"])
    finally:
        over.set()
    assert asked == [method, method]
