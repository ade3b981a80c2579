"""What the demo stands on: the command line, a proxy that leads only to the shop, and a narrator."""

import json
import os
import select
import socket
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

from rich.console import Console
from rich.text import Text

PATIENCE_S = 90
COLOURS = {"available": "green", "held": "cyan", "resume_pending": "blue", "manual_review": "red"}

console = Console(highlight=False, markup=False, soft_wrap=True)


def cli(*arguments):
    command = [sys.executable, "-m", "profilelease", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S)
    if done.returncode:
        sys.exit(done.stderr.strip())
    return done.stdout


def report(*arguments):
    return json.loads(cli(*arguments, "--json"))


def until(condition, what):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        if time.monotonic() > deadline_s:
            sys.exit(f"The demo gave up waiting for {what}.")
        time.sleep(0.1)
    return value


@contextmanager
def proxy_to(shop):
    """Yield the URL of a proxy that connects to the shop alone, so that no browser calls its vendor."""

    class Tunnel(StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(OSError):
                request = self.rfile.readline(1024).split()
                while self.rfile.readline(1024).strip():
                    pass
                if request[:2] != [b"CONNECT", f"{shop.host}:{shop.port}".encode()]:
                    self.wfile.write(b"HTTP/1.1 403 Forbidden\r\n\r\n")
                    return
                with socket.create_connection((shop.host, shop.port)) as site:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    peers = {self.connection: site, site: self.connection}
                    while data := (ready := select.select(list(peers), [], [])[0][0]).recv(65536):
                        peers[ready].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def heading(text):
    console.print(f"\n{text}", style="bold")


def say(label, text, style=""):
    lines = textwrap.wrap(text, min(console.width, 110) - 12, break_long_words=False, break_on_hyphens=False)
    console.print(Text.assemble((f"  {label:<10}", "dim"), (("\n" + " " * 12).join(lines), style)))


def say_states(states):
    walk = Text(" → ").join(Text(state, COLOURS.get(state, "yellow")) for state in states)
    console.print(Text.assemble((f"  {'states':<10}", "dim"), walk))


def short(path):
    """The path as the user would type it here."""
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative
