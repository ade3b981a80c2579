import os

import pytest

from profilelease.services.context import new_id
from tests.support.services.s3 import shared_s3


@pytest.fixture
def folder(postgres, tmp_path, monkeypatch):
    """A fleet on PostgreSQL, with its snapshots in a shared folder."""
    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(path := tmp_path / "snapshots"))
    return path


@pytest.fixture
def s3(postgres, monkeypatch):
    """A fleet on PostgreSQL and S3."""
    server = shared_s3()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {**server.environment, "PROFILELEASE_SNAPSHOTS": f"{server.url}/{new_id()}"}.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def on(tmp_path, monkeypatch):
    """`on("a")` moves the test to that host. Here a host is only a home; test_hosts.py has whole ones."""

    def move(host):
        monkeypatch.setenv("PROFILELEASE_HOME", str(tmp_path / host))
        return tmp_path / host

    return move
