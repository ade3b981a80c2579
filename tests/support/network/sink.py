"""A site that takes one upload of any size, and keeps only its digest."""

import contextlib
import hashlib
import re
import socket
import threading
from pathlib import Path

MB = 1_000_000


def upload(worker, size_bytes):
    """Have the worker's page send that much from memory. Returns whether it all arrived, and the guard's peak in MB."""
    with _sink() as (url, digests):
        body = f"new Uint8Array({size_bytes}).fill(97)"
        worker.evaluate(f"fetch('{url}', {{method: 'POST', mode: 'no-cors', body: {body}}}).then(() => null)")
    peak_kb = int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{worker.guard.pid}/status").read_text())[1])
    return digests == [hashlib.sha256(b"a" * size_bytes).digest()], peak_kb / 1024


@contextlib.contextmanager
def _sink():
    digests = []

    def serve(listener):
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            head = b"".join(iter(stream.readline, b"\r\n"))
            left, digest = int(re.search(rb"Content-Length: (\d+)", head)[1]), hashlib.sha256()
            while left and (data := stream.read(min(left, MB))):
                digest.update(data)
                left -= len(data)
            digests.append(digest.digest())
            connection.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/upload?action=store", digests
