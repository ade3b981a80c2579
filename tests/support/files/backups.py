"""Fixtures for snapshots that are kept in a folder."""

import pytest

from profilelease.services.context import open_blobs
from profilelease.settings import Settings
from profilelease.storage.crypto import Key
from profilelease.storage.snapshots import Snapshots
from tests.support.files.small_profiles import state, write


@pytest.fixture
def key(home):
    return Key.load(Settings(home))


@pytest.fixture
def blobs(home):
    return open_blobs(Settings(home))


@pytest.fixture
def snapshots(blobs, key):
    return Snapshots(blobs, key, "space")


@pytest.fixture
def storage(home):
    """The folder that holds the objects of `snapshots`."""
    return home / "snapshots/space"


@pytest.fixture
def profile(tmp_path):
    return write(tmp_path / "profile", state(1))
