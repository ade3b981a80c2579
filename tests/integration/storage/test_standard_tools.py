"""Keys and snapshots need nothing but age and zstd."""

import re
import subprocess

import pytest

from profilelease.settings import Settings
from profilelease.storage.crypto import Key
from tests.support.files.small_profiles import ODD_FILES, many_files, read, state, write
from tests.support.needs import ROOT, need


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: f' "{text.split()[-1]}" ',
        lambda text: f"# was {text.split()[-1][:-1]}\n{text}",
    ],
)
def test_a_key_reads_the_same_however_it_was_saved(home, saved):
    text = subprocess.run([need("age-keygen")], capture_output=True, text=True, check=True).stdout
    key = Key.load(Settings(home, key=saved(text)))
    assert f"public key: {key.fingerprint}" in text
    assert key.digest(b"a") == Key(text).digest(b"a")
    assert not list(home.iterdir())


@pytest.mark.parametrize("more", [{}, many_files()], ids=["format 1", "format 2"])
def test_the_manuals_script_opens_a_snapshot(snapshots, profile, storage, home, tmp_path, more):
    need("age"), need("zstd")
    first = snapshots.take(write(profile, ODD_FILES | more), parent=None)
    taken = snapshots.take(write(profile, state(2)), parent=first.id)
    (script,) = re.findall(
        r"```sh\n(#!/bin/sh.*?)```", (ROOT / "docs/reference/snapshot-format.md").read_text(), re.DOTALL
    )
    (manifest,) = storage.glob(f"*.{taken.id}.manifest.age")
    subprocess.run(["sh", "-c", script, "sh", home / "key", manifest, tmp_path / "out"], check=True)
    assert read(tmp_path / "out") == read(profile)
