"""The browser's process: what is checked before it starts, its CDP pipe on descriptors 3 and 4, its lock on 5."""

import asyncio
import contextlib
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from profilelease.browsers import chromium, compatibility, last_use, native_locks, own_proxies, startup_pages
from profilelease.browsers.builds import Build
from profilelease.core.launch_flags import read_switches, refuse_rerouting
from profilelease.guard.addresses import Addresses
from profilelease.guard.browser.pages import Pages
from profilelease.guard.cdp_pipe import CdpError, Pipe
from profilelease.guard.confinement import Confinement, Transfers
from profilelease.guard.lifetime import readable
from profilelease.guard.login.cookie_list import NETWORK_SERVICE
from profilelease.guard.login.scratch_page import ScratchPage
from profilelease.host import process, sockets, spawning
from profilelease.protocol.errors import BrowserUnavailable
from profilelease.protocol.names import printable
from profilelease.settings import PREFIX

_KEPT_STDERR_BYTES = 16 << 10  # the cause may be followed by a stack trace
_QUOTED_STDERR_BYTES = 600
_SECRET_PREFIXES = (PREFIX, "AWS_", "PGPASS")
_AFTER_OUR_WORD = ("/bin/sh", "-c", 'read -r word <&6 && exec "$@" 6<&-', "sh")

LOOK_EVERY_S = 1.0
EMPTY_LOOKS = 3  # in a row: a browser that is quitting by itself is left to do so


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
                f"{process.describe(pid)} already has this profile open. Try again once that has closed."
            )
        startup_pages.set_aside(self.directory)
        return self.build, command

    def record_version(self, build: Build) -> None:
        if build.headless_shell:
            last_use.record_version(self.directory, build.version)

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


class BrowserProcess:
    def __init__(
        self,
        pipe: Pipe,
        command: list[str],
        environment: Mapping[str, str],
        lock_fd: int,
        home: Path,
        confine_to: Transfers | None = None,
    ) -> None:
        """It has its pid at once, but runs only after `begin`. `confine_to` has the files of an outsider's lease."""
        self.pipe = pipe
        self.confinement = Confinement(self.pipe, confine_to) if confine_to else None
        self.scratch, self.pages = ScratchPage(self.pipe), Pages(self.pipe)
        self.cut_off = asyncio.Event()  # it is closing: no request can leave, and its cookies are saved
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = self._loop.create_future()  # negative: the signal that killed it
        self._stderr_tail = b""
        self._socket, theirs = socket.socketpair()
        self._stderr, their_stderr = os.pipe()
        self._word, their_word = socket.socketpair()
        given = {2: their_stderr, 3: theirs.fileno(), 4: theirs.fileno(), 5: lock_fd, 6: their_word.fileno()}
        public = {name: value for name, value in environment.items() if not name.startswith(_SECRET_PREFIXES)}
        try:
            pid = spawning.start_with_fds(
                [*_AFTER_OUR_WORD, *command], chromium.workable_environment(public, home / "cache"), given
            )
        except OSError as error:
            self._socket.close()
            self._word.close()
            os.close(self._stderr)
            raise BrowserUnavailable(
                f"Cannot start {command[0]}: {error.strerror}. Check the browser."
            ) from error
        finally:
            theirs.close()
            their_word.close()
            os.close(their_stderr)
        identity = process.identify(pid)
        assert identity, "an unreaped child is always there"
        self.id = identity
        self._loop.add_reader(self._stderr, self._read_stderr)
        if (exit_fd := process.exit_fd(identity)) is None:
            self._reap(None)
        else:
            self._loop.add_reader(exit_fd, self._reap, exit_fd)

    async def connect(self) -> None:
        await self._loop.create_unix_connection(lambda: self.pipe, sock=self._socket)

    def begin(self) -> None:
        with self._word, contextlib.suppress(OSError):  # it has been killed, as its pipe is about to tell
            self._word.send(b"\n")

    async def end(self, patience_s: float) -> None:
        """By the gentlest means that works."""
        self._word.close()
        self.pipe.notify("Browser.close")
        process.wake(self.id)
        if not await self.ended_within(patience_s):
            process.kill(self.id)
            await self.ended_within(patience_s)
        self.pipe.close()

    async def ended_within(self, timeout_s: float) -> bool:
        await asyncio.wait([self.exited], timeout=timeout_s)
        return self.exited.done()

    def explain(self, error: Exception) -> str:
        """Why it did not start: the cause and its cure if they are known, and otherwise its last words."""
        self._read_stderr()
        said = " ".join(self._stderr_tail.decode(errors="replace").split())
        return chromium.cure_for(said) or f"{error} It said: {printable(said[-_QUOTED_STDERR_BYTES:])}"

    def _read_stderr(self) -> None:
        if self._stderr < 0 or not sockets.is_ready(self._stderr, read=True):
            return
        if data := os.read(self._stderr, 65536):
            self._stderr_tail = (self._stderr_tail + data)[-_KEPT_STDERR_BYTES:]
        else:
            self._loop.remove_reader(self._stderr)
            os.close(self._stderr)
            self._stderr = -1

    def _reap(self, exit_fd: int | None) -> None:
        if exit_fd is not None:
            self._loop.remove_reader(exit_fd)
            os.close(exit_fd)
        self.exited.set_result(spawning.reap(self.id.pid))


async def network_service_died(running: BrowserProcess) -> bool:
    """Wait for the process that holds the cookies to end. False if the browser ends too, or it cannot be found.

    If it dies alone, the browser quietly starts another, which has only the cookies that had reached the disk. The
    account would carry on with an old login, and the jar would be overwritten with it.
    """
    with contextlib.suppress(CdpError):
        if not (pid := await _pid_of_network_service(running.pipe)):  # it may be starting still
            await running.pipe.call("Storage.getCookies")  # only the service can answer this
            pid = await _pid_of_network_service(running.pipe)
        # A sandboxed browser may report the pids of a namespace of its own.
        service = process.identify(pid) if pid and process.is_descendant(pid, running.id) else None
        if service:
            if (fd := process.exit_fd(service)) is not None:
                try:
                    await readable(fd)
                finally:
                    os.close(fd)
            await running.pipe.call("Browser.getVersion")  # one that is shutting down no longer answers
            return True
    return False


async def _pid_of_network_service(pipe: Pipe) -> int | None:
    processes = (await pipe.call("SystemInfo.getProcessInfo"))["processInfo"]
    return next((each["id"] for each in processes if each["type"] == NETWORK_SERVICE), None)


async def all_windows_closed(running: BrowserProcess) -> None:
    """Return when it has exited, or stays without a window. On macOS it does not quit with its last one."""
    empty_looks = 0
    while empty_looks < EMPTY_LOOKS and not await running.ended_within(LOOK_EVERY_S):
        with contextlib.suppress(CdpError):
            targets = (await running.pipe.call("Target.getTargets"))["targetInfos"]
            pages = {each["targetId"] for each in targets if each["type"] == "page"}
            empty_looks = 0 if pages.difference(running.scratch.targets) else empty_looks + 1


async def is_loading(running: BrowserProcess | None) -> bool:
    with contextlib.suppress(CdpError):
        return bool(running and await running.pages.any_loading())
    return False
