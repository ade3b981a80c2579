"""Namespaces that keep a test away from the machine's network and mounts."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x2_0000, 0x1000_0000, 0x4000_0000
CAPABILITY_VERSION_3 = 0x2008_0522
SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8913, 0x8914, 1
IFREQ = struct.Struct("16sH22x")  # an interface's name and flags


def keep_to_loopback():
    """Move this process, and so all that it starts, into a network namespace with only loopback.

    Whatever its flags, a browser calls its vendor when it starts.
    Call it before any thread starts: a namespace belongs to a thread. Raises OSError where it cannot be done.
    """
    if sys.platform != "linux":
        raise OSError("network namespaces need Linux")
    if interfaces_up() == {"lo"}:  # an xdist worker, or a run under scripts/offline
        return
    enter_new_network()


def enter_new_network():
    try:
        _unshare(CLONE_NEWNET)
    except PermissionError:
        _enter_user_namespace()
        _unshare(CLONE_NEWNET)
    _ioctl(SIOCSIFFLAGS, "lo", _ioctl(SIOCGIFFLAGS, "lo") | IFF_UP)


def interfaces_up():
    return {name for _, name in socket.if_nameindex() if _ioctl(SIOCGIFFLAGS, name) & IFF_UP}


def mount_tmpfs(path, size="8m"):
    """Only this process and its later children see it, and it goes with them. For a child of `unshare --mount`."""
    _unshare(CLONE_NEWNS)
    path.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", path], check=True)


def drop_capabilities():
    """From now on, file permissions bind this process even if it is root."""
    header, no_capabilities = struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24)
    if ctypes.CDLL(None, use_errno=True).capset(header, no_capabilities):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _enter_user_namespace():
    """Gain the right to make namespaces, and stay the same user."""
    uid, gid = os.geteuid(), os.getegid()
    _unshare(CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


def _unshare(flags):
    if ctypes.CDLL(None, use_errno=True).unshare(flags):  # os.unshare came with Python 3.12
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _ioctl(request, interface, flags=0):
    with socket.socket(type=socket.SOCK_DGRAM) as handle:
        return IFREQ.unpack(fcntl.ioctl(handle, request, IFREQ.pack(interface.encode(), flags)))[1]
