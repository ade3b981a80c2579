import fcntl
import os
import shutil
import subprocess
import tracemalloc

import pytest

from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.services.context import open_blobs
from profilelease.settings import Settings
from profilelease.storage.crypto import Key
from profilelease.storage.snapshots import Snapshots
from tests.support.files.small_profiles import (
    JAR,
    LOCK,
    ODD_FILES,
    let_the_clock_tick,
    noise,
    read,
    state,
    write,
)
from tests.support.needs import need_root

MB = 1 << 20


def bytes_read():
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])


def test_a_profile_arrives_whole_in_an_empty_place(snapshots, profile, tmp_path):
    write(profile, ODD_FILES)
    (profile / "Default/empty").mkdir()
    (profile / "Local State").chmod(0o750)
    expected, seen = read(profile), []
    taken = snapshots.take(profile, parent=None, progress=lambda *done: seen.append(done))
    assert (taken.files, taken.size_bytes) == (len(expected), sum(map(len, expected.values())))
    assert seen[-1] == (taken.size_bytes, taken.size_bytes)

    there = tmp_path / "other/host"
    assert snapshots.restore(taken.id, there) == taken.added_bytes
    assert read(there) == expected
    assert (there / "Default/empty").is_dir()
    assert (there / "Local State").stat().st_mode & 0o777 == 0o750
    again = snapshots.take(there, parent=taken.id)
    assert (again.id, again.added_bytes) == (taken.id, 0)


def test_caches_locks_and_links_stay_out(snapshots, profile, tmp_path):
    plain = snapshots.take(profile, parent=None)
    left_out = ["Default/Cache/a", "Default/Code Cache/a", "BrowserMetrics/a", ".parentlock", LOCK]
    write(profile, dict.fromkeys(left_out, b"x"))
    (profile / "SingletonLock").symlink_to("host-1")
    (profile / "Default/outside").symlink_to(write(tmp_path / "outside", {"secret": b"x"}))
    os.mkfifo(profile / "pipe")
    taken = snapshots.take(profile, parent=plain.id)
    assert (taken.id, taken.skipped) == (plain.id, ("Default/outside", "pipe"))


def test_the_storage_shows_no_name_and_no_content(snapshots, profile, storage):
    snapshots.take(profile, parent=None)
    everything = b"".join(name.encode() + data for name, data in read(storage).items())
    assert b"ookies" not in everything
    assert noise(3000, 1)[100:120] not in everything


def test_only_what_changed_is_read_stored_and_fetched(snapshots, profile, tmp_path):
    write(profile, {"Default/History": noise(8 * MB), "Default/Favicons": noise(4 * MB, 1)})
    let_the_clock_tick(profile)
    first = snapshots.take(profile, parent=None)
    snapshots.restore(first.id, tmp_path / "b")
    with open(profile / "Default/Favicons", "r+b") as file:
        file.write(b"changed")
    before = bytes_read()
    second = snapshots.take(profile, parent=first.id)
    assert bytes_read() - before < 5 * MB
    assert 0 < second.added_bytes < 0.3 * MB
    assert 0 < snapshots.restore(second.id, tmp_path / "b") < 0.3 * MB
    assert read(tmp_path / "b") == read(profile)
    assert snapshots.restore(second.id, tmp_path / "b") == 0


def test_a_change_that_keeps_size_and_mtime_is_seen(snapshots, profile):
    let_the_clock_tick(profile)
    cookies, taken = profile / "Default/Cookies", snapshots.take(profile, parent=None)
    before = cookies.stat()
    for version in range(2, 10):
        cookies.write_bytes(b"cookies %d" % version)
        os.utime(cookies, ns=(before.st_atime_ns, before.st_mtime_ns))
        previous, taken = taken, snapshots.take(profile, parent=taken.id)
        assert taken.id != previous.id


def test_memory_does_not_follow_a_files_size(snapshots, profile, tmp_path):
    write(profile, {"large": noise(48 * MB)})
    tracemalloc.start()
    try:
        snapshots.restore(snapshots.take(profile, parent=None).id, tmp_path / "b")
        assert tracemalloc.get_traced_memory()[1] < 36 * MB
    finally:
        tracemalloc.stop()


def test_restore_keeps_the_lock_our_files_and_links(snapshots, profile, tmp_path):
    (profile / JAR).unlink()
    expected, taken = read(profile), snapshots.take(profile, parent=None)
    write(profile, state(2) | {LOCK: b"", ".profilelease/shots/1": b"picture", ".parentlock": b""})
    (profile / "Default/link").symlink_to("/nowhere")
    (tmp_path / "alias").symlink_to(profile)
    profile.chmod(0o750)
    firefox_lock = (profile / ".parentlock").stat().st_ino
    with open(profile / LOCK) as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        snapshots.restore(taken.id, tmp_path / "alias")
        with open(profile / LOCK) as rival, pytest.raises(BlockingIOError):
            fcntl.flock(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert read(profile) == expected | {".parentlock": b""}
    assert (profile / ".parentlock").stat().st_ino == firefox_lock
    assert (profile / ".profilelease/shots/1").read_bytes() == b"picture"
    assert os.readlink(profile / "Default/link") == "/nowhere"
    assert profile.stat().st_mode & 0o777 == 0o750
    assert sorted(os.listdir(tmp_path)) == ["alias", "profile"]


def test_what_root_restores_stays_its_owners(snapshots, profile):
    need_root()
    taken = snapshots.take(profile, parent=None)
    write(profile, state(2))
    subprocess.run(["chown", "-R", "1234:1234", profile], check=True)
    snapshots.restore(taken.id, profile)
    paths = [profile, *profile.rglob("*")]
    assert {path.stat().st_uid for path in paths if path.name != "stat-cache"} == {1234}


@pytest.mark.parametrize("kind", ["pack", "manifest"])
@pytest.mark.parametrize("harm", ["flip", "cut", "delete", "swap"])
def test_a_damaged_snapshot_changes_nothing(snapshots, profile, storage, kind, harm):
    taken = snapshots.take(profile, parent=None)
    (victim,) = storage.glob(f"*.{kind}.age")
    snapshots.take(write(profile, state(2)), parent=None)
    (other,) = set(storage.glob(f"*.{kind}.age")) - {victim}
    data, before = victim.read_bytes(), read(profile)
    victim.unlink()
    if harm != "delete":
        harmed = {"flip": data[:-1] + bytes([data[-1] ^ 1]), "cut": data[:-40], "swap": other.read_bytes()}
        victim.write_bytes(harmed[harm])
    for attempt in (lambda: snapshots.verify(taken.id), lambda: snapshots.restore(taken.id, profile)):
        with pytest.raises(InvalidInput, match=f"snapshot '{taken.id}'.*profilelease snapshots"):
            attempt()
    assert read(profile) == before
    assert not list(profile.parent.rglob("*restore*"))


@pytest.mark.parametrize("kind", ["pack", "manifest"])
def test_a_parent_that_lost_an_object_is_stored_again(snapshots, profile, storage, kind):
    taken = snapshots.take(profile, parent=None)
    next(storage.glob(f"*.{kind}.age")).unlink()
    assert snapshots.take(profile, parent=taken.id).added_bytes
    snapshots.verify(taken.id)


def test_a_wrong_key_neither_reads_nor_writes_nor_deletes(snapshots, blobs, profile, storage, tmp_path):
    taken = snapshots.take(profile, parent=None)
    stored, wrong = read(storage), Snapshots(blobs, Key.load(Settings(tmp_path / "elsewhere")), "space")
    with pytest.raises(InvalidInput, match="another key"):
        wrong.restore(taken.id, profile)
    with pytest.raises(InvalidInput, match="another key"):
        wrong.take(profile, parent=taken.id)
    assert wrong.collect({taken.id}, older_than_s=0) == 0
    assert (read(profile), read(storage)) == (state(1), stored)


def test_a_copy_stands_alone_and_can_be_built_on(snapshots, key, profile, storage, tmp_path):
    first = snapshots.take(profile, parent=None)
    second = snapshots.take(write(profile, state(2)), parent=first.id)
    other = Snapshots(open_blobs(Settings(tmp_path, snapshots=str(tmp_path / "share"))), key, "space")
    for taken in (second, first, second):
        snapshots.copy_to(other, taken.id)
    assert read(tmp_path / "share/space").keys() == read(storage).keys()
    shutil.rmtree(storage)
    other.restore(first.id, profile)
    assert read(profile) == state(1)
    assert other.take(profile, parent=first.id).added_bytes == 0


def test_a_share_that_is_not_mounted_is_not_made(key, profile, tmp_path):
    blobs = open_blobs(Settings(tmp_path, snapshots=str(tmp_path / "share/snapshots")))
    with pytest.raises(StoreUnavailable, match="mounted"):
        Snapshots(blobs, key, "space").take(profile, parent=None)
    assert not (tmp_path / "share").exists()
