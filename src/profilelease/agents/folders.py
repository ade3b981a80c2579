"""A chat's folder. Its browser tools save the account's pages there, so that of a killed chat must go too."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from profilelease.host import machine
from profilelease.protocol.errors import ProfileLeaseError

TURN_S = 30.0  # for other chats to finish their start


@contextlib.contextmanager
def for_chat() -> Iterator[Path]:
    # Not in the shared temporary folder: npx would run a package that anyone has put above its working folder.
    chats = platformdirs.user_cache_path("profilelease") / "chats"
    with contextlib.ExitStack() as stack:
        try:
            chats.mkdir(0o700, parents=True, exist_ok=True)
            (folder := _begin(chats, stack) / "files").mkdir()
        except OSError as error:
            raise ProfileLeaseError(
                f"No folder for the browser tools can be made in {chats}: {error.strerror}. Make that possible, "
                "or set XDG_CACHE_HOME."
            ) from None
        yield folder


def _begin(chats: Path, stack: contextlib.ExitStack) -> Path:
    def new() -> Path:
        made = tempfile.TemporaryDirectory(dir=chats, prefix="", ignore_cleanup_errors=True)
        return Path(stack.enter_context(made))

    if machine.is_windows():  # it has no such locks
        return new()
    from profilelease.host.locks import FileLock, flock_is_held

    with FileLock(chats / "lock") as turn:  # so that no folder is seen before it is locked
        if not turn.acquire(TURN_S):
            raise ProfileLeaseError(
                f"Another `profilelease mcp` is stuck in its start, and locks {chats}. End it."
            )
        for other in chats.iterdir():
            if other.is_dir() and not flock_is_held(other / "lock"):
                shutil.rmtree(other, ignore_errors=True)
        folder = new()
        stack.enter_context(FileLock(folder / "lock")).try_acquire()
        return folder
