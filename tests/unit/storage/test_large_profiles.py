"""Manifests in parts, and the sections that a snapshot passes over."""

import os
import random
import shutil
import threading
from types import SimpleNamespace

import pytest
from backports import zstd

from profilelease.protocol.errors import InvalidInput
from profilelease.storage import new_snapshot
from profilelease.storage.blobs import DiskBlobs
from profilelease.storage.manifest import CHUNK_BYTES, cut_into_parts
from profilelease.storage.snapshots import Snapshots
from profilelease.storage.tree import Tree
from tests.support.files.small_profiles import ODD_FILES, let_the_clock_tick, many_files, noise, read, write

SITE = "Default/Service Worker"
CACHE = ".profilelease/stat-cache"


@pytest.fixture
def first(snapshots, profile):
    let_the_clock_tick(write(profile, many_files()))
    return snapshots.take(profile, parent=None)


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(given) or function(*given, **named))
    return calls


def assert_restores(snapshots, taken, profile):
    there, files = profile.with_name("there"), read(profile)
    shutil.rmtree(there, ignore_errors=True)
    snapshots.restore(taken.id, there)
    assert read(there) == files
    assert (taken.files, taken.size_bytes) == (len(files), sum(map(len, files.values())))


def test_the_work_and_the_growth_follow_the_change(snapshots, profile, monkeypatch):
    let_the_clock_tick(write(profile, many_files(3000)))
    first = snapshots.take(profile, parent=None)
    described, opened = calls_of(monkeypatch, Tree, "entry"), calls_of(monkeypatch, Tree, "read")
    second = snapshots.take(write(profile, {f"{SITE}/01000+": b"new"}), parent=first.id)
    assert [path for _, path in opened] == [f"{SITE}/01000+"]
    assert len(described) < 150
    assert second.added_bytes < 15_000  # the hashes alone take 96,000
    assert_restores(snapshots, second, profile)


@pytest.mark.parametrize("seed", range(3))
def test_each_of_many_changes_is_kept_whole(snapshots, profile, first, storage, seed):
    choices, taken = random.Random(seed), first
    write(profile, {name: data[:1000] for name, data in ODD_FILES.items()})
    for lease in range(20):
        for path in choices.sample(sorted((profile / SITE).glob("0*")), choices.choice([0, 1, 5, 150])):
            choices.choice(
                [
                    lambda path: path.write_bytes(choices.randbytes(choices.choice([0, 100, 3000]))),
                    lambda path: path.rename(f"{path}r"),
                    lambda path: shutil.copy(path, profile / SITE / f"0{choices.random()}"),
                    lambda path: path.chmod(0o640),
                    os.unlink,
                ]
            )(path)
        let_the_clock_tick(profile)
        taken = snapshots.take(profile, parent=taken.id)
        snapshots.collect({taken.id}, older_than_s=0)
        snapshots.verify(taken.id)
        if lease % 10 == 9:
            assert_restores(snapshots, taken, profile)
            assert snapshots.take(profile.with_name("there"), parent=taken.id).added_bytes == 0


def test_a_manifest_lies_in_few_objects(snapshots, profile, first, monkeypatch):
    taken = first
    for number in range(0, 600, 40):
        taken = snapshots.take(write(profile, {f"{SITE}/{number:05}": b"new"}), parent=taken.id)
    fetched = calls_of(monkeypatch, DiskBlobs, "get")
    snapshots.take(profile, parent=taken.id)
    assert len(fetched) <= new_snapshot.PACKS_OF_PARTS + 2


def test_unchanged_sections_do_not_pin_dead_data(snapshots, profile, storage):
    let_the_clock_tick(write(profile, many_files() | {"large": noise(1_000_000)}))
    first = snapshots.take(profile, parent=None)
    second = snapshots.take(write(profile, {"large": b""}), parent=first.id)
    snapshots.collect({second.id}, older_than_s=0)
    assert sum(path.stat().st_size for path in storage.iterdir()) < 150_000
    assert_restores(snapshots, second, profile)


def test_a_file_that_changes_while_it_is_read_again_leaves_a_usable_snapshot(snapshots, profile, monkeypatch):
    odd = os.fsdecode(b"A\xff")  # its chunks are not cached
    let_the_clock_tick(write(profile, many_files() | {odd: b"old", "large": noise(1_000_000)}))
    first, describe = snapshots.take(profile, parent=None), new_snapshot.NewSnapshot.describe
    monkeypatch.setattr(
        new_snapshot.NewSnapshot, "describe", lambda new: write(profile, {odd: b"new"}) and describe(new)
    )
    snapshots.verify(snapshots.take(write(profile, {"large": b""}), parent=first.id).id)


def pack_of(storage, key, wanted):
    (pack,) = [p for p in storage.glob("*.pack.age") if wanted in zstd.decompress(key.open(p.read_bytes()))]
    return pack


def spoil_the_recipient(path):
    """To age, it is then sealed with another key."""
    data = path.read_bytes()
    at = data.index(b"X25519 ") + 10
    path.write_bytes(data[:at] + (b"B" if data[at : at + 1] == b"A" else b"A") + data[at + 1 :])


@pytest.mark.parametrize(
    ("holding", "harm"),
    [
        (b"never changes", os.unlink),
        (b"dir 7", os.unlink),
        (b"dir 7", lambda path: os.truncate(path, 500)),
        (b"dir 7", spoil_the_recipient),
    ],
    ids=["files lost", "parts lost", "parts cut", "parts spoiled"],
)
def test_a_damaged_parent_is_refused_and_stored_again(snapshots, key, profile, first, storage, holding, harm):
    harm(pack_of(storage, key, holding))
    with pytest.raises(InvalidInput, match="nothing was changed"):
        snapshots.verify(first.id)
    assert_restores(snapshots, snapshots.take(write(profile, {"new": b"1"}), parent=first.id), profile)


def test_a_damaged_cache_is_not_believed(snapshots, profile, first):
    data = (profile / CACHE).read_bytes()
    at = data.rindex(b".pack.age") + len(b".pack.age")  # what the last section uses of its pack
    (profile / CACHE).write_bytes(data[: at + 1] + bytes([data[at + 1] ^ 1]) + data[at + 2 :])
    assert_restores(snapshots, snapshots.take(write(profile, {"A": b"1"}), parent=first.id), profile)


def test_a_change_in_the_tick_of_the_listing_is_seen(snapshots, profile, monkeypatch):
    """As on a file system whose clock stands still meanwhile."""
    write(profile, many_files())
    stamps, lstat = {}, os.lstat
    monkeypatch.setattr(Tree, "_file_system_now_ns", lambda _: 0)
    monkeypatch.setattr(os, "lstat", lambda name, **at: stamps.setdefault(name, lstat(name, **at)))
    first = snapshots.take(profile, parent=None)
    second = snapshots.take(write(profile, {f"{SITE}/00300": bytes(100)}), parent=first.id)
    monkeypatch.undo()
    assert_restores(snapshots, second, profile)


def test_a_copy_stands_alone(snapshots, key, profile, first, tmp_path):
    second = snapshots.take(write(profile, {f"{SITE}/00300": b"new"}), parent=first.id)
    other = Snapshots(DiskBlobs(tmp_path / "share"), key, "space")
    snapshots.copy_to(other, second.id)
    assert_restores(other, second, profile)


def test_a_bucket_is_asked_for_several_packs_at_once(snapshots, key, blobs, profile, storage):
    taken = snapshots.take(write(profile, many_files() | {"large": noise(11 << 20)}), parent=None)
    parts, asked, together = pack_of(storage, key, b" Default/Cookies\n").name, [], threading.Event()

    def get(path, **limit):
        if path.endswith(".pack.age") and not path.endswith(parts):
            asked.append(path)
            if len(asked) > 1:
                together.set()
            assert together.wait(60)
        return blobs.get(path, **limit)

    bucket = Snapshots(SimpleNamespace(get=get, list=blobs.list), key, "space")
    assert_restores(bucket, taken, profile)
    pack_of(storage, key, b"never changes").unlink()
    with pytest.raises(InvalidInput, match="is missing"):
        bucket.verify(taken.id)


def test_the_lines_of_a_huge_file_are_cut_between_lines():
    text = b"file 600 a\n" + b"chunk %b 262144 pack 0\n" % (b"f" * 64) * 10_000
    parts = list(cut_into_parts(text))
    assert b"".join(parts) == text
    assert all(len(part) <= CHUNK_BYTES and part.endswith(b"\n") for part in parts)


@pytest.mark.parametrize("path", [".ProfileLease/a", "/".join(["é" * 100] * 11)], ids=["reserved", "long"])
def test_what_could_not_be_restored_is_not_taken(snapshots, profile, first, storage, path):
    stored = read(storage)
    with pytest.raises(InvalidInput, match="could not be restored"):
        snapshots.take(write(profile, {path: b"1"}), parent=first.id)
    assert read(storage) == stored
