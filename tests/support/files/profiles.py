"""Real profiles, made by real browsers that visit a small site of their own."""

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from profilelease.host import process
from tests.support.network.loopback import HttpServer
from tests.support.waiting import until

SECRET = "the-login-cookie-value"

_SCRIPT = """<!doctype html><script type="module">
const opening = indexedDB.open("shop", 1);
opening.onupgradeneeded = () => opening.result.createObjectStore("items");
const db = await new Promise(done => opening.onsuccess = () => done(opening.result));
const noise = size => Array.from({length: size / 10}, () => Math.random().toString(36).slice(2, 12)).join("");
async function write(n, size) {
  document.cookie = `c${n % 150}=${noise(20)}; max-age=86400`;
  localStorage.setItem(`k${n % 40}`, noise(size / 4));
  const change = db.transaction("items", "readwrite");
  change.objectStore("items").put(noise(size), n % 60);
  await new Promise(done => change.oncomplete = done);
}
for (let n = 0; n < 3; n++) await write(n, 400);
await fetch("/written");
if (location.pathname == "/busy") for (let n = 0; ; n++) await write(n, n % 8 ? 400 : 60000);
</script>"""


class Pages(HttpServer):
    """`/login` sets a cookie. Each page writes three cookies, localStorage and IndexedDB; `/busy` goes on."""

    def __init__(self):
        super().__init__(_Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []  # (path, Cookie header)

    def writes(self):
        return sum(path == "/written" for path, _ in self.seen)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers.get("Cookie", "")))
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        if self.path.startswith("/login"):
            self.send_header("Set-Cookie", f"login={SECRET}; Max-Age=86400; HttpOnly")
        self.end_headers()
        self.wfile.write(_SCRIPT.encode())

    def log_message(self, *arguments):
        pass


class Browser:
    """A browser in a process session of its own. Leaving the block kills what is left of it."""

    def __init__(self, command, directory):
        self.directory = directory
        self.temp = tempfile.TemporaryDirectory()
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", *map(str, command)]
        self.child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
            env=os.environ | {"TMPDIR": self.temp.name, "HOME": self.temp.name},
        )
        self.id = process.identify(self.child.pid)
        self._unread = b""
        self._calls = 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self.child.stdin.close()
        self.child.stdout.close()
        shutil.rmtree(self.temp.name, ignore_errors=True)
        self.temp.cleanup()

    def call(self, method, session=None, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params}
        self.child.stdin.write(
            json.dumps(message | ({"sessionId": session} if session else {})).encode() + b"\0"
        )
        while True:
            while b"\0" not in self._unread:
                assert select.select([self.child.stdout], [], [], 90)[0], f"no answer to {method}"
                chunk = self.child.stdout.read(65536)
                assert chunk, f"the browser ended during {method}"
                self._unread += chunk
            text, _, self._unread = self._unread.partition(b"\0")
            reply = json.loads(text)
            if reply.get("id") == self._calls:
                assert "error" not in reply, reply
                return reply["result"]

    def visit(self, pages, path):
        """Open a page, and wait until it has written its first data."""
        before = pages.writes()
        target = self.call("Target.createTarget", url=pages.url + path)["targetId"]
        until(lambda: pages.writes() > before, "the page to write")
        return target

    def signal(self, number):
        for member in process.session_members(self.id, ""):
            process.send_signal(member, number)

    def close(self):
        self.child.stdin.write(b'{"id": 0, "method": "Browser.close"}\0')
        self.wait()

    def kill(self):
        if self.child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
            self.wait()

    def wait(self):
        self.child.wait(60)
        until(lambda: not process.session_members(self.id, ""), "the browser's children to end")


def chromium(directory, *flags, program="chromium", prefix=()):
    command = [
        *prefix,
        program,
        "--headless",
        "--no-sandbox",
        "--no-first-run",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--password-store=basic",
        "--remote-debugging-pipe",
        f"--user-data-dir={directory}",
        *flags,
        "about:blank",
    ]
    return Browser(command, directory)


def firefox(directory, *arguments):
    directory.mkdir(exist_ok=True)
    return Browser(
        ["firefox-esr", "--headless", "--no-remote", "--profile", directory, *arguments], directory
    )


def make_used_profile(directory, *flags, program="chromium"):
    """A cleanly closed profile with a login, three more cookies, localStorage and IndexedDB."""
    with Pages() as pages, chromium(directory, *flags, program=program) as browser:
        browser.visit(pages, "/login?token=private")
        browser.close()
    return directory


def fingerprint(directory):
    """Every name, byte, link target and modification time under `directory`."""
    return {
        str(path.relative_to(directory)): (path.lstat().st_mtime_ns, _content(path))
        for path in [directory, *Path(directory).rglob("*")]
    }


def _content(path):
    if path.is_symlink():
        return os.readlink(path)
    return path.read_bytes() if path.is_file() else None
