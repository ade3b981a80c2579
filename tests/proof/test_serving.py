"""Servers that are restarted, sit behind a failing proxy or run for long, as the shop sees them. See README.md."""

import contextlib
import ssl
import subprocess
import sys

import httpx
import pytest

from profilelease.client import http
from tests.proof.apps import caddy
from tests.proof.serving import bad_input
from tests.proof.serving.failing_proxy import FailingProxy
from tests.proof.serving.jobs import Buyers
from tests.support.needs import ROOT, need
from tests.support.network.loopback import free_port
from tests.support.product import stores
from tests.support.product.workers import stored
from tests.support.serving.servers import Server, Tool
from tests.support.tiers import LONG
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(autouse=True)
def _quick_browser(monkeypatch):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium-headless-shell"))


def profiles(count):
    for name in (names := [f"shop-{number}" for number in range(count)]):
        stores.add(name, tags=["shops"])
    return names


class TwoServers(contextlib.ExitStack):
    """Behind the example's Caddy, each with a home of its own. Workers in this process lease from them."""

    def __init__(self, folder, monkeypatch):
        super().__init__()
        need("caddy")
        self.url, self.ports = f"https://localhost:{free_port()}", {"a": free_port(), "b": free_port()}
        self.servers, self._folder, self._patch = {}, folder, monkeypatch
        self._running = {name: self.enter_context(contextlib.ExitStack()) for name in self.ports}

    def begin(self):
        self._patch.setenv("PROFILELEASE_SNAPSHOTS", str(self._folder / "snapshots"))
        for name in self.ports:
            self.start(name)
        addresses = {f"SERVER_{name.upper()}": f"127.0.0.1:{port}" for name, port in self.ports.items()}
        caddyfile, domain = ROOT / "examples/server/Caddyfile.two-servers", self.url.removeprefix("https://")
        self.enter_context(caddy.running(self._folder, self.url, caddyfile, DOMAIN=domain, **addresses))
        self.token = self.servers["a"].worker_token(tags=["shops"])
        self.tls = ssl.create_default_context(cafile=self._folder / caddy.AUTHORITY)
        self._patch.setenv("PROFILELEASE_SERVER", self.url)
        self._patch.setenv("PROFILELEASE_ACCESS_TOKEN", self.token)
        self._patch.setenv("SSL_CERT_FILE", str(self._folder / caddy.AUTHORITY))
        http.tls.cache_clear()
        self.callback(http.tls.cache_clear)

    def start(self, name):
        with self._patch.context() as patch:
            patch.setenv("PROFILELEASE_HOME", str(self._folder / name))
            options = ["--name", name, "--port", str(self.ports[name]), "--url", self.url, "--drain", "240"]
            self.servers[name] = self._running[name].enter_context(Server(*options))
        until(lambda: self.readiness(name) == 200, "the server to be ready")

    def stop(self, name, shop):
        """While the shop has an order from one of its leases, and has not answered."""
        server = self.servers[name].process

        def stopped():
            with shop.holding("POST", "/checkout") as order:
                assert order.arrived.wait(200)
                if stored(order.request.account).lease.owner.worker.pid != server.pid:
                    return False
                server.terminate()
                return until(lambda: self.readiness(name) == 503, "the drain")

        until(stopped, "a payment through that server", timeout_s=400)
        server.wait(300)
        self._running[name].close()

    def readiness(self, name):
        return httpx.get(f"http://127.0.0.1:{self.ports[name]}/readyz", timeout=60, verify=False).status_code


@pytest.fixture
def pair(postgres, tmp_path, monkeypatch):
    with TwoServers(tmp_path, monkeypatch) as pair:
        pair.begin()
        yield pair


@pytest.mark.parametrize(("workers", "rounds"), [(3, 1), pytest.param(8, 10, marks=LONG)])
def test_workers_pay_back_to_back_through_rolling_restarts(workers, rounds, pair, shop):
    names = profiles(workers)
    with Buyers(names, shop, wait=120) as buyers:
        buyers.wait_for(workers)
        for name in "ab" * rounds:
            pair.stop(name, shop)
            pair.start(name)
    buyers.assert_all_is_well()
    print(f"{len(buyers.done)} tasks, through {2 * rounds} restarts")


def test_a_draining_server_keeps_its_lease_and_the_other_takes_the_next_tool(pair):
    first, second = profiles(2)

    def connect(name):
        url = f"{pair.url.replace('https', 'wss')}/connect?profile={name}&token={pair.token}&ttl=200"
        return Tool(url, ssl=pair.tls, proxy=None)

    def lease_of(tool):
        url = tool.call("ProfileLease.getLease")["url"]
        return url, url.rpartition("/")[2][0]

    with connect(first) as tool:
        url, name = lease_of(tool)
        pair.servers[name].process.terminate()
        until(lambda: pair.readiness(name) == 503, "the drain")
        with connect(second) as turned_away:  # most likely before Caddy has asked about its readiness
            assert lease_of(turned_away)[1] != name
            assert turned_away.call("ProfileLease.finish")["done"]
        assert httpx.post(f"{url}/done", verify=pair.tls, timeout=100).json()["done"]
    assert pair.servers[name].process.wait(100) == 0
    assert httpx.post(f"{url}/done", verify=pair.tls, timeout=100).json()["done"]


@pytest.mark.parametrize(("workers", "tasks"), [(2, 4), pytest.param(4, 100, marks=LONG)])
def test_no_task_fails_behind_a_proxy_that_fails_one_request_in_twenty(workers, tasks, shop, monkeypatch):
    names = profiles(workers)
    with Server() as server, FailingProxy(server.port, 0.05) as proxy:
        monkeypatch.setenv("PROFILELEASE_SERVER", proxy.url)
        monkeypatch.setenv("PROFILELEASE_ACCESS_TOKEN", server.worker_token(tags=["shops"]))
        with Buyers(names, shop, wait=0) as buyers:
            buyers.wait_for(tasks)
    buyers.assert_all_is_well()
    assert proxy.failed.keys() >= {"leases", "heartbeat", "cdp", "beginStep", "endStep", "done"}
    assert [name for name in names if stores.profile(name).incident] == []
    print(f"{len(buyers.done)} tasks; {proxy.failed.total()} of {proxy.seen.total()} requests failed")


def test_each_refusal_is_cheap_and_disturbs_no_other_lease(shop, monkeypatch):
    payer, sender = profiles(2)
    with Server() as server:
        monkeypatch.setenv("PROFILELEASE_SERVER", server.url)
        monkeypatch.setenv("PROFILELEASE_ACCESS_TOKEN", token := server.worker_token(tags=["shops"]))
        api = server.api(token)
        granted = api.post(bad_input.LEASES, json={"profile": sender, "ttl": 600}).json()
        pids = [server.process.pid, stored(sender).lease.owner.guard.pid]
        with Buyers([payer], shop, wait=0) as buyers, Tool(granted["cdp_url"]) as tool:
            buyers.wait_for(1)
            refusals = bad_input.refusals(api, granted["url"], tool)
            costs = {name: bad_input.cost(send, pids) for name, send in refusals.items()}
            buyers.wait_for(1)
            assert "product" in tool.call("Browser.getVersion")
        assert api.post(f"{granted['url']}/done").json()["done"]
    buyers.assert_all_is_well()
    print(*(f"{name}: {cpu_s} s of CPU, {mb} MB" for name, (_, cpu_s, mb) in costs.items()), sep="\n")
    assert [
        name for name, (refused, cpu_s, mb) in costs.items() if not refused or cpu_s > 10 or mb > 500
    ] == []


def test_each_kind_of_work_leaves_nothing_behind():
    command = [sys.executable, "-m", "tests.proof.serving", "--rounds", "2", "--pause", "0"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
