"""Exchange two directories in one step, and find what is mounted inside one. macOS is untested."""

import errno
import os
import re
import sys
from pathlib import Path

_AT_FDCWD = -100
_EXCHANGE = 2  # RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS


def exchange(first: Path, second: Path) -> None:
    """`OSError` where the C library or the file system cannot do it. Nothing has changed then."""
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


def mounts_inside(directory: Path) -> list[Path]:
    """Mount points strictly below `directory`, whose links must be resolved."""
    if sys.platform == "darwin":
        import psutil

        points = [Path(partition.mountpoint) for partition in psutil.disk_partitions(all=True)]
    else:
        fields = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
        plain = (re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field) for field in fields)
        points = [Path(os.fsdecode(field)) for field in plain]
    return [point for point in points if directory in point.parents]
