"""What is checked and decided before the lease's browser is started."""

import contextlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from profilelease.browsers import chromium, compatibility, last_use, native_locks, own_proxies, startup_pages
from profilelease.browsers.builds import Build
from profilelease.core.errors import BrowserUnavailable
from profilelease.core.launch_flags import read_switches, refuse_rerouting
from profilelease.guard.addresses import Addresses
from profilelease.host import process


@dataclass(frozen=True)
class Launch:
    build: Build | None  # None for a Firefox directory, whose worker launches the browser
    directory: Path
    key_store: str
    addresses: Addresses
    headless: bool  # unless a launcher's arguments decide
    has_proxy: bool = False

    def prepare(
        self, arguments: list[str] | None, environment: Mapping[str, str], *, sandbox: bool
    ) -> tuple[Build, list[str]]:
        """Make the directory ready, and return the build and its command line."""
        if self.build is None:
            raise BrowserUnavailable(
                "This is a Firefox profile. Launch Firefox with user_data_dir and proxy_url."
            )
        compatibility.check_environment(self.key_store, environment)
        command = chromium.command_line(
            self.build,
            self.directory,
            http_port=self.addresses.http_port,
            websocket_port=self.addresses.websocket_port,
            unwatched_port=self.addresses.unwatched_port,
            headless=self.headless if arguments is None else None,
            launcher_args=arguments or [],
            key_store=self.key_store,
            sandbox=sandbox,
            has_proxy=self.has_proxy,
        )
        if (pid := native_locks.holder(self.directory)) is not None:
            raise BrowserUnavailable(
                f"{process.describe(pid)} already has this profile open. Close it first."
            )
        startup_pages.set_aside(self.directory)
        if self.build.headless_shell:
            last_use.record_version(self.directory, self.build.version)
        return self.build, command

    def check_started(self, command: list[str], pid: int) -> None:
        """The program is often a script, which may add flags. Some outrank ours, and ours override others."""

        def flags(line: str) -> list[str]:  # Chromium joins its arguments with spaces
            return re.split(r" (?=--?\w)", line.replace(" about:blank", "").strip())[1:]

        ours = flags(" ".join(command))
        added = read_switches([flag for flag in flags(process.command_line(pid)) if flag not in ours])
        try:
            refuse_rerouting(added, "127.0.0.1", self.addresses.unwatched_port, has_proxy=True)
            own_proxies.refuse_named_extensions(added)
        except BrowserUnavailable as error:
            raise BrowserUnavailable(
                f"The script {command[0]!r} adds flags as a launcher does. {error}"
            ) from None

    def finish(self) -> None:
        """The browser has exited."""
        with contextlib.suppress(OSError):  # the settings stay set aside until the next browser has
            startup_pages.put_back(self.directory)
