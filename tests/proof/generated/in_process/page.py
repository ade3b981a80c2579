"""Models of page.js and outbox.js."""

import asyncio
import itertools

from tests.proof.generated.in_process.network import Request
from tests.proof.generated.site import ORDER_PAGE, SHOP

_FORM_DATA = "application/x-www-form-urlencoded"


def post(frame, url, body, headers=(), kind="XHR"):
    referer = ORDER_PAGE if url.startswith(SHOP) else f"{SHOP}/"
    headers = {"Content-Type": _FORM_DATA, "Origin": SHOP, "Referer": referer, **dict(headers)}
    return Request("POST", url, kind, frame, headers, body)


class Outbox:
    """`kept` is in the profile, and so outlives the browser."""

    FRAME = "service-worker"

    def __init__(self, browser, kept):
        self._browser, self._kept = browser, kept
        self._replaying = None

    def _start(self):
        info = {"targetId": self.FRAME, "type": "service_worker", "url": f"{SHOP}/outbox.js"}
        self._browser.emit("Target.targetCreated", {"targetInfo": info})

    async def send_or_keep(self, request):
        request = request._replace(frame=self.FRAME)
        if not await self._send(request):
            await self._browser.pause(0.005)
            self._kept.append(request)

    def page_loaded(self):
        if not self._replaying:
            self._start()
        if not self._replaying or self._replaying.done():
            self._replaying = self._browser.start(self._replay())

    async def _replay(self):
        await self._browser.pause(0.02)
        for request in list(self._kept):
            if await self._send(request):
                await self._browser.pause(0.005)
                self._kept.remove(request)

    async def _send(self, request):
        answer = await self._browser.fetch(request)
        return answer and answer.status < 500


class Page:
    def __init__(self, browser, tab, plan):
        self._browser, self._tab, self.plan = browser, tab, plan
        self._tasks = []  # those that end with the page
        self._in_frame, self._calls = None, itertools.count(1)
        self._saves_on_leaving = False
        self._noise("load")
        if plan["noise"] and plan["noise_at"] == "intervals":
            self._start(self._intervals())
        if plan["send"] == "outbox":
            browser.outbox.page_loaded()

    def hear(self, *, typing):
        if typing == (self.plan["send"] in ("autosave", "leaving")):
            self._noise("click")
            self._saves_on_leaving = self.plan["send"] == "leaving"
            if not self._saves_on_leaving:
                self._start(self._order())

    @property
    def hears_of_leaving(self):
        return self._saves_on_leaving or self.plan["send"] == "frame"

    def leave(self):
        for task in self._tasks:
            task.cancel()
        if self._saves_on_leaving:
            self._beacon(self.plan["url"], self.plan["body"])

    def _start(self, work):
        self._tasks.append(task := self._browser.start(work))
        return task

    def _beacon(self, url, body):
        self._browser.start(self._browser.fetch(post(self._tab.id, url, body, kind="Ping")))

    def _noise(self, at):
        url = self.plan["noise"]
        if url and self.plan["noise_at"] == at:
            if self.plan["noise_by"] == "beacon":
                self._beacon(url, "seen=1")
            else:
                self._start(self._browser.fetch(post(self._tab.id, url, "seen=1")))

    async def _intervals(self):
        while True:
            await asyncio.sleep(self.plan["interval_ms"] / 1000)
            self._noise("intervals")

    def _next_order(self):
        plan = self.plan
        body = plan["body"] + f"&id={next(self._calls)}" * plan["counts_calls"]
        return post(self._tab.id, plan["url"], body, plan["headers"])

    async def _order(self):
        browser, tab, plan = self._browser, self._tab, self.plan
        if plan["delay_ms"]:
            await asyncio.sleep(plan["delay_ms"] / 1000)
        if plan["first"] and not await browser.fetch(post(tab.id, plan["first"], "card=4242")):
            return
        request = self._next_order()
        match plan["send"]:
            case "form":
                tab.navigate(request._replace(kind="Document"))
            case "frame":
                if self._in_frame:
                    self._in_frame.cancel()
                self._in_frame = self._start(browser.fetch(request._replace(kind="Document", frame="frame")))
            case "beacon":
                self._beacon(request.url, request.body)
            case "outbox":
                browser.start(browser.outbox.send_or_keep(request))
            case _:
                answer = await browser.fetch(request)
                if plan["retries"] and not (answer and answer.status < 300 and "error" not in answer.body):
                    await asyncio.sleep(plan["retry_ms"] / 1000)
                    await browser.fetch(self._next_order())
