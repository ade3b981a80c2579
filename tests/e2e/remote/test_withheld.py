"""What a worker's token learns from a refusal, and whose tasks it can take up."""

import os
import shutil
import socket
from pathlib import Path

import pytest

import profilelease
from profilelease.core.leasing import leases, progress
from profilelease.core.records import StoredCheckpoint
from profilelease.services.context import Fleet
from tests.support.network.loopback import free_port
from tests.support.network.proxies import http_proxy
from tests.support.product import histories, stores
from tests.support.serving.servers import Tool
from tests.support.waiting import until

LEASES = "/api/v1/leases"


@pytest.fixture
def answer(server, name, token):
    return lambda **asked: server.api(token).post(LEASES, json={"profile": name, **asked})


def test_busy_names_neither_the_holder_nor_its_host(server, name, answer):
    other = server.api(server.worker_token(name, name=f"anns-laptop-{name}"))
    url = other.post(LEASES, json={"profile": name, "program": "payroll.py"}).json()["url"]
    told = answer()
    other.post(f"{url}/done")

    assert told.json()["error"] == "Busy"
    assert [
        each for each in ("anns-laptop", "payroll", "pid", f"on {socket.gethostname()}") if each in told.text
    ] == []
    assert "anns-laptop" in server.errors()


def test_busy_gives_no_reason_that_another_worker_wrote(name, answer):
    with Fleet() as fleet:
        number = histories.grant(fleet, name)
        histories.apply(fleet, name, number, leases.rest, 600, "order-1042 met a limit")
        histories.apply(fleet, name, number, progress.finish)
        histories.apply(fleet, name, number, leases.release)
    told = answer().text
    assert ("rests until" in told, "order-1042" in told) == (True, False)


@pytest.mark.parametrize(("fault", "error"), [("missing", "NeedsReview"), ("a file", "InvalidInput")])
def test_no_class_of_error_names_the_servers_folders(fault, error, server, new_profile, tmp_path):
    (directory := tmp_path / "private-place").mkdir()
    name = new_profile(directory=str(directory))
    api = server.api(server.worker_token(name))
    api.post(api.post(LEASES, json={"profile": name}).json()["url"] + "/done")
    shutil.rmtree(directory)
    if fault == "a file":
        directory.touch()

    for _ in range(2):  # the second meets the review that the first has opened
        told = api.post(LEASES, json={"profile": name, "task": name})
        assert (told.json()["error"], "private-place" in told.text) == (error, False)
    assert "private-place" in server.errors()


def test_a_mark_that_fails_on_the_servers_disk_names_no_path_over_cdp(name):
    own = Path(stores.profile(name).directory, ".profilelease")
    with pytest.raises(profilelease.ProfileLeaseError) as raised, profilelease.acquire(name) as lease:  # noqa: PT012
        with Tool(lease.cdp_url) as tool:
            tool.call("Browser.getVersion")
            lease.checkpoint("begun")
            (own / "jar.age").unlink()
            (own / "jar.age").mkdir()
            tool.call("Storage.setCookies", cookies=[{"name": "a", "value": "b", "domain": "shop.example"}])
            told = repr(tool.call("ProfileLease.checkpoint", name="next"))
        lease.checkpoint("next")

    told += repr([raised.value, raised.value.__notes__])
    assert (told.count("StoreUnavailable"), os.environ["PROFILELEASE_HOME"] in told) == (2, False)


def test_a_site_that_the_proxy_cannot_reach_is_named_and_the_proxy_is_not(server, new_profile, use, caplog):
    with http_proxy() as proxy:
        name = new_profile(proxy=proxy.url)
        use(server.url, server.worker_token(name))
        site = f"127.0.0.1:{free_port()}"
        with profilelease.acquire(name) as lease, Tool(lease.cdp_url) as tool:
            tool.call("Target.createTarget", url=f"https://{site}/")
            until(lambda: any(event.kind == "unreachable" for event in stores.trail(name)))

    assert (f"{site} could not be reached" in caplog.text, proxy.url in caplog.text) == (True, False)
    assert proxy.url in repr(stores.trail(name))


def test_a_token_can_neither_learn_nor_read_nor_finish_the_owners_task(name, answer):
    task = f"payroll-{name}"
    with Fleet() as fleet:
        histories.resumable(fleet, name, task)
    assert task not in answer().text

    told = answer(task=task)
    assert (told.json().get("error"), "cart-filled" in told.text) == ("InvalidInput", False)
    assert stores.profile(name).state == "resume_pending"


def test_a_finished_task_of_another_is_done_and_nothing_more(name, answer):
    with Fleet() as fleet:
        number = histories.grant(fleet, name, name)
        histories.apply(fleet, name, number, progress.checkpoint, StoredCheckpoint("paid", '"the receipt"'))
        histories.apply(fleet, name, number, progress.finish)
        histories.apply(fleet, name, number, leases.release)
    told = answer(task=name).json()
    assert (told["error"], told["checkpoint"]) == ("AlreadyDone", None)

    with profilelease.acquire(name) as lease, pytest.raises(profilelease.AlreadyDone) as raised:
        lease.next_task(name)
    assert raised.value.checkpoint is None


def test_a_task_goes_on_under_another_token_or_locally(server, name, use, monkeypatch):
    def attempt(then):
        with pytest.raises(ZeroDivisionError), profilelease.acquire(name, task=name, wait=30) as lease:  # noqa: PT012
            attempt.resumed = lease.resume and lease.resume.name
            lease.checkpoint(then)
            raise ZeroDivisionError
        return attempt.resumed

    attempt("one")
    use(server.url, server.worker_token(name))
    assert attempt("two") == "one"
    monkeypatch.delenv("PROFILELEASE_SERVER")
    assert attempt("three") == "two"
