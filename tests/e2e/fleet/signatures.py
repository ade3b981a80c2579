"""Leases without a browser. Each signs a guest book in the profile, which shows whose files it was given."""

from pathlib import Path

import profilelease
from profilelease.services.context import Fleet
from profilelease.store import queries


def sign(lease, signature):
    """Returns the signatures that were there."""
    book = Path(lease.user_data_dir, "guests")
    before = book.read_text() if book.exists() else ""
    book.write_text(before + signature)
    return before


def visit(signature, name="p", **options):
    with profilelease.acquire(name, **options) as lease:
        return sign(lease, signature)


def snapshots(name="p"):
    """Newest first."""
    with Fleet() as fleet:
        return list(queries.snapshots(fleet.store, name).values())


def signatures_in(snapshot, folder, name="p"):
    with Fleet() as fleet:
        fleet.snapshots(name).restore(snapshot.id, folder)
    return (folder / "guests").read_text()
