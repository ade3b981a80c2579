"""Full disks and mount points, which need a process with the right to mount. Usage: SCENARIO FOLDER."""

import shutil
import sys
from pathlib import Path

import pytest

from profilelease.guard.confinement import Transfers
from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.settings import Settings
from profilelease.storage.blobs import DiskBlobs
from profilelease.storage.crypto import Key
from profilelease.storage.snapshots import Snapshots
from tests.support.files.small_profiles import noise, read, state, write
from tests.support.product.transfers import client_of
from tests.support.systems.isolation import mount_tmpfs

OLD = state(1)


def a_full_disk_under_the_profile():
    mount_tmpfs(profile.parent)
    large = snapshots.take(write(root / "large", {"a": noise(5 << 20)}), parent=None).id
    write(profile, OLD)

    def fill(*_):
        if not (profile.parent / "filler").exists():
            write(profile.parent, {"filler": bytes(6 << 20)})

    for _ in ("fills up half-way", "is too full to start"):
        with pytest.raises(StoreUnavailable, match="No space left"):
            snapshots.restore(large, profile, fill)
        assert read(profile) == OLD
        assert not list(profile.parent.rglob("*restore*"))
    write(profile.parent, {"rest": bytes(shutil.disk_usage(profile).free)})
    snapshots.verify(snapshots.take(profile, parent=None).id)


def a_full_disk_under_the_storage():
    mount_tmpfs(root / "storage", "5m")
    first = snapshots.take(write(profile, OLD), parent=None).id
    stored = read(root / "storage")
    with pytest.raises(StoreUnavailable, match="No space left"):
        snapshots.take(write(profile, {"a": noise(12 << 20)}), parent=first)
    assert read(root / "storage") == stored


def an_upload_that_does_not_fit():
    mount_tmpfs(root / "server", "20m")
    told = []
    files = Transfers(root / "server", told.append)
    client = client_of(files)
    write(root, {"large": bytes(18 << 20), "small": bytes(4 << 20)})
    with pytest.raises(StoreUnavailable) as refusal:
        client.upload([str(root / "small"), str(root / "large")])
    assert "its disk is too full" in refusal.value.for_token
    assert shutil.disk_usage(root / "server").used == 0
    assert client.upload([str(root / "small")])
    write(root / "server", {"a download": bytes(13 << 20)})
    assert not files.admits_download("guid", 13 << 20, complete=False)
    assert "disk is too full" in told[0]


def a_mount_inside_the_profile():
    first = snapshots.take(write(profile, OLD), parent=None).id
    mount_tmpfs(profile / "My downloads")
    before = read(write(profile, {"My downloads/invoice": b"keep"}))
    with pytest.raises(InvalidInput, match="My downloads is mounted"):
        snapshots.restore(first, profile)
    assert read(profile) == before


if __name__ == "__main__":
    root = Path(sys.argv[2])
    profile = root / "profiles/shop"
    snapshots = Snapshots(DiskBlobs(root / "storage"), Key.load(Settings(root)), "space")
    globals()[sys.argv[1]]()
