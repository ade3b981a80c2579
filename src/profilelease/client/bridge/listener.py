"""The bridge's address and its thread. Selenium can reach no other kind, and only here can files be carried."""

import contextlib
import os
import selectors
import shlex
import shutil
import socket
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from profilelease.client.bridge.files import MarkCall
from profilelease.core.launch_flags import NO_GATE
from profilelease.host import machine, signals
from profilelease.host.files import write_script
from profilelease.protocol.errors import InvalidInput

# Playwright sends `context.request` from the worker's own machine, with the account's cookies and past the gate.
# A proxy that cannot exist makes that fail.
NO_PROXY = "socks5://{}:{}".format(*NO_GATE)


class Bridge:
    """It listens from now until `close`."""

    def __init__(self, lease_url: str, patience_s: float, mark: MarkCall) -> None:
        self._lease_url, self._patience_s, self._mark = lease_url, patience_s, mark
        self._secret = os.urandom(20).hex()  # short enough for a DNS label
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        # Not every system can name a peer's user, so even this address carries the secret.
        self.debugger_address = f"{self._secret}.localhost:{port}"
        self.cdp_url = f"ws://127.0.0.1:{port}/devtools/browser/{self._secret}"
        self._for_shim = socket.create_server(("127.0.0.1", 0))
        self._shim_address = f"{self._for_shim.getsockname()[1]}/{self._secret}"
        self._script: str | None = None
        self._closing, self._closer = socket.socketpair()
        threading.Thread(target=self._run, name="profilelease-bridge", daemon=True).start()

    def playwright_options(self) -> dict[str, Any]:
        """The shim's script is written on first use, as most workers never need it."""
        if machine.is_windows():
            raise InvalidInput(
                "On Windows, a remote lease has no playwright_options. Use "
                "playwright.chromium.connect_over_cdp(lease.cdp_url).contexts[0]."
            )
        self._script = self._script or self._write_script()
        return {"user_data_dir": "", "executable_path": self._script, "proxy": {"server": NO_PROXY}}

    def close(self) -> None:
        """Its clients are disconnected."""
        with self._closer, contextlib.suppress(OSError):
            self._closer.shutdown(socket.SHUT_WR)  # a forked child may hold it open
        script, self._script = self._script, None
        if script:
            shutil.rmtree(os.path.dirname(script), ignore_errors=True)

    def _run(self) -> None:
        signals.leave_to_other_threads()
        with self._listener, self._for_shim, self._closing:
            with selectors.DefaultSelector() as selector:
                for each in (self._listener, self._for_shim, self._closing):
                    selector.register(each, selectors.EVENT_READ)
                ready = {key.fileobj for key, _ in selector.select()}
            if self._closing not in ready:  # a worker that only marks never loads the library
                from profilelease.client.bridge.endpoint import Endpoint

                endpoint = Endpoint(self._lease_url, self._patience_s, self.cdp_url, self._secret, self._mark)
                endpoint.serve(self._listener, self._for_shim, until=self._closing)

    def _write_script(self) -> str:
        path = Path(tempfile.mkdtemp(prefix="profilelease-"), "chromium")
        command = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("shim.py"))])
        write_script(path, f'#!/bin/sh\nPROFILELEASE_SHIM={self._shim_address} exec {command} "$@"\n')
        return str(path)
