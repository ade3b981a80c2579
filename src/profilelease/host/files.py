"""Private directories, writes that survive a crash, and scripts that others can run."""

import contextlib
import os
from pathlib import Path

from profilelease.host import machine

_F_FULLFSYNC = 51
_RUNNER = Path(__file__).with_name("run_script.sh")


def make_private_dir(path: Path) -> None:
    """Create `path` and any missing parents, each open to this user alone."""
    if not path.parent.exists():
        make_private_dir(path.parent)
    path.mkdir(mode=0o700, exist_ok=True)


def sync(fd: int) -> None:
    """Make a file durable. On macOS, `fsync` alone leaves it in the drive's cache."""
    if machine.is_macos():
        import fcntl

        # Not every file system has it, and `fsync` reports a real failure too.
        with contextlib.suppress(OSError):
            fcntl.fcntl(fd, _F_FULLFSYNC)
            return
    os.fsync(fd)


def open_dir(path: Path | str) -> int:
    return os.open(path, os.O_RDONLY | os.O_DIRECTORY)


def sync_dir(path: Path) -> None:
    fd = open_dir(path)
    try:
        sync(fd)
    finally:
        os.close(fd)


def write_atomically(path: Path, data: bytes, *, durable: bool = True, mode: int = 0o600) -> None:
    """Replace `path` whole. For one writer at a time: the next write reuses a killed one's draft."""
    draft = path.with_name(path.name + ".new")
    try:
        _write(draft, data, durable, mode)
        draft.replace(path)
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync_dir(path.parent)


def create_once(path: Path, data: bytes) -> bytes:
    """Give `path` this content unless it exists, and return what it holds. Racers all get the same."""
    if not path.exists():
        draft = path.with_name(f"{path.name}.{os.urandom(6).hex()}.new")
        try:
            _write(draft, data, True, 0o600)
            with contextlib.suppress(FileExistsError):
                os.link(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        sync_dir(path.parent)
    return path.read_bytes()


def _write(path: Path, data: bytes, durable: bool, mode: int) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, mode), "wb") as file:
        file.write(data)
        file.flush()
        if durable:
            sync(file.fileno())


def copy_owner(model: os.stat_result, path: Path | str) -> None:
    """What root makes in a profile must stay usable by its owner."""
    if os.geteuid() == 0 and model.st_uid != 0:
        os.chown(path, model.st_uid, model.st_gid, follow_symlinks=False)


def open_without_waiting(path: Path | str, *, follow_links: bool) -> int:
    """A descriptor for reading. A FIFO in the file's place does not hang us."""
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follow_links else os.O_NOFOLLOW))


def sync_with_mode(path: Path | str, mode: int) -> None:
    """Give a file or a folder that mode, and make it durable as of the next `sync_dir`. A link is refused."""
    fd = open_without_waiting(path, follow_links=False)
    try:
        if os.fstat(fd).st_mode & 0o777 != mode:
            os.fchmod(fd, mode)
        os.fsync(fd)
    finally:
        os.close(fd)


def write_script(path: Path, script: str) -> None:
    """Others can run it, even from a file system that is mounted `noexec`."""
    write_atomically(path, os.fsencode(script), durable=False, mode=0o700)
    if not os.access(path, os.X_OK):
        # The kernel judges a link by its target, and this package is where programs may run.
        path.rename(f"{path}.sh")
        path.symlink_to(_RUNNER)
