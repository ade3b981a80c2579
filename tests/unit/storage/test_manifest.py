import contextlib
import os

import pytest
from backports import zstd
from hypothesis import given
from hypothesis import strategies as st

from profilelease.protocol.errors import InvalidInput
from profilelease.storage.manifest import JAR, MAX_ENTRIES, Entry, Manifest, content, parse, render
from tests.support.files.small_profiles import read, state

PACK = "00000001-0123456789abcdef.pack.age"
HEAD = f"profilelease-snapshot 1\npack {PACK} 10\n"
IN_PARTS = HEAD.replace("snapshot 1", "snapshot 2")
CHUNK = f"chunk {'0' * 64}"
SOUND = f"{HEAD}dir 700 a\nfile 600 a/b\\0012\n{CHUNK} 4 {PACK} 6\n".encode()


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (HEAD + "dir 700 ..\n", "not a path inside"),
        (HEAD + "file 600 \\0056\\0056\\0057escaped\n", "not a path inside"),
        (HEAD + "file 600 /escaped\n", "not a path inside"),
        (HEAD + "file 600 a\\0000\n", "not a path inside"),
        (HEAD + "link 777 a\n", "not a folder or a file"),
        (HEAD + "file 4755 a\n", "not a folder or a file"),
        (HEAD + "file 600 a\ndir 700 a\n", "twice"),
        (HEAD + "file 600 a\nfile 600 a/b\n", "not in a listed folder"),
        (HEAD + "file 600 .profilelease/lock\n", "reserved"),
        (HEAD + f"dir 700 {JAR}\n", "reserved"),
        (HEAD + "file 600 SingletonLock\n", "reserved"),
        (HEAD + f"file 600 a\n{CHUNK} 5 {PACK} 6\n", "outside every listed pack"),
        (HEAD + f"file 600 a\n{CHUNK} 5 ../../key 0\n", "outside every listed pack"),
        (HEAD + "".join(f"dir 700 {'a/' * depth}a\n" for depth in range(70)), "limit"),
        (HEAD + "".join(f"file 600 {n}\n" for n in range(MAX_ENTRIES + 1)), "limit"),
        (HEAD + "\n" * (40 << 20), "over"),
        ("profilelease-snapshot 3\n", "upgrade"),
        (IN_PARTS + "file 600 a\n", "not a part"),
        (IN_PARTS + f"{CHUNK} 5 ../../key 0\n", "outside every listed pack"),
        (IN_PARTS.replace(" 10\n", " 262144\n") + f"{CHUNK} 262144 {PACK} 0\n" * 200, "over"),
        (HEAD + "file 600 forged\n", "altered"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_hostile_manifest_changes_nothing(snapshots, key, blobs, profile, tmp_path, text, fault):
    blobs.put("space/00000001-0123456789abcdef.abcd.manifest.age", key.seal(zstd.compress(text.encode())))
    with pytest.raises(InvalidInput, match=fault):
        snapshots.restore("abcd", profile)
    assert read(profile) == state(1)
    assert os.listdir(tmp_path) == ["profile"]


def test_a_pack_that_swells_is_refused(snapshots, key, profile, storage):
    taken = snapshots.take(profile, parent=None)
    next(storage.glob("*.pack.age")).write_bytes(key.seal(zstd.compress(bytes(32 << 20))))
    with pytest.raises(InvalidInput, match=r"over \d+ bytes"):
        snapshots.verify(taken.id)


def test_a_pack_forged_with_the_public_key_is_refused(snapshots, key, profile, storage, tmp_path):
    taken = snapshots.take(profile, parent=None)
    pack = next(storage.glob("*.pack.age"))
    forged = zstd.decompress(key.open(pack.read_bytes())).replace(b"cookies 1", b"cookies X")
    pack.write_bytes(key.seal(zstd.compress(forged)))
    with pytest.raises(InvalidInput, match="does not match the manifest"):
        snapshots.restore(taken.id, tmp_path / "b")
    assert read(tmp_path / "b") == {}


def test_ids_outlive_this_version():
    assert content(parse(SOUND).entries) == f"dir 700 a\nfile 600 a/b\\0012\n{CHUNK} 4\n".encode()
    assert render(parse(SOUND)) == SOUND


@given(st.binary(min_size=1, max_size=255).filter(lambda name: not set(name) & set(b"/\0")))
def test_any_file_name_survives(name):
    manifest = Manifest([Entry("a", 0o700, None), Entry(f"a/x{os.fsdecode(name)}", 0o600, ())], {}, {})
    assert parse(render(manifest)) == manifest


@given(
    st.integers(0, len(SOUND)), st.integers(0, 8), st.binary(max_size=8) | st.sampled_from([b"/..", b"\n"])
)
def test_any_edit_is_refused_or_stays_inside(at, cut, inserted):
    with contextlib.suppress(InvalidInput):
        for entry in parse(SOUND[:at] + inserted + SOUND[at + cut :]).entries:
            assert os.path.normpath(f"/profile/{entry.path}") == f"/profile/{entry.path}"
