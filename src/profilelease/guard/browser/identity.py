"""Giving a browser its profile's identity, and learning that from the profile's first use.

Flags carry the User-Agent and the languages, because only they reach every kind of worker from the first request.
What flags cannot say is set on each tab and frame. The guard's session is older than any client's, so a worker's
own setting prevails. A browser that has the identity by itself is left alone.
"""

import asyncio
import contextlib
from typing import Any

from msgspec.structs import replace

from profilelease.browsers import chromium, client_hints
from profilelease.browsers.builds import Build
from profilelease.core import identity
from profilelease.core.records import BrowserKind, Identity, Profile
from profilelease.guard.cdp_pipe import CALL_TIMEOUT_S, CdpError, Pipe, decode
from profilelease.guard.lifetime import spawn
from profilelease.guard.store_writer import StoreWriter
from profilelease.host import machine

_ATTACHED = b'{"method":"Target.attachedToTarget"'
_LANGUAGES = {"expression": "navigator.languages", "returnByValue": True}


class BrowserIdentity:
    """One for each browser. Where it has work to do, it is a client of the pipe."""

    def __init__(self, profile: Profile, build: Build, command: list[str], store_writer: StoreWriter) -> None:
        self.root = b""
        self._store_writer = store_writer
        self._adopting = identity.adopts(profile)
        self._on_a_site = False
        self._early_tabs: set[str] = set()  # whose first request was made before they had the override
        self._first_tab: asyncio.Future[str] = asyncio.get_running_loop().create_future()

        mode = (
            "shell"
            if build.headless_shell
            else "headless"
            if chromium.is_headless(build, command)
            else "window"
        )
        self._kind = BrowserKind(brand=build.brand, version=build.version, mode=mode, system=machine.system())
        self._given = identity.wanted(profile, self._kind)
        launchers = {flag.partition("=")[0] for flag in command if "=" in flag}
        self._launcher_chose = "--user-agent" in launchers
        if self._launcher_chose or self._given.own_to == self._kind:
            self._given = Identity(languages=self._given.languages)
        if "--accept-lang" in launchers:
            self._given = replace(self._given, languages=())
        self._has_languages = mode != "shell" or "--accept-lang" in launchers  # of its own

        flags = _flags(self._given, self._kind)
        if profile.lease and profile.lease.policy.by_person:
            # The pipe sets navigator.webdriver, but a person is driving.
            flags.append("--disable-blink-features=AutomationControlled")
        self.command = [*command[:-1], *flags, command[-1]]
        self._override = _override(self._given, self._kind)

    async def start(self, pipe: Pipe) -> None:
        """On return, the tabs have the identity. New ones get it while `SiteStorage` holds them back."""
        self._pipe = pipe
        if self._override or self._adopting:
            await pipe.admit(self)
            await pipe.call("Target.setAutoAttach", _attach_to("page"), session=self.root.decode())
        if self._adopting:
            await self._ask_for_its_own()
            if not self._override:
                pipe.dismiss(self)

    def send(self, message: bytes) -> None:
        if not message.startswith(_ATTACHED):
            return
        attached = decode(message)["params"]
        session = attached["sessionId"]
        if self._override:
            self._pipe.notify("Emulation.setUserAgentOverride", self._override, session=session)
            self._pipe.notify("Target.setAutoAttach", _attach_to("iframe"), session=session)
            if attached["targetInfo"]["url"] != "about:blank":
                self._early_tabs.add(attached["targetInfo"]["targetId"])
        if not self._first_tab.done():
            self._first_tab.set_result(session)

    def target_seen(self, info: dict[str, Any]) -> None:
        self._on_a_site |= info["type"] == "page" and info["url"].startswith("http")

    def target_gone(self, target: str) -> None:
        self._early_tabs.discard(target)

    def takes(self, paused: dict[str, Any]) -> bool:
        """Is this request dealt with? Ask before the recorder sees it, so that an adoption is committed first."""
        request, is_document = paused["request"], paused["resourceType"] == "Document"
        if not request["url"].startswith("http"):
            return False
        # What the browser asks for by itself as it starts would lack the worker's settings.
        if self._adopting and (is_document or self._on_a_site):
            self._adopt(request["headers"])
        if not (is_document and paused["frameId"] in self._early_tabs):
            return False
        self._early_tabs.remove(paused["frameId"])
        if stale := request["method"] == "GET" and self._has_stale_hints(request["headers"]):
            # Nothing has left yet, and after a redirect Chromium makes the hints anew.
            again = {"responseCode": 307, "responseHeaders": [{"name": "Location", "value": request["url"]}]}
            self._pipe.notify("Fetch.fulfillRequest", {"requestId": paused["requestId"], **again})
        return stale

    def _adopt(self, headers: dict[str, str]) -> None:
        if seen := identity.seen_in(headers, self._given):
            self._adopting = False
            spawn(self._store_writer.commit(identity.adopt, seen))

    def _has_stale_hints(self, headers: dict[str, str]) -> bool:
        is_ours = headers.get("User-Agent") == self._override["userAgent"]
        return is_ours and not client_hints.agree(headers, self._override.get("userAgentMetadata"))

    async def _ask_for_its_own(self) -> None:
        if not (self._given.user_agent or self._launcher_chose):
            own = (await self._pipe.call("Browser.getVersion"))["userAgent"]
            self._given = replace(self._given, user_agent=own, own_to=self._kind)
        if self._has_languages and not self._given.languages:
            with contextlib.suppress(CdpError, TimeoutError):  # an extension may close the first tab
                tab = await asyncio.wait_for(self._first_tab, CALL_TIMEOUT_S)
                reply = await self._pipe.call("Runtime.evaluate", _LANGUAGES, session=tab)
                languages = identity.as_sent(reply["result"].get("value", ()))
                self._given = replace(self._given, languages=languages)


def _flags(given: Identity, browser: BrowserKind) -> list[str]:
    # The headless shell sends the flag's text as it is.
    languages = identity.language_header if browser.mode == "shell" else ",".join
    values = {"user-agent": given.user_agent, "accept-lang": languages(given.languages)}
    return [f"--{name}={value}" for name, value in values.items() if value]


def _override(given: Identity, browser: BrowserKind) -> dict[str, Any]:
    """For `Emulation.setUserAgentOverride`. Empty if the flags say all."""
    override: dict[str, Any] = {}
    if given.languages and (browser.mode == "shell" or given.languages != identity.as_sent(given.languages)):
        override |= {"userAgent": "", "acceptLanguage": ",".join(given.languages)}
    if given.user_agent:
        override["userAgent"] = given.user_agent
        if hints := client_hints.metadata(given, browser):
            override["userAgentMetadata"] = hints
    return override


def _attach_to(kind: str) -> dict[str, Any]:
    return {"autoAttach": True, "waitForDebuggerOnStart": False, "flatten": True, "filter": [{"type": kind}]}
