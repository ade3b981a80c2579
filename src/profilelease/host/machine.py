"""Facts about this machine, and about the user that we run as."""

import os
import sys

from profilelease.protocol.errors import ProfileLeaseError


def check_supported() -> None:
    if is_windows():
        raise ProfileLeaseError(
            "On Windows, profilelease can only lease from a server. Set PROFILELEASE_SERVER and use `run` or "
            "acquire(), or use it inside WSL."
        )


def is_windows() -> bool:
    return sys.platform == "win32"


def is_macos() -> bool:
    return sys.platform == "darwin"


def system() -> str:
    return sys.platform


def is_arm() -> bool:
    return os.uname().machine in ("aarch64", "arm64")


def is_root() -> bool:
    return os.geteuid() == 0


def node_name() -> str:
    return os.uname().nodename


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def allow_open_files(wanted: int) -> int:
    """Raise this process's limit that far, if it may. Returns how many of them it can have."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return allowed


def cache_folder() -> str:
    return os.environ.get("XDG_CACHE_HOME") or ("~/Library/Caches" if is_macos() else "~/.cache")


def user_name() -> str:
    """Who is at the terminal."""
    import pwd

    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # containers run under ids with no name
        return f"uid {os.geteuid()}"


def install_command(extra: str) -> str:
    """The command that adds one of our extras to this very Python.

    It names the extra's own packages. We are on no package index, where our name could be a stranger's.
    """
    import shlex
    from importlib import metadata, util

    ours = metadata.distribution("profilelease")
    requirements = [each.partition(";") for each in ours.requires or ()]
    packages = [package for package, _, marker in requirements if f"extra == '{extra}'" in marker]
    if (ours.read_text("INSTALLER") or "").strip() == "uv":
        installer = ["uv", "pip", "install", "--python", sys.executable]
    elif util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        installer = ["pip", "--python", sys.executable, "install"]
    return shlex.join([*installer, *packages])
