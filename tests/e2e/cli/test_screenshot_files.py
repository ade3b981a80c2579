"""The readable screenshot that `show` writes goes when its incident is closed."""

from pathlib import Path

import pytest

import profilelease
from profilelease.core.leasing import leases, progress
from profilelease.core.records import Ruling, StoredCheckpoint
from profilelease.core.recovery import verdicts
from profilelease.core.states import Verdict
from profilelease.core.writes.ledger import Step
from profilelease.host.files import make_private_dir
from profilelease.services.context import Fleet
from tests.support.product import histories, stores
from tests.support.product.commands import cli, report
from tests.support.tiers import BASIC


def crash_and_show(*mark):
    stores.add("p")
    with Fleet() as fleet:
        make_private_dir(fleet.directory(fleet.store.read("p").profile))
        token = histories.grant(fleet, "p", "t")
        histories.apply(fleet, "p", token, *mark)
        histories.apply(fleet, "p", token, leases.save_screenshot, token, fleet.key.seal(b"JPEG"))
        histories.crash(fleet, "p", token)
    path = Path(report("show", "p")["incident"]["evidence"]["screenshot"])
    assert path.read_bytes() == b"JPEG"
    return path


@BASIC
def test_a_verdict_removes_it_and_only_a_request_brings_it_back(tmp_path):
    path = crash_and_show(progress.begin_step, Step("pay", sensitive=True))
    cli("resolve", "p", "--as", "done")
    assert not path.exists()

    cli("show", "p", "--screenshot", tmp_path / "asked.jpg")
    assert (list(path.parent.iterdir()), (tmp_path / "asked.jpg").read_bytes()) == ([], b"JPEG")


@pytest.mark.parametrize("command", ["recover", "review"])
def test_after_another_hosts_verdict_it_goes_at_the_next_look(command):
    path = crash_and_show(progress.begin_step, Step("pay", sensitive=True))
    cli(command)
    assert path.exists()
    with Fleet() as fleet:
        fleet.store.update("p", lambda s: verdicts.resolve(s, Ruling(verdict=Verdict.DONE, by="ann"), None))
    cli(command)
    assert not path.exists()


def test_it_goes_when_its_task_has_resumed_and_finished(quick_browser):
    path = crash_and_show(progress.checkpoint, StoredCheckpoint("cart-filled"))
    with profilelease.acquire("p", task="t"):
        pass
    assert not path.exists()
