"""The browser's process, with its CDP pipe on descriptors 3 and 4 and the directory's lock on 5."""

import asyncio
import os
import socket
from collections.abc import Mapping
from pathlib import Path

from profilelease.browsers import chromium
from profilelease.core.errors import BrowserUnavailable
from profilelease.core.names import printable
from profilelease.guard.browser.confinement import Confinement
from profilelease.guard.browser.pages import Pages
from profilelease.guard.browser.scratch_page import ScratchPage
from profilelease.guard.browser.transfers import Transfers
from profilelease.guard.cdp_pipe import Pipe
from profilelease.host import process, sockets, spawning
from profilelease.settings import PREFIX

_KEPT_STDERR_BYTES = 16 << 10  # the cause may be followed by a stack trace
_QUOTED_STDERR_BYTES = 600
_SECRET_PREFIXES = (PREFIX, "AWS_", "PGPASS")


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
        """`confine_to` has the files of an outsider's lease."""
        self.pipe = pipe
        self.confinement = Confinement(self.pipe, confine_to) if confine_to else None
        self.scratch, self.pages = ScratchPage(self.pipe), Pages(self.pipe)
        self.cut_off = asyncio.Event()  # it is closing: no request can leave, and its cookies are saved
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = self._loop.create_future()  # negative: the signal that killed it
        self._stderr_tail = b""
        self._socket, theirs = socket.socketpair()
        self._stderr, their_stderr = os.pipe()
        given = {2: their_stderr, 3: theirs.fileno(), 4: theirs.fileno(), 5: lock_fd}
        public = {name: value for name, value in environment.items() if not name.startswith(_SECRET_PREFIXES)}
        try:
            pid = spawning.start_with_fds(
                command, chromium.workable_environment(public, home / "cache"), given
            )
        except OSError as error:
            self._socket.close()
            os.close(self._stderr)
            raise BrowserUnavailable(
                f"Cannot start {command[0]}: {error.strerror}. Check the browser."
            ) from error
        finally:
            theirs.close()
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
