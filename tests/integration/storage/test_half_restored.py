"""A directory whose restore was killed while it was being changed in place."""

import os
import subprocess

import pytest

from profilelease.storage.install import finish_restore
from tests.support.files.small_profiles import read, state, write
from tests.support.needs import need


@pytest.fixture
def half_restored(tmp_path):
    write(tmp_path / "profile/.profilelease/restore-filling", state(2))
    os.symlink("unfinished-profilelease-restore-1", tmp_path / "profile/SingletonLock")
    return tmp_path / "profile"


def test_chromium_refuses_a_half_restored_directory(half_restored):
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={half_restored}", "--dump-dom", "about:blank"]
    assert subprocess.run([need("chromium"), *flags], capture_output=True, timeout=120).returncode == 21
    assert not (half_restored / "Default").exists()


def test_files_of_a_program_that_ignored_the_barrier_are_set_aside(half_restored):
    write(half_restored, {"Default/Cookies": b"a stranger's"})
    finish_restore(half_restored)
    assert read(half_restored) == state(2)
    assert [path.read_bytes() for path in half_restored.glob(".profilelease/displaced-*/*")] == [
        b"a stranger's"
    ]
