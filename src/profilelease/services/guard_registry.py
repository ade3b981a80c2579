"""The guards of this host, each with a folder under `run/`. They can be found without the store."""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from profilelease.core.processes import Liveness, ProcessId
from profilelease.host import process, sockets
from profilelease.host.clock import uptime_s
from profilelease.host.files import make_private_dir, write_atomically
from profilelease.host.locks import is_holding

_ENTRY = "card"  # guards of other versions look for this name
_WITHOUT_ENTRY_S = 60.0


class Entry(msgspec.Struct, frozen=True):
    process: ProcessId
    deadline_s: float  # of its lease, in uptime; 0 while it has none


def folder(home: Path, lease_id: str) -> Path:
    return home / "run" / lease_id


def announce(home: Path, lease_id: str, deadline_s: float = 0.0) -> None:
    make_private_dir(folder(home, lease_id))
    entry = msgspec.json.encode(Entry(process.own_id(), deadline_s))
    write_atomically(folder(home, lease_id) / _ENTRY, entry, durable=False)


def forget(home: Path, lease_id: str) -> None:
    sockets.remove_socket_file(folder(home, lease_id))
    shutil.rmtree(folder(home, lease_id), ignore_errors=True)


def forget_the_dead(home: Path) -> None:
    for lease_id, entry in _entries(home):
        if entry.process.boot_id != process.boot_id() or process.liveness(entry.process) is Liveness.DEAD:
            forget(home, lease_id)
    for path in home.glob("run/*"):  # killed before its entry was written, or while removing its folder
        with contextlib.suppress(OSError):
            if not (path / _ENTRY).exists() and time.time() - path.stat().st_mtime > _WITHOUT_ENTRY_S:
                forget(home, path.name)


def end_frozen_writer(home: Path, lock_file: Path) -> bool:
    """Kill a guard that is frozen inside a SQLite commit, once its lease is past its deadline."""
    return any(
        process.liveness(entry.process) is Liveness.STOPPED
        and uptime_s() > entry.deadline_s
        and is_holding(entry.process.pid, lock_file)
        and process.kill(entry.process)
        for _, entry in _entries(home)
    )


def _entries(home: Path) -> Iterator[tuple[str, Entry]]:
    for path in home.glob(f"run/*/{_ENTRY}"):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            yield path.parent.name, msgspec.json.decode(path.read_bytes(), type=Entry)
