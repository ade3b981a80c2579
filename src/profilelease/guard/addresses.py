"""Where a guard can be reached. All of it is bound before the lease is granted, and dies with the guard."""

import hmac
import os
import shlex
import socket
import sys
from pathlib import Path

from profilelease.host.files import write_atomically, write_script
from profilelease.host.sockets import listen_locally

_VIEW_FILE = "view"


class Addresses:
    def __init__(self, folder: Path) -> None:
        self.secret = os.urandom(20).hex()
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(4)]
        self.watched, self.unwatched, self.websockets, self.relay = listeners
        self.http_port, self.unwatched_port, self.websocket_port, self.relay_port = (
            listener.getsockname()[1] for listener in listeners
        )
        self.control, address = listen_locally(folder)
        self._view_secret = os.urandom(20).hex()
        write_atomically(folder / _VIEW_FILE, os.fsencode(f"{address} {self._view_secret}"), durable=False)
        self.control_address = f"{address} {self.secret}"
        self.debugger_address = f"127.0.0.1:{self.relay_port}"
        self.cdp_path = f"/devtools/browser/{self.secret}"
        self.cdp_url = f"ws://{self.debugger_address}{self.cdp_path}"
        self.proxy_url = f"socks5://127.0.0.1:{self.unwatched_port}"
        self.shim = folder / "chromium"
        command = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).parent / "control" / "shim.py")])
        script = f'#!/bin/sh\nPROFILELEASE_SHIM={shlex.quote(self.control_address)} exec {command} "$@"\n'
        write_script(self.shim, script)

    def admits(self, secret: object) -> bool:
        return _is(secret, self.secret)

    def admits_viewer(self, secret: object) -> bool:
        return _is(secret, self._view_secret)


def view_address(folder: Path) -> tuple[str, str]:
    """A guard's socket, and a secret that is good only for watching and hand-offs. Raises OSError if it has none."""
    address, _, secret = os.fsdecode((folder / _VIEW_FILE).read_bytes()).rpartition(" ")
    return address, secret


def _is(given: object, secret: str) -> bool:
    return hmac.compare_digest(str(given).encode(errors="replace"), secret.encode())
