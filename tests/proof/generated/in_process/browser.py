"""Chromium, as the far end of the guard's pipe. Its events have the shapes that the real one's have."""

import asyncio
import base64
import itertools
from http import HTTPStatus

import msgspec

from tests.proof.generated.in_process.loop import Process
from tests.proof.generated.in_process.network import Request
from tests.proof.generated.in_process.page import Outbox, Page
from tests.proof.generated.site import SHOP, Answer
from tests.proof.generated.worker import READY

_ABORTED = object()  # a navigation that ends so leaves its page as it was
_NEEDS_PREFLIGHT = ("Authorization", "Idempotency-Key")


class _Refusal(Exception):
    pass


class Tab:
    def __init__(self, browser, name):
        self.id, self.page = name, None
        self.navigation, self.navigation_type = None, None
        self.last = Request("GET", "about:blank", "Document", name)
        self.listeners = set()  # the sessions that have enabled `Page`
        self._browser, self._loaders = browser, itertools.count()

    @property
    def info(self):
        return {"targetId": self.id, "type": "page", "url": self.last.url, "title": "", "attached": True}

    @property
    def is_navigating(self):
        return bool(self.navigation and not self.navigation.done())

    def navigate(self, request, kind="differentDocument"):
        if self.navigation:
            self.navigation.cancel()
        self.navigation, self.navigation_type = self._browser.start(self._load(request)), kind
        return self.navigation

    def leave_page(self):
        if self.page:
            self.page.leave()
        self.page = None

    async def _load(self, request):
        answer = None
        if request.url.startswith("http"):
            request, answer = await self._browser.follow(request)
        if answer is not _ABORTED:
            self.leave_page()
            self.last = request
            self._browser.emit("Target.targetInfoChanged", {"targetInfo": self.info})
            frame = {"id": self.id, "loaderId": str(next(self._loaders)), "url": request.url}
            for session in sorted(self.listeners):
                self._browser.emit("Page.frameNavigated", {"frame": frame}, session)
            if answer and answer.plan:
                self.page = Page(self._browser, self, answer.plan)
        return answer not in (None, _ABORTED)


class Chromium(asyncio.Transport):
    def __init__(self, pipe, guard, carry, kept_orders, exited):
        """`guard` is the process that reads `pipe`, and `carry` takes a request through its gate."""
        super().__init__()
        self._loop, self._process = asyncio.get_running_loop(), Process()
        self._pipe, self._guard, self._carry, self._exited = pipe, guard, carry, exited
        self.outbox = Outbox(self, kept_orders)
        self._numbers = itertools.count(1)
        self._tabs, self._sessions = {}, {}
        self._jobs = {}  # by id: the guard's word, which a paused request waits for
        self._closed = self._aborted = False

    # The pipe

    def write(self, data):
        self._loop.call_soon(self._process.run, self._receive, msgspec.json.decode(data[:-1]))

    def is_closing(self):
        return self._closed

    def get_write_buffer_size(self):
        return 0

    def abort(self):
        """Without its pipe, a browser lets go all that is paused, and exits."""
        if not self._closed:
            self._aborted = True
            for job in self._jobs.values():
                if not job.done():
                    job.set_result({})
            self._close()

    def _close(self):
        if not self._closed:
            self._closed = True
            self._loop.call_soon(self._pipe.connection_lost, None)
            self._loop.call_later(self._loop.about(0.02), self._exit)

    def emit(self, method, params, session=None):
        self._send({"method": method, "params": params}, session)

    def _send(self, message, session):
        if not self._closed:
            data = msgspec.json.encode(message | {"sessionId": session} if session else message)
            self._guard.run(self._pipe.data_received, data + b"\0")

    def _receive(self, call):
        session = call.get("sessionId")
        try:
            result = self._answer(call["method"], call.get("params", {}), session) or {}
        except _Refusal as refusal:
            return self._send({"id": call["id"], "error": {"message": str(refusal)}}, session)

        async def later():
            self._send({"id": call["id"], "result": await result}, session)

        if isinstance(result, dict):
            return self._send({"id": call["id"], "result": result}, session)
        return self.start(later())

    def _answer(self, method, params, session):
        """The result, or a coroutine that returns it."""
        if session and session not in self._sessions:
            raise _Refusal("Session with given id not found.")
        tab = self._sessions.get(session)
        match method:
            case "Fetch.continueRequest" | "Fetch.failRequest" | "Fetch.fulfillRequest":
                self._decide(params)
            case "Target.createTarget":
                return self._create_tab(params["url"])
            case "Target.getTargets" if "filter" in params:  # its outbox is never behind its page
                return {"targetInfos": []}
            case "Target.getTargets":
                return {"targetInfos": [each.info for each in self._tabs.values()]}
            case "Target.getTargetInfo":
                return {"targetInfo": (tab or self._find(params)).info}
            case "Target.attachToTarget" | "Target.attachToBrowserTarget":
                return self._attach(self._find(params) if params else None, session)
            case "Target.closeTarget" | "Page.close":
                self.start(self._close_tab(self._find(params) if params else tab))
            case "Page.enable":
                tab.listeners.add(session)
                if tab.is_navigating:
                    started = {"frameId": tab.id, "navigationType": tab.navigation_type}
                    self.emit("Page.frameStartedNavigating", started, session)
            case "Page.navigate":
                return self._navigate(tab, params["url"])
            case "Page.reload":
                tab.navigate(tab.last, "reload")
            case "Input.insertText" | "Input.dispatchMouseEvent" if params.get("type") != "mousePressed":
                return self._input(tab, typing="text" in params)
            case "Runtime.evaluate":
                return self._evaluate(tab, params["expression"])
            case "Browser.close":
                self._close()
        return None

    def _exit(self):
        self._process.kill()
        if not self._exited.done():
            self._exited.set_result(0)

    # Tabs

    def _find(self, params):
        if params["targetId"] not in self._tabs:
            raise _Refusal("No target with given id found")
        return self._tabs[params["targetId"]]

    def _create_tab(self, url):
        tab = Tab(self, f"tab-{next(self._numbers)}")
        self._tabs[tab.id] = tab
        self.emit("Target.targetCreated", {"targetInfo": tab.info})
        if url.startswith("http"):
            tab.navigate(tab.last._replace(url=url))
        return {"targetId": tab.id}

    def _attach(self, tab, parent):
        session = f"{next(self._numbers):032X}"
        self._sessions[session] = tab
        if tab:
            self.emit("Target.attachedToTarget", {"sessionId": session, "targetInfo": tab.info}, parent)
        return {"sessionId": session}

    async def _close_tab(self, tab):
        await self.pause(0.005)
        if tab.navigation:
            tab.navigation.cancel()
        tab.leave_page()
        await self.pause(0.005)
        self._tabs.pop(tab.id, None)
        self._sessions = {session: each for session, each in self._sessions.items() if each is not tab}
        self.emit("Target.targetDestroyed", {"targetId": tab.id})

    async def _navigate(self, tab, url):
        navigation = tab.navigate(Request("GET", url, "Document", tab.id))
        await asyncio.wait([navigation])
        return {"errorText": "net::ERR_FAILED"} if navigation.cancelled() or not navigation.result() else {}

    async def _input(self, tab, *, typing):
        await self.pause(0.005)
        if tab.page:
            tab.page.hear(typing=typing)
        return {}

    async def _evaluate(self, tab, expression):
        await asyncio.sleep(0.005)  # what the page had begun has reached the guard by then
        while tab.is_navigating:
            await asyncio.wait([tab.navigation])
        if "about:blank" in expression:
            tab.navigate(Request("GET", "about:blank", "Document", tab.id))
        elif tab.page and "getEventListeners" in expression:
            return {"result": {"value": tab.page.hears_of_leaving}}
        elif tab.page and expression == READY:
            return {"result": {"value": tab.page.plan["orders"]}}
        return {"result": {}}

    # Requests

    def start(self, work):
        return self._process.run(self._loop.create_task, work)

    def pause(self, about_s):
        return asyncio.sleep(self._loop.about(about_s))

    async def fetch(self, request):
        """The answer, or None if it failed."""
        _, answer = await self.follow(request)
        return None if answer is _ABORTED else answer

    async def follow(self, request):
        """The last request of a chain of redirects, and what became of it."""
        await asyncio.sleep(self._loop.dice.uniform(0, 0.004))
        job, more = next(self._numbers), {}
        for hop in itertools.count():
            asked = [name.lower() for name in _NEEDS_PREFLIGHT if name in request.headers]
            if asked and not request.url.startswith(SHOP) and not await self._preflight(request, asked):
                return request, None
            answer = await self._exchange(f"interception-job-{job}.{hop}", request, more)
            if answer in (None, _ABORTED) or not answer.location:
                return request, answer
            more = {"redirectedRequestId": f"interception-job-{job}.{hop}"}
            request = request._replace(url=answer.location)
            if answer.status == HTTPStatus.SEE_OTHER:
                request = request._replace(method="GET", headers={}, body="")
        raise AssertionError

    def _preflight(self, request, asked):
        """It is paused first. If it fails, its write is never shown."""
        headers = {
            "Access-Control-Request-Method": request.method,
            "Access-Control-Request-Headers": asked[0],
        }
        return self.fetch(request._replace(method="OPTIONS", headers=headers | {"Origin": SHOP}, body=""))

    async def _exchange(self, job, request, more):
        sent = {"url": request.url, "method": request.method, "headers": request.headers}
        if request.body:
            entries = [{"bytes": base64.b64encode(request.body.encode()).decode()}]
            sent |= {"hasPostData": True, "postData": request.body, "postDataEntries": entries}
        event = {
            "requestId": job,
            "request": sent,
            "frameId": request.frame,
            "resourceType": request.kind,
            **more,
        }
        try:
            told = await self._show(event)
            if "errorReason" in told:
                return _ABORTED if told["errorReason"] == "Aborted" else None
            if "responseCode" in told:
                return Answer(told["responseCode"])
            answer = await self._carry(request, is_followed="interceptResponse" in told)
            if "interceptResponse" in told:
                await self._show(event | _outcome(answer))
            return answer
        finally:  # no event tells of a request that its page gave up
            self._jobs.pop(job, None)

    async def _show(self, event):
        if self._aborted:
            return {}
        self._jobs[event["requestId"]] = told = self._loop.create_future()
        self.emit("Fetch.requestPaused", event)
        return await told

    def _decide(self, params):
        if params["requestId"] not in self._jobs:
            raise _Refusal("Invalid InterceptionId.")
        if (told := self._jobs[params["requestId"]]).done():
            raise _Refusal("Invalid state for continueInterceptedRequest")
        told.set_result(params)


def _outcome(answer):
    if not answer:
        return {"responseErrorReason": "Failed"}
    headers = [{"name": "Access-Control-Allow-Origin", "value": "*"}]
    if answer.location:
        headers.append({"name": "Location", "value": answer.location})
    return {"responseStatusCode": answer.status, "responseHeaders": headers}
