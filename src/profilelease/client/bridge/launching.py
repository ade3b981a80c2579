"""`playwright_options` for a remote lease."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from profilelease.core.errors import InvalidInput
from profilelease.core.launch_flags import NO_GATE
from profilelease.host import machine
from profilelease.host.files import write_script

# Playwright sends `context.request` from the worker's own machine, with the account's cookies and past the gate.
# A proxy that cannot exist makes that fail.
NO_PROXY = "socks5://{}:{}".format(*NO_GATE)


class Launching:
    """The shim's script is written on first use, as most workers never need it."""

    def __init__(self, shim_address: str) -> None:
        self._shim_address = shim_address
        self._script: str | None = None

    def options(self) -> dict[str, Any]:
        if machine.is_windows():
            raise InvalidInput(
                "On Windows, a remote lease has no playwright_options. Use "
                "playwright.chromium.connect_over_cdp(lease.cdp_url).contexts[0]."
            )
        self._script = self._script or self._write_script()
        return {"user_data_dir": "", "executable_path": self._script, "proxy": {"server": NO_PROXY}}

    def close(self) -> None:
        script, self._script = self._script, None
        if script:
            shutil.rmtree(os.path.dirname(script), ignore_errors=True)

    def _write_script(self) -> str:
        path = Path(tempfile.mkdtemp(prefix="profilelease-"), "chromium")
        command = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("shim.py"))])
        write_script(path, f'#!/bin/sh\nPROFILELEASE_SHIM={self._shim_address} exec {command} "$@"\n')
        return str(path)
