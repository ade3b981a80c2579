"""What is checked and decided before the lease's browser is started."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from profilelease.browsers import chromium, compatibility, native_locks, startup_pages
from profilelease.browsers.builds import Build
from profilelease.core.errors import BrowserUnavailable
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
        return self.build, command

    def finish(self) -> None:
        """The browser has exited."""
        with contextlib.suppress(OSError):  # the settings stay set aside until the next browser has
            startup_pages.put_back(self.directory)
