"""The calls for macOS that Linux can make too."""

import fcntl
import os
import subprocess

import psutil
import pytest

from profilelease.core.processes import Liveness
from profilelease.host import files, machine, macos
from profilelease.host.locks import FairLock, is_holding


@pytest.fixture(autouse=True)
def _as_on_macos(monkeypatch):
    monkeypatch.setattr(machine, "is_macos", lambda: True)


def test_a_start_time_stays_when_the_clock_is_set(monkeypatch):
    before, public = macos.status(os.getpid()).start_ticks, psutil.Process().create_time()
    monkeypatch.setattr(psutil._pslinux, "boot_time", lambda: 1.0)
    assert psutil.Process().create_time() != public
    assert macos.status(os.getpid()).start_ticks == before


def test_a_zombie_is_dead_though_it_has_no_session(monkeypatch):
    def no_such_process(pid):
        raise ProcessLookupError

    with subprocess.Popen(["true"]) as child:
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        monkeypatch.setattr(os, "getsid", no_such_process)
        assert macos.status(child.pid).liveness is Liveness.DEAD


def test_a_turn_names_its_holder_for_as_long_as_it_lasts(tmp_path):
    first, second = FairLock(path := tmp_path / "turn"), FairLock(path)
    assert first.acquire(0)
    assert (is_holding(os.getpid(), path), is_holding(os.getppid(), path)) == (True, False)
    assert not second.acquire(0)  # it stays in line
    first.release()
    assert second.acquire(60)
    assert is_holding(os.getpid(), path)
    second.release()
    assert not is_holding(os.getpid(), path)


def test_a_durable_write_empties_the_drives_cache_for_the_file_and_its_folder(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(fcntl, "fcntl", lambda fd, command: asked.append((os.fstat(fd).st_ino, command)))
    files.write_atomically(path := tmp_path / "file", b"")
    assert asked == [(path.stat().st_ino, 51), (tmp_path.stat().st_ino, 51)]
