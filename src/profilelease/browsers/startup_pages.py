"""Stopping a launch from reopening pages, which could act before any worker asks.

The user's settings are set aside under keys of our own in the same file, which Chromium keeps. So no kill can
lose them, and snapshots carry them. The caller holds the directory's lock, and no browser runs.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from profilelease.browsers.layout import MAX_JSON_BYTES, lookup, profile_folders, read_settings, read_start
from profilelease.host.files import write_atomically

_RESTORE, _PINNED = "restore_on_startup", "pinned_tabs"
_USERS_RESTORE, _USERS_PINNED = f"profilelease_{_RESTORE}", f"profilelease_{_PINNED}"
_RESTORE_LAST, _RESTORE_NOTHING = 1, 5  # 4 opens a list of URLs


def set_aside(directory: Path) -> None:
    for path in _files(directory):
        if not _edit(path, _set_aside):
            _set_aside_in_text(path)
    _edit(directory / "Local State", _forget_restart)


def put_back(directory: Path) -> None:
    for path in _files(directory):
        _edit(path, _put_back)


def restores_its_session(folder: Path) -> bool:
    """Is the user's setting, which has been set aside, the one under which session cookies outlast the browser?"""
    return bool(lookup(read_settings(folder / "Preferences"), "session", _USERS_RESTORE) == _RESTORE_LAST)


def _files(directory: Path) -> list[Path]:
    names = ("Preferences", "Secure Preferences")
    return [folder / name for folder in profile_folders(directory) for name in names]


def _edit(path: Path, change: Callable[[dict[str, Any]], bool]) -> bool:
    """Returns whether the file is JSON. `change` returns whether it changed anything."""
    settings = read_settings(path)
    if settings is not None and change(settings):
        write_atomically(path, msgspec.json.encode(settings))
    return settings is not None


def _set_aside(settings: dict[str, Any]) -> bool:
    if restores := lookup(settings, "session", _RESTORE) not in (None, _RESTORE_NOTHING):
        session = settings["session"]
        session[_USERS_RESTORE], session[_RESTORE] = session[_RESTORE], _RESTORE_NOTHING
    if pins := bool(settings.get(_PINNED)):
        settings[_USERS_PINNED] = _all_pinned(settings)
        del settings[_PINNED]
    return restores or pins


def _put_back(settings: dict[str, Any]) -> bool:
    if restored := lookup(settings, "session", _USERS_RESTORE) is not None:
        session = settings["session"]
        users = session.pop(_USERS_RESTORE)
        if session.get(_RESTORE) in (None, _RESTORE_NOTHING):  # else a person has chosen anew
            session[_RESTORE] = users
    if pinned := _USERS_PINNED in settings:
        settings[_PINNED] = _all_pinned(settings)
        del settings[_USERS_PINNED]
    return restored or pinned


def _all_pinned(settings: dict[str, Any]) -> list[Any]:
    earlier, since = (
        tabs if isinstance(tabs, list) else [] for tabs in map(settings.get, (_USERS_PINNED, _PINNED))
    )
    return [*earlier, *(tab for tab in since if tab not in earlier)]


def _forget_restart(state: dict[str, Any]) -> bool:
    """After "relaunch to update", Chromium restores its tabs whatever the setting says."""
    if restarted := bool(lookup(state, "was", "restarted")):
        state["was"]["restarted"] = False
    return restarted


def _set_aside_in_text(path: Path) -> None:
    """A file edited by hand, with a comment say, is not JSON to us but may be to Chromium."""
    text = read_start(path, MAX_JSON_BYTES)
    edited = re.sub(
        rf'"{_RESTORE}"\s*:\s*(?!{_RESTORE_NOTHING}\b)(\d+)'.encode(),
        rf'"{_RESTORE}": {_RESTORE_NOTHING}, "{_USERS_RESTORE}": \1'.encode(),
        text,
    )
    if edited != text and len(text) < MAX_JSON_BYTES:
        write_atomically(path, edited)
