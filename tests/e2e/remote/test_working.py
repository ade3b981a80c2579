"""With two settings, a worker's code leases from a server as it does from its own host."""

import asyncio
import json
import os
import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import profilelease
import profilelease.aio
from profilelease.services.context import Fleet
from tests.support.needs import ROOT
from tests.support.network.scripts import post
from tests.support.product import approvals, stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.product.workers import Raised, decided, kill
from tests.support.serving.servers import Tool
from tests.support.tiers import BASIC
from tests.support.waiting import until
from tests.unit.host.test_portability import (
    MODULES_NOT_ON_WINDOWS,
    NAMES_NOT_ON_WINDOWS,
    NOT_INSTALLED_ON_WINDOWS,
)

PAY = "lease.step('pay', sensitive=True)"
COMMAND = shlex.join(PROFILELEASE)


@BASIC
def test_a_task_that_dies_paying_comes_back_and_does_not_pay_twice(name, worker, crew, shop, open_page):
    first = crew.worker().start_playwright().acquire(name, task=name, verify_after=0, grace=1)
    open_page(first, "/login?account=ann")
    first.do("lease.checkpoint('cart', {'items': 2})")
    first.enter(PAY)
    first.evaluate(post("/checkout"))
    kill(first.id)
    incident = decided(name)
    assert (incident.cause, incident.outcome) == ("worker_crashed", "manual_review")
    with pytest.raises(Raised, match=r"NeedsReview: .*'pay' is unfinished"):
        worker.acquire(name, task=name)

    worker.acquire(name, task=name, verify_after=0, wait=60)
    assert worker.do("lease.doubt.step, lease.resume, lease.attempt") == ["pay", ["cart", {"items": 2}], 2]
    open_page(worker, "/orders")
    worker.do("lease.resolve(went_through=page.locator('.order').count() > 0)")
    assert worker.do("lease.finished('pay')")
    worker.finish()
    assert [order.account for order in shop.orders()] == ["ann"]
    with pytest.raises(profilelease.AlreadyDone) as done, profilelease.acquire(name, task=name):
        pass
    assert (done.value.profile, done.value.task, done.value.checkpoint) == (
        name,
        name,
        ("cart", {"items": 2}),
    )


@BASIC
def test_marks_and_their_errors_are_those_of_a_local_lease(name):
    with profilelease.acquire(name, task=name) as lease:
        with lease.step("pay", sensitive=True):
            pass
        with pytest.raises(profilelease.StepAlreadyDone), lease.step("pay", sensitive=True):
            pass
        lease.checkpoint("large", "é" * 450_000)
        with pytest.raises(profilelease.InvalidInput, match="the limit is 1 MB"):
            lease.checkpoint("too large", "x" * 1_100_000)
        with pytest.raises(profilelease.InvalidInput, match=r"runs on a server.*cdp_url"):
            _ = lease.proxy_url
        with pytest.raises(profilelease.Busy, match=r"is held\. Wait"), profilelease.acquire(name):
            pass
        lease.next_task(f"{name}-2")
        assert (lease.task, lease.resume) == (f"{name}-2", None)
    with pytest.raises(profilelease.LeaseLost, match="is over"):
        lease.check()

    with pytest.raises(profilelease.NeedsLogin) as raised, profilelease.acquire(name) as lease:
        lease.logged_out("it shows the sign-in form")
    assert "The profile is logged out" in raised.value.__notes__[0]
    with pytest.raises(profilelease.NeedsLogin), profilelease.acquire(name):
        pass


@BASIC
def test_playwright_options_launch_the_servers_browser_and_let_nothing_past_its_gate(
    name, worker, crew, shop
):
    worker.log_in(shop, name)
    worker.acquire(name).launch(shop, "laptop", viewport={"width": 500, "height": 400})
    assert (worker.account(), worker.evaluate("innerWidth"), shop.requests[-1].who) == ("ann", 500, "laptop")
    assert worker.do("len(page.evaluate('text => text + text', 'é' * 3_000_000))") == 6_000_000
    worker.do("context.close()")
    assert worker.launch(shop, "laptop").account() == "ann"
    with pytest.raises(Raised, match="a-remote-lease-sends-only-from-its-browser"):
        worker.do("context.request.post('/checkout')")
    assert shop.orders() == []
    crew.assert_nothing_left()


def test_the_bridge_serves_only_a_shim_that_has_its_secret(name):
    with profilelease.acquire(name) as lease:
        script = Path(lease.playwright_options["executable_path"]).read_text()
        port, secret = re.search(r"=(\d+)/(\w+)", script).groups()

        def answer(offered):
            with socket.create_connection(("127.0.0.1", int(port)), timeout=60) as shim:
                shim.sendall(offered.encode() + b'{"id":1,"method":"Browser.getVersion"}\0')
                return shim.recv(7, socket.MSG_WAITALL)

        assert (answer("0" * len(secret)), answer(secret)) == (b"", b'{"id":1')


def test_a_write_waits_for_an_approval_that_the_worker_cannot_give(
    server, name, token, worker, shop, open_page
):
    worker.acquire(name, task=name, approve="all", approve_within=100)
    open_page(worker)
    worker.enter(PAY)
    worker.evaluate(f"void {post('/checkout')}")
    worker.send("leave")
    approval = approvals.asked()
    assert server.api(token).post(f"/api/v1/approvals/{approval.id}/approve", json={}).status_code == 403
    assert shop.orders() == []
    approvals.approve(approval)
    worker.reply()
    worker.evaluate(f"void {post('/echo')}")
    approvals.deny(approvals.asked(), "too dear")
    assert until(lambda: worker.do("[denial.note for denial in lease.denials()]")) == ["too dear"]
    assert approvals.writes(shop) == ["/checkout"]


def test_a_pool_serves_more_coroutines_than_it_has_members(server, new_profile, use):
    members = {new_profile(tags=["coroutines"]) for _ in range(2)}
    use(server.url, server.worker_token(tags=["coroutines"]))

    async def job(number):
        async with profilelease.aio.acquire(tag="coroutines", task=f"job-{number}", wait=120) as lease:
            await lease.checkpoint("half")
            return lease.profile

    async def wait_for(member):
        async with profilelease.aio.acquire(member, task="cancelled", wait=None):
            pass

    def line():
        with Fleet() as fleet:
            return fleet.store.database.query("SELECT id FROM waiters")

    async def cancelled_while_waiting():
        async with profilelease.aio.acquire(member := min(members)):
            waiting = asyncio.create_task(wait_for(member))
            await asyncio.to_thread(until, line, "its place in line")
            waiting.cancel()
            await asyncio.to_thread(until, lambda: not line(), "the server to hear of it")
        return await asyncio.gather(*map(job, range(3)))

    assert set(asyncio.run(cancelled_while_waiting())) == members
    assert not [event for member in members for event in stores.trail(member) if event.task == "cancelled"]


def test_run_needs_no_home_and_gives_its_program_no_access_token(name, token, tmp_path):
    script = f"env > seen; {COMMAND} checkpoint half '[1]' && exit $CODE"
    laptop = os.environ | {"PROFILELEASE_HOME": str(tmp_path / "home")}
    run = ("run", name, "--task", name, "--", "sh", "-c", script)
    assert "resume_pending" in cli(*run, code=3, cwd=tmp_path, env=laptop | {"CODE": "3"}).stderr
    cli(*run, cwd=tmp_path, env=laptop | {"CODE": "0"})
    seen = (tmp_path / "seen").read_text()
    assert 'PROFILELEASE_RESUME={"name": "half", "data": [1]}' in seen
    assert token not in seen
    assert "already done" in cli(*run, env=laptop).stderr
    assert not (tmp_path / "home").exists()


def in_doubt(name):
    with Fleet() as fleet:
        return fleet.store.read(name).task.ledger.writes


def test_a_killed_helper_takes_its_repeatable_step_with_it(name, worker, crew, open_page):
    worker.acquire(name, task=name)
    open_page(worker)
    helper = crew.worker()
    helper.do("os.environ['PROFILELEASE_GUARD'] = control", control=worker.do("lease._control"))
    helper.enter("profilelease.current().step('search', repeatable=True)")
    worker.evaluate(post("/echo?during"))
    assert in_doubt(name) == ()
    kill(helper.id)
    until(lambda: worker.evaluate(post("/echo?after")) and in_doubt(name), "a write in doubt")
    assert "manual_review" in worker.fail()


AS_ON_WINDOWS = """
import asyncio, functools, http.client, importlib, json, logging, re, shutil, socket, ssl, subprocess, sys, click

# Windows has these too, made in its own way.
socket.socketpair = functools.partial(socket.socketpair, socket.AF_UNIX)
shutil.which = lambda name: name

modules, names = json.loads(sys.argv.pop(1))
sys.modules.update(dict.fromkeys(modules))
for module, pattern in names.items():
    module = importlib.import_module(module)
    for name in [name for name in vars(module) if re.fullmatch(pattern, name) and name != "WNOHANG"]:
        delattr(module, name)
sys.platform = "win32"

import profilelease.cli.main

profilelease.cli.main.main()
"""


def test_run_uses_nothing_that_windows_lacks(name):
    """Windows is imitated, by hiding what its Python lacks."""
    windows = [
        sys.executable,
        "-c",
        AS_ON_WINDOWS,
        json.dumps([MODULES_NOT_ON_WINDOWS + NOT_INSTALLED_ON_WINDOWS, NAMES_NOT_ON_WINDOWS]),
    ]
    step = [*windows, "step", "search", "--repeatable", "--", "true"]
    ran = subprocess.run([*windows, "run", name, "--task", name, "--", *step], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert [event.kind for event in stores.trail(name)][-1] == "released"
    refused = subprocess.run([*windows, "list"], capture_output=True, text=True)
    assert "can only lease from a server" in refused.stderr


@BASIC
def test_a_tool_with_only_a_url_places_its_order_once(server, name, token, worker, shop):
    url = server.connect_url(profile=name, task=name)
    worker.do(
        "browser = playwright.chromium.connect_over_cdp(url, headers=headers, timeout=90_000)\n"
        "page = browser.contexts[0].new_page()\n"
        "page.goto(shop + '/checkout'); page.click('button'); page.wait_for_url('**/orders')",
        url=url,
        headers={"Authorization": f"Bearer {token}"},
        shop=shop.url,
    )
    assert worker.do("browser.new_browser_cdp_session().send('ProfileLease.finish')")["done"]
    assert stores.profile(name).state == "available"
    with pytest.raises(Raised, match="AlreadyDone"):
        worker.do("playwright.chromium.connect_over_cdp(url)", url=f"{url}&token={token}")
    assert len(shop.orders()) == 1


def test_done_by_profile_and_task_may_follow_the_disconnection(server, name, token):
    api, task = server.api(token), {"profile": name, "task": name}
    with Tool(server.connect_url(**task, token=token, grace=100)) as tool:
        assert tool.call("ProfileLease.checkpoint", name="half") == {}
        assert api.get(tool.call("ProfileLease.getLease")["url"]).json()["resume"]["name"] == "half"
    another = server.api(server.worker_token(name))
    assert another.post("/api/v1/leases/done", json=task).status_code == 410
    assert api.post("/api/v1/leases/done", json=task | {"task": "another"}).status_code == 410
    assert stores.profile(name).state == "held"
    for _ in range(2):
        assert api.post("/api/v1/leases/done", json=task).json()["done"]
    assert stores.profile(name).state == "available"


def test_the_guides_way_to_connect_uploads_over_50_mb(name, worker, shop, tmp_path):
    guide = (ROOT / "docs/guides/remote-workers.md").read_text()
    (file := tmp_path / "large.bin").write_bytes(content := os.urandom(51 << 20))
    worker.acquire(name)
    worker.do("pw = playwright\n" + re.search(r"```python\n(.*?)```", guide, re.DOTALL)[1])
    worker.do(
        "page.set_default_timeout(150_000); page.goto(url); page.set_input_files('input', file); page.click('button')",
        url=f"{shop.url}/upload",
        file=str(file),
    )
    sent = until(lambda: [each.body for each in shop.requests if each.method == "POST"], "the upload")
    assert content in sent[0]
