"""File systems: the kind that a path is on, its room, what is mounted below it, and exchanging two directories."""

import errno
import os
import re
import shutil
import sys
from pathlib import Path

# Another kernel may have these mounted too, and its locks need not show in ours.
_SHARED = re.compile(
    r"nfs\d?|cifs|smb\w*|9p|virtiofs|(mac|osx)?fuse(\..*)?|ceph|lustre|glusterfs|gfs2|ocfs2|gpfs|beegfs"
    r"|afs|afpfs|coda|orangefs|pvfs2|webdav|vboxsf|vmhgfs|prl_fs|drvfs|fakeowner|wekafs|panfs"
)
_LOCAL_FUSE = "fuse.fuse-overlayfs"  # the root of a rootless container

_AT_FDCWD = -100
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def is_shared(path: Path) -> bool:
    """Could a browser on another machine be using this path without our kernel knowing?"""
    kind = filesystem_type(path)
    return kind != _LOCAL_FUSE and _SHARED.fullmatch(kind) is not None


def filesystem_type(path: Path) -> str:
    real = Path(os.path.realpath(path))
    kind = ""
    for mount_point, mount_kind in _mounts():
        # Of the mounts above a path, the deepest serves it; of equals, the latest.
        if real.is_relative_to(mount_point):
            kind = mount_kind
    return kind


def mounts_inside(directory: Path) -> list[Path]:
    """Mount points strictly below `directory`, whose links must be resolved."""
    return [Path(point) for point, _ in _mounts() if directory in Path(point).parents]


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(path).free


def _mounts() -> list[tuple[str, str]]:
    if sys.platform == "darwin":  # untested
        import psutil

        mounts = [(disk.mountpoint, disk.fstype) for disk in psutil.disk_partitions(all=True)]
    else:
        rows = [line.split(b" ") for line in Path("/proc/self/mounts").read_bytes().splitlines()]
        mounts = [(_unescape(row[1]), _unescape(row[2])) for row in rows]
    return sorted(mounts, key=lambda mount: len(mount[0]))


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field))


def exchange(first: Path, second: Path) -> None:
    """In one step.

    `OSError` where the C library or the file system cannot do it. Nothing has changed then. macOS is untested."""
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    try:
        if sys.platform == "darwin":
            failed = libc.renamex_np(bytes(first), bytes(second), _EXCHANGE)
        else:
            failed = libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _EXCHANGE)
    except AttributeError:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS)) from None
    if failed:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
