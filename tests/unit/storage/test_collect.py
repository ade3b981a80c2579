"""Collection, above all by and beside an owner that was fenced and does not know it."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from profilelease.protocol.errors import LeaseLost
from profilelease.storage import new_snapshot
from profilelease.storage.blobs import DiskBlobs
from profilelease.storage.snapshots import Snapshots
from tests.support.files.small_profiles import noise, read, state, write


def stored_bytes(storage):
    return sum(path.stat().st_size for path in storage.iterdir())


def test_only_old_unreachable_objects_go(snapshots, profile, storage):
    first = snapshots.take(write(profile, {"big": noise(100_000)}), parent=None)
    write(storage, {"notes.txt": b"not ours", "00000001-0123456789abcdef.pack.age.new": b"a killed write"})
    second = snapshots.take(write(profile, {"big": b""}), parent=first.id)
    assert snapshots.collect({second.id}, older_than_s=3600) == 0
    assert snapshots.collect(set(), older_than_s=0) == 0
    before = stored_bytes(storage)
    assert snapshots.collect({second.id}, older_than_s=0) == before - stored_bytes(storage) > 100_000
    assert sorted(path.name.split(".")[-2] for path in storage.iterdir()) == ["manifest", "notes", "pack"]
    snapshots.verify(second.id)


def test_small_lasting_files_do_not_pin_dead_data(snapshots, profile, storage):
    head = None
    for lease in range(20):
        write(profile, {"hot": noise(100_000, lease), f"lasting-{lease}": b"%d" % lease})
        head = snapshots.take(profile, parent=head).id
        snapshots.collect({head}, older_than_s=0)
    assert stored_bytes(storage) < 120_000
    snapshots.verify(head)


def test_a_collection_in_the_middle_of_an_upload_spares_it(snapshots, profile):
    head = snapshots.take(profile, parent=None).id
    write(profile, {"large": noise(12 << 20)})
    taken = snapshots.take(
        profile, parent=head, progress=lambda *_: snapshots.collect({head}, older_than_s=0)
    )
    snapshots.verify(taken.id)


def test_an_outdated_list_spares_all_that_came_after_it(snapshots, profile):
    published = [None]
    for version in range(4):
        published.append(snapshots.take(write(profile, state(version)), parent=published[-1]).id)
    assert snapshots.collect({published[2]}, older_than_s=0) > 0
    for snapshot in published[2:]:
        snapshots.verify(snapshot)


class SlowDeletes(DiskBlobs):
    """The disk as a frozen collector meets it: a delete lands long after it was decided."""

    def delete(self, paths):
        self.pending += paths

    def land(self):
        super().delete(self.pending)


def fenced():
    raise LeaseLost("fenced")


MOVES = ["publish", "publish", "prune", "freeze", "late upload", "late collect", "late deletes land"]


@pytest.mark.parametrize("whole_bytes", [new_snapshot.MAX_WHOLE_BYTES, 0], ids=["whole", "in parts"])
@settings(max_examples=25, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 3)), max_size=14))
@example([("publish", 1), ("prune", 0), ("late upload", 0), ("late collect", 0)])
@example([("publish", 1), ("prune", 0), ("late upload", 1), ("publish", 2), ("prune", 0)])
@example([("publish", 1), ("freeze", 0), ("publish", 0), ("publish", 2)])
def test_a_late_owner_never_breaks_a_published_snapshot(key, monkeypatch, whole_bytes, moves):
    monkeypatch.setattr(new_snapshot, "MAX_WHOLE_BYTES", whole_bytes)

    def files(version):
        return state(version) | {"shared by every other version": noise(20_000, version % 2 + 10)}

    def take(who, version, parent):
        shutil.rmtree(root / "profile", ignore_errors=True)
        return who.take(write(root / "profile", files(version)), parent=parent).id

    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        slow = SlowDeletes(root / "storage")
        slow.pending = []
        owner, late = Snapshots(DiskBlobs(root / "storage"), key, "s"), Snapshots(slow, key, "s")
        head = late_head = take(owner, 0, None)
        published = {head: 0}
        for move, version in moves:
            if move == "publish":
                head = take(owner, version, head)
                published[head] = version
            elif move in ("prune", "freeze"):  # the latter's collector becomes the late owner
                published = {head: published[head]}
                late_head = head if move == "freeze" else late_head
                (late if move == "freeze" else owner).collect({head}, older_than_s=0)
            elif move == "late upload":
                take(late, version, late_head)
            elif move == "late collect":
                with contextlib.suppress(LeaseLost):
                    late.collect({late_head}, older_than_s=0, confirm=fenced)
            else:
                slow.land()
        slow.land()
        for snapshot, version in published.items():
            owner.restore(snapshot, root / snapshot)
            assert read(root / snapshot) == files(version)
