"""Workers, networks and servers that fail. The crashes that a site must not notice are in ../through_caddy/."""

import subprocess
import threading
import time

import pytest
from websockets.exceptions import InvalidStatus

import profilelease
from profilelease.host import procfs
from profilelease.host.process import is_alive
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.product.workers import Raised, decided, stored
from tests.support.serving.servers import Network, Server, Tool
from tests.support.tiers import BASIC
from tests.support.waiting import until


def kinds(name):
    return [event.kind for event in stores.trail(name)]


@pytest.fixture
def network(server, name, token, use):
    with Network(server) as network:
        use(network.url, token)
        yield network


def test_a_frozen_program_under_run_is_fenced_and_ended(name):
    command = [*PROFILELEASE, "run", name, "--ttl", "2", "--grace", "1", "--", "sh", "-c", "kill -STOP $$"]
    assert subprocess.run(command, timeout=100).returncode == 74
    assert decided(name).cause == "heartbeat_stopped"


def test_a_tool_is_kept_by_its_pongs_and_fenced_without_them(server, name, token, network):
    url = server.connect_url(profile=name, token=token, ttl=3, grace=1)
    with Tool(url.replace(str(server.port), str(network.port))):
        lease = stored(name).lease
        until(lambda: stored(name).lease.renewed_at > lease.renewed_at + 4, "renewals past ttl and grace")
        with network.stalled():
            assert decided(name).cause == "heartbeat_stopped"


@BASIC
def test_a_blip_fails_no_task_and_repeats_no_mark(name, network):
    lost = [b"/leases HTTP", b"marks/beginStep", b"marks/endStep", b"marks/nextTask", b"/done"]
    for mark in lost:
        network.lose_reply_to(mark)
    with profilelease.acquire(name, task=name, wait=60) as lease:
        with lease.step("pay", sensitive=True):
            network.reset()
            with network.stalled():
                marking = threading.Thread(target=lease.check)
                marking.start()
                time.sleep(1)  # the length of the blip
            marking.join()
        lease.next_task(f"{name}-2")
        assert lease.task == f"{name}-2"
    assert network.lost == lost
    assert (kinds(name).count("next_task"), kinds(name)[-1]) == (1, "released")


def test_only_the_same_attempt_reconnects_and_a_disconnection_is_no_success(server, name, token):
    asked = {"profile": name, "task": name, "token": token, "grace": 8}
    with Tool(server.connect_url(**asked, key="first")) as tool:
        before = tool.call("ProfileLease.getLease")
    with Tool(server.connect_url(**asked, key="first")) as tool:
        assert tool.call("ProfileLease.getLease") == before
        with pytest.raises(InvalidStatus) as second_delivery:
            Tool(server.connect_url(**asked))
        assert b'"Busy"' in second_delivery.value.response.body
    with Tool(before["cdp_url"]) as tool:
        tool.call("Browser.close")
    incident = decided(name)
    assert (incident.cause, "done" in kinds(name)) == ("worker_crashed", False)
    with pytest.raises(InvalidStatus, match="410"):
        Tool(before["cdp_url"])


@BASIC
def test_revoking_a_token_ends_its_leases_and_its_waits(server, name, token, crew):
    waiter = crew.worker()
    with pytest.raises(profilelease.LeaseLost, match="task_failed"):  # noqa: PT012, SIM117
        with profilelease.acquire(name, task=name) as lease, Tool(lease.cdp_url):
            held = stored(name).lease
            waiter.do(
                "os.environ.update(PROFILELEASE_SERVER=s, PROFILELEASE_ACCESS_TOKEN=t)", s=server.url, t=token
            )
            waiter.send("enter", "profilelease.acquire(wanted, wait=None)", "lease", wanted=name)
            until(lambda: len(guards_of(server)) == 2, "the waiter's guard")
            cli("token", "revoke", name)
            server.worker_token(name, name=name)  # the same name, but another token
            assert "revoked" in decided(name).detail
            assert not is_alive(held.browser)
    with pytest.raises(Raised, match=r"InvalidInput: .*revoked"):
        waiter.reply()


def guards_of(server):
    return [pid for pid in procfs.pids() if (s := procfs.status(pid)) and s.parent == server.process.pid]


@pytest.mark.usefixtures("postgres")
def test_another_server_takes_no_marks_and_tells_how_a_stopped_servers_lease_ended(
    new_profile, use, quick_browser, tmp_path, monkeypatch
):
    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(tmp_path / "snapshots"))
    name = new_profile()
    with Server() as first:
        monkeypatch.setenv("PROFILELEASE_HOME", str(tmp_path / "second"))
        with Server() as second:
            token = first.worker_token(name)
            a, b, asked = first.api(token), second.api(token), {"profile": name, "task": name}
            url = a.post("/api/v1/leases", json=asked).json()["url"]
            a.post(f"{url}/marks/checkpoint", json={"name": "half"}).raise_for_status()
            elsewhere = url.replace(first.url, second.url)
            assert b.post("/api/v1/leases", json=asked).json()["error"] == "Busy"
            assert b.post(f"{elsewhere}/done").status_code == 421

            guard = stored(name).lease.owner.guard
            first.process.terminate()
            first.process.wait(100)
            assert not is_alive(guard)
            late = b.post(f"{elsewhere}/done").json()
            assert (late["error"], late["done"], late["outcome"]) == ("LeaseLost", False, "resume_pending")
            use(second.url, token)
            with profilelease.acquire(name, task=name, wait=60) as lease:
                assert lease.resume.name == "half"
