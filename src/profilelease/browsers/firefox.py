"""Keeping a Firefox that a worker launches behind the gate. It takes its proxy only from its preferences.

It reads prefs.js and then user.js, where the last line for a name counts, and saves all of them in prefs.js.
"""

import contextlib
import json
import re
from pathlib import Path

from profilelease.browsers.layout import open_regular
from profilelease.host.files import write_atomically
from profilelease.protocol.errors import BrowserUnavailable

_OURS = b" // profilelease"
_BEFORE = b"// before: "  # then a line that prefs.js had
_SETTING = re.compile(rb'\s*user_pref\("([^"]+)", *(.*?)\);')
_PREFERENCES = {
    "network.proxy.type": 1,
    "network.proxy.socks": "127.0.0.1",
    "network.proxy.socks_port": None,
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


def point_at_gate(directory: Path, port: int, *, pinned: bool) -> None:
    """The user's own lines stay."""
    saved, lines = _lines(directory / "prefs.js"), _lines(directory / "user.js")
    theirs = [line for line in lines if not line.endswith(_OURS)]
    if theirs != lines:  # prefs.js has an earlier lease's by now
        before = [line for line in lines if line.startswith(_BEFORE) and line.endswith(_OURS)]
    elif pinned or not _has_own_proxy([*saved, *theirs]):
        before = [_BEFORE + line + _OURS for line in saved if _is_for_the_gate(line)]
    else:
        raise BrowserUnavailable(
            "This Firefox profile has a proxy of its own, so its traffic would avoid the gate. Pin that proxy with "
            "`profilelease set NAME --proxy URL`, or remove it in Firefox's network settings."
        )
    preferences = (_PREFERENCES | {"network.proxy.socks_port": port}).items()
    ours = [f'user_pref("{name}", {json.dumps(value)});'.encode() + _OURS for name, value in preferences]
    _write(directory / "user.js", [*theirs, *before, *ours])


def point_back(directory: Path) -> None:
    """Once the browser has gone, so that it works by hand again."""
    lines = _lines(directory / "user.js")
    if ours := [line.removesuffix(_OURS) for line in lines if line.endswith(_OURS)]:
        if saved := _lines(directory / "prefs.js"):
            before = [line.removeprefix(_BEFORE) for line in ours if line.startswith(_BEFORE)]
            _write(directory / "prefs.js", [line for line in saved if not _is_for_the_gate(line)] + before)
        _write(directory / "user.js", [line for line in lines if not line.endswith(_OURS)])


def _has_own_proxy(lines: list[bytes]) -> bool:
    """A worker may have pointed it at an earlier lease's gate."""
    values = {found[1].decode(errors="replace"): found[2] for found in map(_SETTING.match, lines) if found}
    kind, socks, http, ssl, on_loopback = (
        values.get(f"network.proxy.{name}", b"").strip(b'"')
        for name in ("type", "socks", "http", "ssl", "allow_hijacking_localhost")
    )
    is_a_gate = (socks, on_loopback) == (b"127.0.0.1", b"true")
    return kind in (b"2", b"4") or (kind == b"1" and bool(http or ssl or (socks and not is_a_gate)))


def _is_for_the_gate(line: bytes) -> bool:
    return bool((found := _SETTING.match(line)) and found[1].decode(errors="replace") in _PREFERENCES)


def _lines(path: Path) -> list[bytes]:
    with contextlib.suppress(FileNotFoundError), open_regular(path) as file:
        return file.read().splitlines()
    return []


def _write(path: Path, lines: list[bytes]) -> None:
    write_atomically(path, b"\n".join([*lines, b""]))
