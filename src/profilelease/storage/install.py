"""Make a finished draft the profile, so that a kill leaves the old state or the new.

The draft is built in `.profilelease/`. Where it can, it moves beside the profile and the two are exchanged
in one step. A mount point, or a directory whose parent is read-only, has to be changed in place: the draft's
name then records how far that got, browsers are barred meanwhile, and `finish_restore` finishes the job.
"""

import os
import shutil
from pathlib import Path

from profilelease.host.files import copy_owner, sync_dir
from profilelease.host.filesystems import exchange
from profilelease.protocol.errors import StoreUnavailable
from profilelease.storage.manifest import JAR, OURS

DRAFT = f"{OURS}/restore-draft"  # may be partial, and is thrown away
_CLEARING = f"{OURS}/restore-clearing"  # committed: the old files are being removed
_FILLING = f"{OURS}/restore-filling"  # the old files are gone: these are being moved in

_NATIVE_LOCK = "SingletonLock"
_BARRIER = "unfinished-profilelease-restore-1"  # Chromium refuses a directory locked by another "host-pid"
_FIREFOX_LOCK = ".parentlock"  # like our own lock, it works only while it stays the same file


def finish_restore(directory: Path) -> None:
    """Clear away or complete what a killed restore left. The caller holds the directory lock."""
    directory = Path(os.path.realpath(directory))
    try:
        _remove(_beside(directory))  # the draft before the exchange, the old state after it
        if os.path.lexists(directory / _CLEARING):
            _clear(directory)
        if os.path.lexists(directory / _FILLING):
            _fill(directory)
        _remove(directory / DRAFT)
        if os.path.islink(directory / _NATIVE_LOCK) and os.readlink(directory / _NATIVE_LOCK) == _BARRIER:
            os.unlink(directory / _NATIVE_LOCK)
    except OSError as error:
        raise StoreUnavailable(
            f"Cannot finish an interrupted restore of {directory}: {error}. Fix that, then try again."
        ) from error


def install(directory: Path) -> None:
    """The draft is whole and on disk. Whether this returns or raises, `finish_restore` comes next."""
    if _exchanged(directory):
        sync_dir(directory.parent)
        return
    _remove(directory / _NATIVE_LOCK)
    os.symlink(_BARRIER, directory / _NATIVE_LOCK)
    sync_dir(directory)
    _advance(directory, DRAFT, _CLEARING)


def _beside(directory: Path) -> Path:
    return directory.parent / f".{directory.name}.profilelease-restore"


def _exchanged(directory: Path) -> bool:
    beside = _beside(directory)
    try:
        os.rename(directory / DRAFT, beside)
    except OSError:
        return False
    try:
        _link_all(directory / OURS, beside / OURS, but=directory / JAR)
        if os.path.lexists(directory / _FIREFOX_LOCK):
            os.link(directory / _FIREFOX_LOCK, beside / _FIREFOX_LOCK, follow_symlinks=False)
        _copy_access(directory, beside)
        exchange(beside, directory)
    except OSError:  # this file system has no hard links, or no exchange
        os.rename(beside, directory / DRAFT)
        return False
    return True


def _link_all(source: Path, target: Path, but: Path) -> None:
    """Hard links keep each inode, and with it the directory lock."""
    target.mkdir(mode=0o700, exist_ok=True)
    for path in source.iterdir():
        if path.is_dir() and not path.is_symlink():
            _link_all(path, target / path.name, but)
        elif path != but:
            os.link(path, target / path.name, follow_symlinks=False)
    _copy_access(source, target)


def _copy_access(source: Path, target: Path) -> None:
    copy_owner(source.stat(), target)
    shutil.copystat(source, target)  # with its access lists
    sync_dir(target)


def _advance(directory: Path, before: str, after: str) -> None:
    os.rename(directory / before, directory / after)
    sync_dir(directory / OURS)


def _state(folder: Path) -> list[str]:
    """The paths that a restore replaces."""
    names = set(os.listdir(folder)) - {OURS, _NATIVE_LOCK, _FIREFOX_LOCK}
    return sorted(names) + ([JAR] if os.path.lexists(folder / JAR) else [])


def _clear(directory: Path) -> None:
    for path in _state(directory):
        _remove(directory / path)
    sync_dir(directory)
    _advance(directory, _CLEARING, _FILLING)


def _fill(directory: Path) -> None:
    for path in _state(directory / _FILLING):
        if os.path.lexists(directory / path):  # a program ignored the barrier; its files are in no snapshot
            os.rename(directory / path, directory / OURS / f"displaced-{os.urandom(4).hex()}")
        os.rename(directory / _FILLING / path, directory / path)
    sync_dir(directory)
    sync_dir(directory / OURS)
    _remove(directory / _FILLING)


def _remove(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if os.path.islink(path) or not os.path.isdir(path):
        os.unlink(path)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:  # a read-only folder
        for folder, _, _ in os.walk(path):
            os.chmod(folder, 0o700)
        shutil.rmtree(path)
