"""The browsers' own locks: who really holds a directory, and what a dead browser left behind."""

import contextlib
import os
import re
import shutil
import stat
import time
from pathlib import Path

from profilelease.browsers.layout import OWN_FOLDER, profile_folders
from profilelease.host import machine, process, sockets
from profilelease.host.files import copy_owner, sync_dir
from profilelease.host.locks import posix_lock_holder

SINGLETONS = ("SingletonCookie", "SingletonSocket", "SingletonLock")
# Early in a start only one of these is locked.
_LOCKED_FILES = ("Local Storage/leveldb/LOCK", "Session Storage/LOCK", "History")
_WRITTEN_AT_START = ("Local Storage/leveldb/LOG", "Session Storage/LOG")
_BROWSER_NAME = re.compile("chrom|msedge|brave|vivaldi|opera", re.IGNORECASE)
_KEPT_SETS = 20


def holder(directory: Path) -> int | None:
    """The pid of a live browser on the directory. 0 if it cannot be named, or cannot be ruled out."""
    try:
        found = find_holder(directory)
    except OSError:
        return 0
    return found[0] if found else None


def find_holder(directory: Path) -> tuple[int, Path] | None:
    """The pid, and the file that shows it. Raises OSError where a lock cannot be probed."""
    if not directory.is_dir():
        return None
    locked = [folder / name for folder in profile_folders(directory) for name in _LOCKED_FILES]
    for path in (directory / ".parentlock", *locked):
        if (pid := posix_lock_holder(path)) is not None:
            return pid, path
    pid = _starting_browser(directory)
    return None if pid is None else (pid, directory / "SingletonLock")


def started_since(directory: Path, since_ns: int) -> bool:
    """Has a browser started on the directory since then? Each start writes one of these."""
    logs = [folder / name for folder in profile_folders(directory) for name in _WRITTEN_AT_START]
    for path in (directory / ".parentlock", directory / "Last Version", *logs):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime_ns > since_ns:
                return True
    return False


def links(directory: Path, names: tuple[str, ...] = SINGLETONS) -> dict[str, str]:
    """Name -> link target, which is empty where a copy has turned the link into a file."""
    return {name: _target(directory / name) for name in names if os.path.lexists(directory / name)}


def move_aside(directory: Path, names: tuple[str, ...] = SINGLETONS) -> dict[str, str]:
    """Keep a dead Chromium's links as evidence, out of its successor's way.

    The caller holds the directory lock, and has proof that the browser is gone.
    """
    found = links(directory, names)
    if not found:
        return {}
    history = directory / OWN_FOLDER / "old-locks"
    kept = history / str(time.time_ns())
    for folder in (history.parent, history, kept):
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.is_symlink():
            raise NotADirectoryError(0, "A link stands in place of this folder", str(folder))
        copy_owner(directory.stat(), folder)
    _clear_socket_folder(found)
    for name in found:
        (directory / name).rename(kept / name)
    sync_dir(directory)
    for old in sorted(set(history.iterdir()) - {kept}, reverse=True)[_KEPT_SETS - 1 :]:
        shutil.rmtree(old, ignore_errors=True)
    return found


def _starting_browser(directory: Path) -> int | None:
    """Chromium makes SingletonLock a moment before it takes any kernel lock."""
    match = re.fullmatch(r"(.*)-([0-9]{1,9})", _target(directory / "SingletonLock"))
    if match is None or match[1] != machine.node_name():
        return None
    pid = int(match[2])
    command = process.command_line(pid)
    if not command or "--type=" in command or not _BROWSER_NAME.search(process.describe(pid)):
        return None
    named = re.search(r"--user-data-dir=(/.*)", command)
    if named is None:
        return pid  # its default directory, or a relative path: it may be this one
    words = named[1].split(" ")  # the path may have spaces, and other arguments follow it
    paths = {os.path.realpath(" ".join(words[:count])) for count in range(1, min(len(words), 16) + 1)}
    return pid if os.path.realpath(directory) in paths else None


def _clear_socket_folder(found: dict[str, str]) -> None:
    """The folder is that browser's if it has the same random cookie, and nothing listens in it."""
    path, cookie = Path(found.get("SingletonSocket", "")), found.get("SingletonCookie")
    if not (cookie and path.is_absolute() and _target(path.with_name("SingletonCookie")) == cookie):
        return
    with contextlib.suppress(OSError):
        is_socket = path.name == "SingletonSocket" and stat.S_ISSOCK(path.lstat().st_mode)
        # A copied profile has the links of an original that may be running.
        if is_socket and sockets.is_abandoned(path):
            path.unlink()
            path.with_name("SingletonCookie").unlink()
            path.parent.rmdir()


def _target(path: Path) -> str:
    try:
        return os.fsencode(os.readlink(path)).decode(errors="replace")
    except OSError:
        return ""
