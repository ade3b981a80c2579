"""Locks that the kernel releases when their holder dies, and that other containers can see."""

import contextlib
import fcntl
import os
import struct
import sys
import threading
import time
from pathlib import Path
from typing import Self

from profilelease.host import machine
from profilelease.host.clock import uptime_s
from profilelease.host.files import sync

_FIRST_PAUSE_S = 0.0005
_LONGEST_PAUSE_S = 0.01
_PROBE_FLAGS = os.O_RDONLY | os.O_NONBLOCK  # a FIFO in the file's place must not hang us

_PID_BYTES = 8


class FileLock:
    """An exclusive `flock`. The file is never unlinked: a new one would be a second, free lock.

    The lock belongs to the open file, so a child that inherits `fd` holds it too.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(mode=0o700, exist_ok=True)
        self.fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)

    def try_acquire(self) -> bool:
        return _try_flock(self.fd, fcntl.LOCK_EX)

    def acquire(self, timeout_s: float) -> bool:
        deadline_s = uptime_s() + timeout_s
        pause_s = _FIRST_PAUSE_S
        while not self.try_acquire():
            left_s = deadline_s - uptime_s()
            if left_s <= 0:
                return False
            time.sleep(min(pause_s, left_s))
            pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
        return True

    def fill_if_empty(self, content: bytes) -> None:
        if os.fstat(self.fd).st_size == 0:
            os.pwrite(self.fd, content, 0)
            sync(self.fd)

    def release(self) -> None:
        """Unlock, for every process that shares `fd`."""
        fcntl.flock(self.fd, fcntl.LOCK_UN)

    def close(self) -> None:
        """Let go without unlocking: the lock lasts while a child still has `fd`."""
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def flock_is_held(path: Path) -> bool:
    """Probe a `FileLock` without creating it. For an instant, this makes `try_acquire` fail."""
    try:
        fd = os.open(path, _PROBE_FLAGS)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        return not _try_flock(fd, fcntl.LOCK_SH)
    finally:
        os.close(fd)


def posix_lock_holder(path: Path) -> int | None:
    """The pid that has a POSIX lock on the file; 0 if it has no pid here; None if there is no lock.

    Takes no lock. Raises OSError if the file cannot be probed. Never probe a file that this process
    has open in SQLite: closing any descriptor of a file drops the process's POSIX locks on it.
    """
    try:
        fd = os.open(path, _PROBE_FLAGS)
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        kind, pid = _conflicting_lock(fd)
    finally:
        os.close(fd)
    return None if kind == fcntl.F_UNLCK else max(pid, 0)


def _conflicting_lock(fd: int) -> tuple[int, int]:
    if sys.platform == "darwin":  # untested
        flock = struct.Struct("qqihh")
        query = flock.pack(0, 0, 0, fcntl.F_WRLCK, os.SEEK_SET)
        _, _, pid, kind, _ = flock.unpack(fcntl.fcntl(fd, fcntl.F_GETLK, query))
    else:
        flock = struct.Struct("hhqqi4x")
        query = flock.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
        kind, _, _, _, pid = flock.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, query))
    return kind, pid


def _try_flock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class FairLock:
    """Waiters get it in the kernel's order, with a bounded wait. One thread at a time may use an instance."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._state = threading.Condition()
        self._in_line = False  # a thread of ours is blocked in flock()
        self._wanted = False

    def acquire(self, timeout_s: float) -> bool:
        with self._state:
            if not self._in_line:
                if _try_flock(self._fd, fcntl.LOCK_EX):
                    _name_holder(self._fd, os.getpid())
                    return True
                # flock() has no timeout, and polling starves. So a thread stands in line for us.
                self._in_line = True
                threading.Thread(target=self._stand_in_line, args=[os.dup(self._fd)], daemon=True).start()
            self._wanted = True
            try:
                return self._state.wait_for(lambda: not self._in_line, timeout_s)
            finally:
                self._wanted = False

    def release(self) -> None:
        _name_holder(self._fd, 0)
        fcntl.flock(self._fd, fcntl.LOCK_UN)

    def close(self) -> None:
        os.close(self._fd)

    def _stand_in_line(self, fd: int) -> None:
        fcntl.flock(fd, fcntl.LOCK_EX)
        with self._state:
            if self._wanted:
                _name_holder(fd, os.getpid())
            else:
                fcntl.flock(fd, fcntl.LOCK_UN)
            os.close(fd)
            self._in_line = False
            self._state.notify()


def _name_holder(fd: int, pid: int) -> None:
    """macOS does not say who holds an `flock`, so the holder does."""
    if machine.is_macos():
        with contextlib.suppress(OSError):  # a full disk must not keep the lock from being released
            os.pwrite(fd, pid.to_bytes(_PID_BYTES), 0)


def is_holding(pid: int, path: Path) -> bool:
    """Does that process hold the file's `FairLock`? False wherever that cannot be told."""
    try:
        if machine.is_macos():
            return path.read_bytes() == pid.to_bytes(_PID_BYTES)
        wanted = path.stat()
        for fd in os.listdir(f"/proc/{pid}/fd"):
            same_file = os.path.samestat(os.stat(f"/proc/{pid}/fd/{fd}"), wanted)
            if same_file and "FLOCK" in Path(f"/proc/{pid}/fdinfo/{fd}").read_text():
                return True
    except OSError:
        pass
    return False
