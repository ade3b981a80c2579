"""Loads a profile's check page in a tab of its own, and watches it until the login's status can be told."""

import asyncio
import contextlib
import json
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from profilelease.core.logins import login_check
from profilelease.core.logins.login_check import Finding, PageState
from profilelease.core.records import Options
from profilelease.core.sites import same_site
from profilelease.core.writes.requests import redact
from profilelease.core.writes.rules import matches
from profilelease.core.writes.telemetry import vendor_of
from profilelease.guard.cdp_pipe import CdpError, Pipe, decode
from profilelease.host.clock import uptime_s
from profilelease.protocol.names import clip

POLL_S = 0.1
LOOK_S = 2.0  # a page with a dialog or a slow navigation never answers
LAST_ANSWERS_S = 5.0  # a long poll never ends

# A robot test is all that its page has to say. A newsletter's form has one too, among much else.
_LOOK = """((selector, wantsText) => {
    const visible = css => [...document.querySelectorAll(css)].filter(each => each.getClientRects().length)
    const text = () => document.body?.innerText ?? ''
    const tests = visible(`.g-recaptcha, .h-captcha, .cf-turnstile, #px-captcha,
        iframe[src*="captcha-delivery.com"], iframe[src*="_Incapsula_Resource"]`)
    const fields = () => visible('input:not([type=password])').map(field => field.value)
    const seen = {
        url: location.href,
        complete: document.readyState === 'complete',
        asks: visible('input[type=password]').length > 0,
        robotTest: tests.length > 0 && text().length < 1000,
        text: wantsText ? [...fields(), text()].join(' | ').slice(0, 200000) : '',
    }
    try { return {...seen, found: !!document.querySelector(selector)} } catch { return {...seen, bad: true} }
})"""
_DRAWS_THE_PAGE = ("Document", "XHR", "Fetch", "Script")


async def check(pipe: Pipe, options: Options, storage_scripts: Iterable[str]) -> tuple[Finding, str]:
    """Also returns the tab, which is still open. The scripts give it the other tabs' sessionStorage."""
    assert options.check_url
    tab = (await pipe.call("Target.createTarget", {"url": "about:blank"}))["targetId"]
    traffic = _Traffic(tab, options.check_url)
    await pipe.admit(traffic)
    try:
        attach = {"targetId": tab, "flatten": True}
        session = (await pipe.call("Target.attachToTarget", attach, session=traffic.root.decode()))[
            "sessionId"
        ]
        await pipe.call("Network.enable", {"maxPostDataSize": 1}, session=session)
        await _add_scripts(pipe, session, storage_scripts)
        pipe.notify("Page.navigate", {"url": options.check_url}, session=session)
        began_s = uptime_s()
        while not (found := login_check.judge(await _look(pipe, session, options, traffic, began_s))):
            await asyncio.sleep(POLL_S)
        until_s = min(uptime_s() + LAST_ANSWERS_S, began_s + login_check.TIMEOUT_S)
        while traffic.awaits_own_answer and uptime_s() < until_s:  # it may bring the login's next cookie
            await asyncio.sleep(POLL_S)
    finally:
        pipe.dismiss(traffic)
    return found._replace(reason=clip(found.reason)), tab


async def _add_scripts(pipe: Pipe, session: str, scripts: Iterable[str]) -> None:
    for script in scripts:
        pipe.notify("Page.enable", session=session)
        source = {"source": script, "worldName": "storage"}
        await pipe.call("Page.addScriptToEvaluateOnNewDocument", source, session=session)


async def _look(pipe: Pipe, session: str, options: Options, traffic: "_Traffic", began_s: float) -> PageState:
    seen: dict[str, Any] = {}
    text = options.logged_in_text
    script = {
        "expression": f"{_LOOK}(...{json.dumps([options.logged_in, bool(text)])})",
        "returnByValue": True,
    }
    asked_s = uptime_s()
    with contextlib.suppress(CdpError):
        reply = await pipe.call("Runtime.evaluate", script, session=session, timeout_s=LOOK_S)
        seen = reply["result"].get("value") or {}
    url = str(seen.get("url"))
    has_come = traffic.status is not None and url.startswith("http")
    asks = has_come and bool(seen.get("asks") or (options.login_url and matches(options.login_url, url)))
    led_to_login = has_come and login_check.leads_to_login(traffic.check_url, url)
    return PageState(
        found=has_come and bool(seen.get("found")),
        lacks_text=bool(text and not login_check.shows(str(seen.get("text")), text)),
        bad_selector=bool(seen.get("bad")),
        error=traffic.error,
        status=traffic.status,
        robot_test=traffic.robot_test or bool(seen.get("robotTest") and not (asks or led_to_login)),
        asks_to_log_in=asks,
        led_to_login=led_to_login,
        trouble=traffic.trouble,
        lost_script=traffic.lost_script,
        loading=not (has_come and seen.get("complete")) or traffic.may_draw_after(asked_s),
        undecided=traffic.undecided,
        quiet_s=uptime_s() - traffic.changed_s if has_come else 0.0,
        waited_s=uptime_s() - began_s,
    )


class _Request(NamedTuple):
    url: str
    is_script: bool
    own: bool  # to the page's site, or with its credentials
    answered: bool = False  # its body is on its way
    left_bytes: float = math.inf  # a body that the page does not read is never said to have finished
    compressed: bool = False


class _Traffic:
    """A CDP client of the guard's own, which follows the requests that could draw the page."""

    def __init__(self, tab: str, check_url: str) -> None:
        self.root = b""
        self.check_url = self._page_url = check_url
        self.status: int | None = None
        self.error: str | None = None
        self.trouble: str | None = None
        self.lost_script: str | None = None
        self.robot_test = False
        self.changed_s = self._heard_s = uptime_s()
        self._open: dict[str, _Request] = {}
        self._followed: set[str] = set()  # also those that are no longer waited for
        self._tab = tab
        self._page_request = self._first_url = ""

    @property
    def awaits_own_answer(self) -> bool:
        return any(each.own and not each.answered for each in self._open.values())

    @property
    def undecided(self) -> bool:
        stayed = self._page_url == self._first_url
        return stayed and any(each.own for each in self._open.values())

    def may_draw_after(self, at_s: float) -> bool:
        return bool(self._open) or at_s - self._heard_s < login_check.DRAW_S

    def send(self, message: bytes) -> None:
        event = decode(message)
        method, params = event.get("method"), event.get("params", {})
        key = params.get("requestId")
        if key in self._followed:
            self._heard_s = uptime_s()
        if method == "Network.requestWillBeSent":
            self._began(key, params)
        elif key not in self._open:
            return
        elif method == "Network.responseReceived":
            self._answered(key, params["response"])
        elif method == "Network.dataReceived":
            self._received(key, params["encodedDataLength" if self._open[key].compressed else "dataLength"])
        elif method == "Network.loadingFinished":
            del self._open[key]
        elif method == "Network.loadingFailed":
            self._failed(key, params)

    def _began(self, key: str, params: dict[str, Any]) -> None:
        url, kind = params["request"]["url"], params.get("type")
        if kind == "Document" and params.get("frameId") == self._tab:
            self._page_request, self._page_url, self._first_url = key, url, self._first_url or url
            self._open, self.robot_test = {}, False
            self.status = self.trouble = self.lost_script = None
            self.changed_s = uptime_s()
        if kind in _DRAWS_THE_PAGE and url.startswith("http") and not vendor_of(url):
            authorized = "authorization" in map(str.lower, params["request"]["headers"])
            own = authorized or same_site(url, self._page_url) or same_site(url, self.check_url)
            self._open[key] = _Request(url, kind == "Script", own)
            self._followed.add(key)

    def _answered(self, key: str, response: dict[str, Any]) -> None:
        request, status = self._open.pop(key), response["status"]
        headers = {name.lower(): value for name, value in response["headers"].items()}
        self.robot_test |= request.own and login_check.is_robot_test(headers)
        if key == self._page_request:
            self.status, self.changed_s = status, uptime_s()
            self.robot_test |= status == 202
        elif status == 429 or status >= 500:
            readable = "access-control-allow-origin" in headers  # so it may be the site's API
            self._note(request, f"{redact(request.url)} answered {status}", counts=request.own or readable)
        elif request.own and status == 200 and response["mimeType"] != "text/event-stream":
            size = headers.get("content-length", "")
            self._open[key] = request._replace(
                answered=True,
                left_bytes=float(size) if size.isdecimal() else math.inf,
                compressed="content-encoding" in headers,
            )
            self._received(key, 0)

    def _received(self, key: str, size_bytes: int) -> None:
        request = self._open.pop(key)
        if request.left_bytes > size_bytes:
            self._open[key] = request._replace(left_bytes=request.left_bytes - size_bytes)

    def _failed(self, key: str, params: dict[str, Any]) -> None:
        request = self._open.pop(key)
        if key == self._page_request:
            self.error = params["errorText"]
        elif not params.get("canceled"):
            self._note(request, f"{redact(request.url)}: {params['errorText']}", counts=request.own)

    def _note(self, request: _Request, failure: str, *, counts: bool) -> None:
        if request.is_script and not request.own:
            self.lost_script = failure
        elif counts:  # others' analytics are often blocked
            self.trouble = failure
