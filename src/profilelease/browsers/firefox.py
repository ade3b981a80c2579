"""Keeping a Firefox that a worker launches behind the gate. It takes its proxy only from its preferences."""

import contextlib
import json
from pathlib import Path

from profilelease.browsers.layout import open_regular
from profilelease.host.files import write_atomically

_OURS = b" // profilelease"


def point_at_gate(directory: Path, port: int, *, pinned: bool) -> None:
    """With no pinned proxy, only the lines of an earlier lease are renewed. The user's own lines stay."""
    path, lines = directory / "user.js", []
    with contextlib.suppress(FileNotFoundError), open_regular(path) as file:
        lines = file.read().splitlines()
    theirs = [line for line in lines if not line.endswith(_OURS)]
    if not pinned and theirs == lines:
        return
    preferences = {
        "network.proxy.type": 1,
        "network.proxy.socks": "127.0.0.1",
        "network.proxy.socks_port": port,
        "network.proxy.socks_version": 5,
        # No way round the gate: not by another proxy, for DNS, loopback or WebRTC, nor once the gate has shut.
        "network.proxy.http": "",
        "network.proxy.ssl": "",
        "network.proxy.no_proxies_on": "",
        "network.proxy.socks5_remote_dns": True,
        "network.proxy.allow_hijacking_localhost": True,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "media.peerconnection.enabled": False,
    }
    ours = [
        f'user_pref("{name}", {json.dumps(value)});'.encode() + _OURS for name, value in preferences.items()
    ]
    write_atomically(path, b"\n".join([*theirs, *ours, b""]))  # the last line for a name counts
