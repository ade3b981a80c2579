"""Asking the trail whether it remembers a grant."""

import msgspec

from profilelease.core.records import Event
from profilelease.store.store import Store

_SAME_MOMENT_S = 1e-5  # a receipt rounds it


def could_have_made(store: Store, name: str, version: int, at: float) -> bool:
    """Is that commit in the trail, or from before the trail's old end was cut off?"""
    sql = "SELECT version, at FROM events WHERE profile = ? AND version <= ? ORDER BY version DESC LIMIT 1"
    found = store.database.query(sql, (name, version))
    return not found or (found[0][0] == version and abs(found[0][1] - at) < _SAME_MOMENT_S)


def written_off(store: Store, name: str) -> int:
    """The token up to which a person has accepted that leases are forgotten."""
    sql = "SELECT body FROM events WHERE profile = ? AND kind = 'caught_up' ORDER BY version DESC LIMIT 1"
    found = store.database.query(sql, (name,))
    return msgspec.json.decode(found[0][0], type=Event).token if found else 0
