import os
import signal
import socket
import sys

import pytest

from profilelease.protocol.errors import InvalidInput, StoreUnavailable
from profilelease.services.context import open_blobs
from profilelease.settings import Settings
from profilelease.storage.s3 import S3Blobs
from profilelease.storage.snapshots import Snapshots
from tests.support.files.small_profiles import many_files, noise, read, state, write
from tests.support.services.s3 import shared_s3


@pytest.fixture(scope="module")
def server():
    return shared_s3()


@pytest.fixture(autouse=True)
def _no_aws_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith("AWS_"):
            monkeypatch.delenv(name)


@pytest.fixture
def s3(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server


def every_verb_fails(blobs, cause):
    for verb in (
        lambda: blobs.put("a/b", b"x"),
        lambda: blobs.get("a/b"),
        lambda: blobs.list("a"),
        lambda: blobs.delete(["a/b"]),
    ):
        with pytest.raises(StoreUnavailable, match=cause) as failure:
            verb()
        assert "secret-key" not in str(failure.value)


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_both_storages_behave_alike(place, s3, home):
    blobs = open_blobs(Settings(home, snapshots=s3.url + "/" if place == "s3" else None))
    assert (blobs.get("alike/a"), blobs.list("alike")) == (None, [])
    for path in ("alike/a", "alike/deeper/b", "alike-not/c"):
        blobs.put(path, b"12345")
    assert blobs.get("alike/a") == b"12345"
    assert [(blob.name, blob.size_bytes) for blob in blobs.list("alike")] == [("a", 5)]
    with pytest.raises(InvalidInput, match="over 4 bytes"):
        blobs.get("alike/a", limit_bytes=4)
    blobs.delete(["alike/a", "alike/never"])
    assert blobs.list("alike") == []


@pytest.mark.parametrize("more", [{}, many_files()], ids=["format 1", "format 2"])
def test_a_profile_migrates_and_roams(s3, snapshots, key, profile, tmp_path, more):
    fleet = Snapshots(S3Blobs(s3.url), key, f"roaming-{len(more)}")
    first = snapshots.take(write(profile, more), parent=None)
    snapshots.copy_to(fleet, first.id)
    host_b = tmp_path / "b"
    fleet.restore(first.id, host_b)
    second = fleet.take(write(host_b, state(2) | {"large": noise(7 << 20)}), parent=first.id)
    assert fleet.collect({second.id}, older_than_s=3600) == 0
    assert fleet.collect({second.id}, older_than_s=0) > 0
    fleet.restore(second.id, profile)
    assert read(profile) == read(host_b)
    assert fleet.restore(second.id, profile) == 0


@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
def test_wrong_credentials(s3, monkeypatch, variable):
    monkeypatch.setenv(variable, "wrong-secret-key")
    every_verb_fails(S3Blobs(s3.url), "refused the credentials")


def test_a_missing_bucket_is_not_an_empty_one(s3, key, profile):
    with pytest.raises(StoreUnavailable, match="bucket does not exist"):
        S3Blobs("s3://missing").get("a/b")
    with pytest.raises(StoreUnavailable, match="bucket does not exist"):
        Snapshots(S3Blobs("s3://missing"), key, "space").take(profile, parent=None)


def test_a_server_that_is_down(s3, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        every_verb_fails(S3Blobs(s3.url, timeout_s=0.2), "cannot be reached|did not answer")
        with pytest.raises(StoreUnavailable, match="cannot be reached"):
            S3Blobs(s3.url).list("a")


def test_a_server_that_freezes_in_an_upload_loses_nothing(s3, key, profile):
    patient, hasty = (Snapshots(S3Blobs(s3.url, timeout_s=bound), key, "frozen") for bound in (20, 2))
    first = patient.take(profile, parent=None)
    write(profile, state(2))

    def freeze(*_):
        s3.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, s3.process.pid, os.WSTOPPED | os.WNOWAIT)

    try:
        with pytest.raises(StoreUnavailable, match="did not answer in time"):
            hasty.take(profile, parent=first.id, progress=freeze)
        every_verb_fails(S3Blobs(s3.url, timeout_s=0.2), "did not answer in time")
    finally:
        s3.process.send_signal(signal.SIGCONT)
    patient.verify(first.id)
    patient.verify(patient.take(profile, parent=first.id).id)


@pytest.mark.parametrize("variable", ["AWS_REGION", "AWS_ACCESS_KEY_ID", "AWS_ROLE_ARN"])
def test_without_credentials_no_client_is_made(monkeypatch, variable):
    monkeypatch.setenv(variable, "only-this")
    with pytest.raises(StoreUnavailable, match="no credentials"):
        S3Blobs("s3://snapshots")


@pytest.mark.parametrize("place", ["s3://", "s3://me:hunter2@bucket", "s3://bucket//a", "gs://bucket"])
def test_a_bad_address(home, place):
    with pytest.raises(InvalidInput, match="s3://BUCKET/PREFIX") as refusal:
        open_blobs(Settings(home, snapshots=place))
    assert "hunter2" not in str(refusal.value)


def test_the_missing_extra_is_named(home, monkeypatch):
    monkeypatch.delitem(sys.modules, "profilelease.storage.s3")
    monkeypatch.setitem(sys.modules, "obstore.exceptions", None)
    with pytest.raises(InvalidInput, match=r"the `s3` extra. Run: .* install .obstore>="):
        open_blobs(Settings(home, snapshots="s3://snapshots"))
