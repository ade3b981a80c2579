"""Snapshot storage that never answers holds no profile for ever. It is a real file system, frozen."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

import profilelease
from tests.support.needs import need, need_root
from tests.support.product import stores
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")
SHORT = {"ttl": 3, "grace": 1}


@pytest.fixture
def freeze_storage(tmp_path, monkeypatch):
    need_root()
    real, mounted, hooks = (tmp_path / name for name in ("real", "mounted", "hooks"))
    for folder in (real, mounted, hooks):
        folder.mkdir()
    (hooks / "sitecustomize.py").write_text(
        "from profilelease.core.leasing import phases\nphases.STALL_S = 4\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(hooks), prepend=os.pathsep)
    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(mounted))
    with subprocess.Popen([need("bindfs"), "-f", real, mounted]) as server:
        until(lambda: os.path.ismount(mounted))
        yield lambda: server.send_signal(signal.SIGSTOP)
        server.send_signal(signal.SIGCONT)
        server.terminate()


def add_used_profile():
    stores.add("shop-1")
    directory = Path(stores.profile("shop-1").directory)
    (directory / "Default").mkdir(parents=True)
    (directory / "Default/Preferences").write_text("{}")
    (directory / "Local State").write_text("{}")


def test_a_lease_that_cannot_be_prepared_is_given_back(freeze_storage):
    add_used_profile()  # its first lease takes a snapshot before the launch
    freeze_storage()
    with (
        pytest.raises(profilelease.StoreUnavailable, match="while preparing"),
        profilelease.acquire("shop-1", **SHORT),
    ):
        pass

    assert stores.profile("shop-1").state == "available"


def test_a_lease_whose_snapshot_hangs_is_released_without_one(freeze_storage, caplog):
    stores.add("shop-1")
    with profilelease.acquire("shop-1", task="order-1", **SHORT) as lease:
        Path(lease.user_data_dir, "state.txt").write_text("new")
        freeze_storage()

    assert "No snapshot was taken" in caplog.text
    assert (stores.profile("shop-1").state, stores.profile("shop-1").incident) == ("available", None)
    with pytest.raises(profilelease.AlreadyDone), profilelease.acquire("shop-1", task="order-1"):
        pass
