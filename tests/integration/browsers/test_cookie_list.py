"""A cookie that changes while a long list is being read, when the network service runs for that reason anyway."""

import asyncio
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from profilelease.guard.browser.process import BrowserProcess
from profilelease.guard.cdp_pipe import Call, Pipe, attach
from profilelease.guard.login import cookie_list
from profilelease.guard.login.cookie_list import CookieList
from tests.support.needs import need

MANY = [{"name": f"c{n}", "value": "old", "domain": f"s{n // 50}.test", "path": "/"} for n in range(500)]
NEW = {"cookies": [{"name": "token", "value": "the-newest", "domain": "shop.test", "path": "/"}]}


class Watched(Pipe):
    """Counts the readings, and lets something happen just after one has listed the cookies."""

    readings, meanwhile = 0, None

    async def call_raw(self, method, **limit):
        listed = await super().call_raw(method, **limit)
        self.readings += 1
        if self.meanwhile:
            await self.meanwhile()
        return listed


@asynccontextmanager
async def browser(tmp_path, shop):
    pipe, traffic = Watched(lambda *_: None, lambda: None), asyncio.Event()
    flags = ["--remote-debugging-pipe", "--no-sandbox", f"--user-data-dir={tmp_path / 'profile'}"]
    with open(tmp_path / "lock", "w") as lock:
        running = BrowserProcess(
            pipe, [need("chromium-headless-shell"), *flags], os.environ, lock.fileno(), tmp_path
        )
    running.begin()
    await running.connect()
    try:
        tab = await attach(
            pipe, (await pipe.call("Target.createTarget", {"url": "about:blank"}))["targetId"], 30
        )
        await pipe.call("Page.navigate", {"url": shop.url}, session=tab)
        await pipe.call("Storage.setCookies", {"cookies": MANY})
        yield SimpleNamespace(pipe=pipe, tab=tab, traffic=traffic, cookies=CookieList(pipe, traffic))
    finally:
        await running.end(10)


async def settle(it):
    async with asyncio.timeout(60):
        while True:
            readings = it.pipe.readings
            await it.cookies.read_unless_settled()
            if it.pipe.readings == readings:
                return
            await asyncio.sleep(0.1)


async def by_script(it):
    script = "cookieStore.set('token', 'the-newest')"
    await it.pipe.call("Runtime.evaluate", {"expression": script, "awaitPromise": True}, session=it.tab)


async def by_client(it):
    answered = asyncio.Event()
    await it.pipe.admit(client := SimpleNamespace(root=b"", send=lambda _: answered.set()))
    it.pipe.relay(client, Call(1, "Storage.setCookies", NEW))
    await answered.wait()


async def by_site(it):
    """As for an answer that no renderer hears, such as a closed tab's beacon's."""
    it.traffic.set()
    await it.pipe.call("Storage.setCookies", NEW)


@pytest.mark.parametrize("change", [by_script, by_client, by_site])
def test_the_next_reading_has_it(change, tmp_path, shop):
    async def run():
        async with browser(tmp_path, shop) as it:

            async def meanwhile():
                await change(it)
                await asyncio.sleep(0.05)  # so that the service has nothing left to do

            for _ in range(3):
                await settle(it)
                await it.cookies.read()  # as a mark does, after which the list has to settle anew
                it.pipe.meanwhile = meanwhile
                assert b"the-newest" not in await it.cookies.read_unless_settled()
                it.pipe.meanwhile = None
                assert b"the-newest" in await it.cookies.read_unless_settled()
                await it.pipe.call("Storage.clearCookies")
                await it.pipe.call("Storage.setCookies", {"cookies": MANY})

    asyncio.run(run())


@pytest.mark.parametrize("clock", ["none", "ticks"])
def test_without_an_exact_clock_the_list_is_always_read(clock, tmp_path, shop, monkeypatch):
    def in_ticks(pid, exact=cookie_list.service_cpu_ns):
        return exact(pid) // cookie_list.COARSE_NS * cookie_list.COARSE_NS

    async def run():
        async with browser(tmp_path, shop) as it:
            await settle(it)
            monkeypatch.setattr(
                cookie_list, "service_cpu_ns", in_ticks if clock == "ticks" else lambda pid: None
            )
            before = it.pipe.readings
            for _ in range(20):
                await it.cookies.read_unless_settled()
            assert it.pipe.readings == before + 20

    asyncio.run(run())
