"""Running a command as it would run on another kind of machine. All changes end with the command's namespaces."""

import ctypes
import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

CLONE_NEWUSER = 0x1000_0000
MS_NOEXEC, MS_REMOUNT, MS_BIND, MS_REC = 8, 32, 4096, 16384
NOBODY = 65534


@dataclass(frozen=True)
class Machine:
    root: bool = True  # or else a user who has no home
    user_namespaces: bool = True
    first_process: bool = False
    noexec: tuple[str, ...] = ()  # folders
    reachable: tuple[str, ...] = ()  # folders that the user needs, though they may lie in one of root's own

    @property
    def is_this_one(self):
        return self.root and not (self.first_process or self.noexec)

    def command(self, *words):
        """The process that it starts becomes the command, or with `first_process` its parent."""
        words = list(map(str, words))
        if self.is_this_one:
            return words
        container = ["--pid", "--mount-proc", "--kill-child"] if self.first_process else []
        return [
            "unshare",
            "--mount",
            *container,
            sys.executable,
            "-I",
            __file__,
            json.dumps(asdict(self)),
            *words,
        ]

    def enter(self):
        for folder in self.noexec:
            _mount(folder, folder, None, MS_BIND)
            _mount(folder, folder, None, MS_BIND | MS_REMOUNT | MS_NOEXEC)
        if not self.root:
            _make_reachable([Path(folder).resolve() for folder in self.reachable])
            if not self.user_namespaces:
                _forbid_user_namespaces()
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
            os.environ["HOME"] = "/nonexistent"


def _make_reachable(folders):
    """Cover each private folder above them with an empty one, and put only them back."""
    opened = {folder: os.open(folder, os.O_PATH) for folder in sorted(folders)}
    for folder, fd in opened.items():
        if private := [above for above in folder.parents if above.exists() and not above.stat().st_mode & 1]:
            _mount("none", private[-1], "tmpfs", 0)
        if not folder.exists():
            folder.mkdir(parents=True)
            _mount(f"/proc/self/fd/{fd}", folder, None, MS_BIND | MS_REC)


def _forbid_user_namespaces():
    """The limit belongs to a user namespace, so it is set in a new one, where every id is the same as outside."""
    script = f"read _; for map in uid_map gid_map; do echo 0 0 65536 > /proc/{os.getpid()}/$map || exit; done"
    outside = subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE)
    _call("unshare", CLONE_NEWUSER)
    outside.communicate(b"\n")
    if outside.returncode or Path("/proc/self/uid_map").read_text().split() != ["0", "0", "65536"]:
        sys.exit("no user namespace was made, so the limit is left alone")
    Path("/proc/sys/user/max_user_namespaces").write_text("0")


def _mount(source, target, kind, flags):
    _call(
        "mount", os.fsencode(source), os.fsencode(target), kind and kind.encode(), ctypes.c_ulong(flags), None
    )


def _call(function, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    program = sys.argv[2:]
    Machine(**json.loads(sys.argv[1])).enter()
    os.execv(program[0], program)
