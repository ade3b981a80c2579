"""The minimal guard, with what the promises ask of the browser and the disk: python bare_guard.py BROWSER DIRECTORY

It is a process of its own, with a gate. It commits the grant, each write and each mark. At a mark the page runs what
it has queued, and changed cookies are sealed. The end takes a screenshot, and stores the chunks that are new. It has
no rules, checks, heartbeat or error handling, so what it costs is not the cost of profilelease's code.

Each line from the worker is a mark, and gets a line back. The end of its input ends the lease.
"""

import contextlib
import hashlib
import json
import os
import select
import socket
import sys

import apsw
import pyrage
from minimal_guard import OWN_ID, PAUSED, enable_fetch, let_go, start

CHUNK_BYTES = 256 << 10
ASKED = b'{"id":2000000001'
NEXT_TASK = {"expression": "new Promise(go => setTimeout(go))", "awaitPromise": True}


class BareGuard:
    def __init__(self, browser, directory):
        self.browser, self.directory = browser, directory
        self.store = apsw.Connection(f"{directory}.db")
        self.store.execute("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS trail (what)").fetchall()
        self.commit()
        self.began_ns = os.stat(f"{directory}.db-wal").st_mtime_ns
        self.key = pyrage.x25519.Identity.generate().to_public()
        self.gate = socket.create_server(("127.0.0.1", 0))
        self.shims = socket.create_server(f"\0{directory}", family=socket.AF_UNIX)
        self.readers = {0: self.mark, self.shims: self.launch, self.gate: self.connect}
        self.unread, self.is_over = {}, False
        self.reply = self.cookies = self.session = None

    def commit(self):
        self.store.execute("INSERT INTO trail VALUES (1)")

    def seal(self, name, data):
        with open(f"{self.directory}.{name}", "wb", buffering=0) as file:
            file.write(pyrage.encrypt(data, [self.key]))
            os.fsync(file.fileno())

    def serve_until(self, condition):
        while not condition():
            source = select.select(list(self.readers), [], [])[0][-1]
            self.readers[source](source)

    def messages(self, fd):
        if not (data := os.read(fd, 1 << 18)):
            del self.readers[fd]
        *whole, self.unread[fd] = (self.unread.get(fd, b"") + data).split(b"\0")
        return whole

    def ask(self, *call):
        self.send(*call)
        self.serve_until(lambda: self.reply)
        return json.loads(self.reply).get("result")  # a page that is navigating refuses

    def send(self, method, params=None, session=None):
        call = {"id": 2000000001, "method": method, "params": params or {}}
        os.write(
            self.to_browser, json.dumps(call | ({"sessionId": session} if session else {})).encode() + b"\0"
        )
        self.reply = None

    def launch(self, shims):
        self.shim = shims.accept()[0]
        from_launcher, self.to_launcher = socket.recv_fds(self.shim, 1, 2)[1]
        for fd in (from_launcher, self.to_launcher):
            os.set_inheritable(fd, False)
        _, count, *fields = bytes.fromhex(self.shim.makefile().readline()).decode().split("\0")
        proxy = f"--proxy-server=socks5://127.0.0.1:{self.gate.getsockname()[1]}"
        command = [self.browser, proxy, "--proxy-bypass-list=<-loopback>", *fields[: int(count)]]
        self.pid, self.to_browser, from_browser = start(command)
        self.readers[from_browser] = self.hear_browser
        os.write(self.to_browser, enable_fetch())
        self.cookies = self.ask("Storage.getCookies")
        self.readers[from_launcher] = self.hear_launcher

    def hear_browser(self, fd):
        messages = self.messages(fd)
        if paused := [each for each in messages if each.startswith(PAUSED)]:
            os.write(self.to_browser, let_go(paused, self.commit))
        self.reply = next((each for each in messages if each.startswith(ASKED)), self.reply)
        theirs = [each + b"\0" for each in messages if not each.startswith((PAUSED, OWN_ID, ASKED))]
        if theirs and self.to_launcher:
            os.write(self.to_launcher, b"".join(theirs))

    def hear_launcher(self, fd):
        calls = b"".join(each + b"\0" for each in self.messages(fd))
        if not self.session and b'"Page.navigate"' in calls:
            self.session = json.loads(calls.split(b"\0")[-2])["sessionId"]
        if b'"Browser.close"' not in calls:
            os.write(self.to_browser, calls)
            return
        del self.readers[fd]
        self.save_login()
        self.shim.sendall(b"\0" + b"0")  # its exit code, so that Playwright stops while the browser does
        self.shim.close()
        os.close(fd)
        os.close(self.to_launcher)
        self.to_launcher = None
        options = {"format": "jpeg", "quality": 70, "optimizeForSpeed": True}
        self.send("Page.captureScreenshot", options, self.session)
        self.serve_until(lambda: self.reply or self.is_over)  # a worker that ends well needs none
        os.write(self.to_browser, b'%b,"method":"Browser.close"}\0' % OWN_ID)
        self.is_over = True

    def connect(self, gate):
        """SOCKS5. Chromium names the host, and sends each message whole."""
        browser = gate.accept()[0]
        try:
            browser.recv(3)
            browser.send(b"\5\0")
            request = browser.recv(300)
            host, port = request[5:-2].decode(), int.from_bytes(request[-2:])
            site = socket.create_connection(("127.0.0.1" if host.endswith(".localhost") else host, port))
            browser.send(b"\5\0\0\1" + bytes(6))
        except OSError:
            browser.close()
            return

        def carry(source):
            with contextlib.suppress(OSError):
                if data := source.recv(CHUNK_BYTES):
                    (site if source is browser else browser).sendall(data)
                    return
            del self.readers[browser], self.readers[site]

        for each in (browser, site):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.readers[each] = carry

    def save_login(self):
        self.ask("Runtime.evaluate", NEXT_TASK, self.session)
        if (cookies := self.ask("Storage.getCookies")) != self.cookies:
            self.cookies = cookies
            self.seal("jar", json.dumps(cookies).encode())

    def mark(self, fd):
        if not os.read(fd, 1):
            self.is_over = True
            return
        self.save_login()
        self.commit()
        os.write(1, b"\n")

    def changed_chunks(self):
        for path, folders, names, folder in os.fwalk(self.directory):
            folders[:] = [name for name in folders if not name.endswith("Cache")]
            for name in names:
                if os.lstat(name, dir_fd=folder).st_mtime_ns >= self.began_ns:
                    with open(f"{path}/{name}", "rb") as file:
                        yield from iter(lambda file=file: file.read(CHUNK_BYTES), b"")

    def take_snapshot(self):
        chunks = {hashlib.sha256(data).digest(): data for data in self.changed_chunks()}
        known = {digest for (digest,) in self.store.execute("SELECT what FROM trail")}
        self.seal("pack", b"".join(chunks[digest] for digest in chunks.keys() - known))
        with self.store:
            self.store.execute("DELETE FROM trail")
            self.store.executemany("INSERT INTO trail VALUES (?)", [(digest,) for digest in chunks])


if __name__ == "__main__":
    guard = BareGuard(*sys.argv[1:])
    os.write(1, b"\n")
    guard.serve_until(lambda: guard.is_over)
    os.waitpid(guard.pid, 0)
    guard.take_snapshot()
    os._exit(0)
