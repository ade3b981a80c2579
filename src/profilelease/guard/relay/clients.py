"""The relay: each CDP client gets a session of the browser that behaves as the browser's own connection."""

import asyncio
import contextlib
import os
import re
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import msgspec

from profilelease.browsers import own_proxies
from profilelease.cdp import frames
from profilelease.core.writes import actions
from profilelease.core.writes.typed import Typed
from profilelease.guard.browser.lifecycle import Browser
from profilelease.guard.browser.process import BrowserProcess
from profilelease.guard.cdp_pipe import MAX_CALLS_IN_FLIGHT, Call, Overrun, decode, unwrap
from profilelease.guard.lifetime import spawn
from profilelease.guard.relay.policies import OutsiderPolicy, PersonPolicy, Policy, ViewerPolicy
from profilelease.guard.relay.standby import ABOUT_SETTINGS, Settings, Standby
from profilelease.guard.store_writer import Warnings
from profilelease.guard.task_state import Caller
from profilelease.protocol import transfers
from profilelease.protocol.calls import CDP_PREFIX, USED_TAB
from profilelease.protocol.errors import BrowserUnavailable, Busy, InvalidInput, ProfileLeaseError
from profilelease.protocol.wire import Message

MarkCall = Callable[[str, Any, Caller], Awaitable[Message]]

RESIZING_S = 0.02  # between two looks at whether a page has its size again
MAX_SLOW_CALLS = 1024  # for each client: those that wait for the guard

# Closing the last tab costs Chromium its session cookies. The jar looks before that, and mends it before the next.
_TAB_METHODS = ("Target.closeTarget", "Page.close", "Target.createTarget")
_BROKEN = (ValueError, msgspec.DecodeError, RecursionError)
_PAUSED_READ = re.compile(rb'"method":"(GET|HEAD|OPTIONS)"')  # inside a string, a quote is escaped
_NEW_CONTEXT = (
    "The worker made a new browser context, as browser.new_context() and browser.new_page() do. It is logged "
    "out, and nothing in it is saved. For the profile's login, use browser.contexts[0].new_page(), or launch "
    "with launch_persistent_context(**lease.playwright_options)."
)
_OWN_PROXY = (
    "A context cannot have a proxy of its own. Leave the option out. Playwright also makes one for "
    "client_certificates: see docs/guides/tools.md#client-certificates."
)
_REWRITE = (
    "Under approve, read_only or a list of hosts this {method} is refused, because it could change a request after "
    "the guard has judged it. Change requests on a page's own session, as page.route does."
)


class Relay:
    def __init__(
        self,
        browser: Browser,
        mark: MarkCall,
        proxy_url: str,
        warnings: Warnings,
        *,
        no_rewrites: bool = False,
    ) -> None:
        """`no_rewrites` is for a lease that promises that certain writes do not leave."""
        self.no_rewrites = no_rewrites
        self.browser, self.mark, self.proxy_url, self.warnings = browser, mark, proxy_url, warnings
        self.clients: set[RelayClient] = set()
        self.typed: Typed | None = None  # during a hand-off

    def check_room(self, kind: type[Policy] = Policy) -> None:
        if self.typed and not kind.acts:
            raise Busy("A person has this task's tab, and may be typing a password. That cannot be watched.")
        kind.check_room(sum(client.policy.acts == kind.acts for client in self.clients))

    def hand_off(self, typed: Typed) -> None:
        """Until `take_back`, only a person's commands reach the browser. Whoever watches has to leave."""
        if self.typed is None:
            self.typed = typed
            for client in list(self.clients):
                client.stand_by(typed) if client.policy.acts else client.leave()

    def take_back(self) -> None:
        self.typed = None
        for client in list(self.clients):
            client.go_on()

    async def admit(
        self,
        running: BrowserProcess,
        send: Callable[[bytes], None],
        hang_up: Callable[[], None],
        *,
        target: str | None = None,
        attached: bool = True,
        kind: type[Policy] = Policy,
    ) -> "RelayClient":
        """A client of the browser, or of one `target`. One that is not `attached` has launched it, with its proxy."""
        self.check_room(kind)
        pipe = running.pipe
        if running.confinement and kind is Policy:
            policy: Policy = OutsiderPolicy(running.confinement, pipe, lambda: client.root.decode(), send)
        else:
            policy = kind(send)
        client = RelayClient(self, running, policy, hang_up, attached=attached and kind.acts)
        self.clients.add(client)  # before the wait, in which another could take its place
        if self.typed and kind is Policy:
            client.stand_by(self.typed)
        try:
            await (pipe.admit_to(target, client, client.leave) if target else pipe.admit(client))
        except BaseException:
            self.clients.discard(client)
            raise
        running.exited.add_done_callback(client.leave)
        return client


class RelayClient:
    """One CDP client, on whatever transport."""

    def __init__(
        self,
        relay: Relay,
        running: BrowserProcess,
        policy: Policy,
        hang_up: Callable[[], None],
        *,
        attached: bool,
    ) -> None:
        self.root, self.policy = b"", policy
        self._attached = attached
        self._delayed: deque[Call] | None = None  # behind an input that waits, or a person
        self._settings = Settings(running.pipe, self)
        self._standby: Standby | None = None
        self._browser = relay.browser
        self._relay, self._running, self._hang_up = relay, running, hang_up
        self._slow_calls: set[asyncio.Task[None]] = set()

    def stand_by(self, typed: Typed) -> None:
        self._standby = Standby(self._running.pipe, self, self._settings, typed)
        self._delayed = self._delayed or deque()

    def go_on(self) -> None:
        if standby := self._standby:
            self._standby = None
            for message in standby.end():
                self._deliver(message)
            self._dispatch_delayed()

    def send(self, message: bytes) -> None:
        if self._standby:
            if shown := self._standby.shown(message):
                self._deliver(shown)
            return
        paused = self._attached and message.startswith(frames.PAUSED)
        if paused and (self._browser.recorder.classifier.link_rules or not _PAUSED_READ.search(message)):
            spawn(self._show_paused(message))
        else:
            self._deliver(message)

    def _deliver(self, message: bytes) -> None:
        self._running.scratch.deliver(message, self.root, self.policy.show)

    async def _show_paused(self, message: bytes) -> None:
        await self._browser.recorder.unwatched.shown_to_client(decode(message)["params"])
        self._deliver(message)

    def leave(self, _exited: object = None) -> None:
        if self in self._relay.clients:
            self._running.exited.remove_done_callback(self.leave)
            self._relay.clients.remove(self)
            self._running.pipe.dismiss(self)
            self.policy.leave()
            self._hang_up()

    def received(self, message: bytes) -> None:
        """A malformed call is answered with an error. A client that has too many waiting is disconnected."""
        try:
            if self in self._relay.clients:
                self._dispatch(_read(message))
        except Overrun:
            self.leave()
        except _BROKEN as error:
            self.send(frames.refusal_unread(message, str(error)))

    def _dispatch(self, call: Call) -> None:
        """In the order in which they came. Only a mark passes a person, since it may withdraw their question."""
        if self._delayed is None and self.policy.acts and (delay_s := self._delay_s(call)):
            self._delayed = deque()
            asyncio.get_running_loop().call_later(delay_s, self._dispatch_delayed)
        if self._delayed is None or (self._standby and call.method.startswith(CDP_PREFIX)):
            self._dispatch_now(call)
        elif len(self._delayed) < MAX_CALLS_IN_FLIGHT:
            self._delayed.append(call)
        else:
            raise Overrun("too many calls are waiting")

    def _delay_s(self, call: Call) -> float:
        for_replays_s = self._browser.recorder.replays.input_delay_s() if actions.is_input(call.method) else 0
        return for_replays_s or (RESIZING_S if self._browser.screenshots.is_resizing else 0)

    def _dispatch_delayed(self) -> None:
        if self._standby:
            return
        if self._browser.screenshots.is_resizing:
            asyncio.get_running_loop().call_later(RESIZING_S, self._dispatch_delayed)
            return
        delayed, self._delayed = self._delayed, None
        try:
            for call in delayed or ():
                if self in self._relay.clients:
                    self._dispatch_now(call)
        except _BROKEN:
            self.leave()

    def _dispatch_now(self, call: Call) -> None:
        if refusal := self.policy.refusal_of(call):
            self.send(refusal)
            return
        if call.method == USED_TAB and isinstance(self.policy, ViewerPolicy | PersonPolicy):
            self._reply(call, {"targetId": self._browser.recorder.activity.used_tab})
            return
        if not self.policy.acts:  # the guard takes no note of it
            self._running.pipe.relay(self, call)
            return
        if call.method.startswith(CDP_PREFIX):
            params = decode(bytes(call.params))
            self._in_background(partial(self._answer, partial(self._mark, params)), call)
            return
        if self._relay.no_rewrites and self._could_rewrite(call):
            self._fail(call, InvalidInput(_REWRITE.format(method=call.method)))
            return
        target = self._running.pipe.target_of(self, call)
        if why := self._browser.recorder.off_list.command(call, target):
            self._fail(call, InvalidInput(why))
            return
        if call.method in ABOUT_SETTINGS:
            self._settings.note(call)
        elif self._relay.typed and actions.is_input(call.method):
            self._relay.typed.note_input(call.method, decode(bytes(call.params)))
        self._browser.note_command(call, target)
        if isinstance(self.policy, OutsiderPolicy) and call.method in transfers.SETS_DOWNLOADS:
            self._in_background(partial(self._answer, self.policy.set_downloads), call)
        elif self._attached and call.method in actions.COOKIE_READS:
            self._in_background(self._relay_cookie_read, call)
        elif call.method in _TAB_METHODS:
            self._in_background(self._relay_after_cookies, call)
        elif call.method == "Browser.close":
            # No sign of success: Playwright sends it when its worker is killed, too.
            self._reply(call, {})
            spawn(self._browser.close(self._running))
        elif call.method == "Extensions.loadUnpacked":
            self._load_extension(call)
        elif call.method != "Target.createBrowserContext":
            self._running.pipe.relay(self, call)
        elif self._keep_behind_gate(call):
            spawn(self._relay.warnings.give("logged_out_context", _NEW_CONTEXT))
            self._running.pipe.relay(self, call)

    def _could_rewrite(self, call: Call) -> bool:
        on_browser = self._running.pipe.is_on_browser(self, call)
        return actions.could_rewrite(call.method, lambda: decode(bytes(call.params)), on_browser=on_browser)

    def _in_background(self, answer: Callable[[Call], Coroutine[Any, Any, None]], call: Call) -> None:
        if len(self._slow_calls) >= MAX_SLOW_CALLS:
            self._fail(
                call, Busy(f"{MAX_SLOW_CALLS} calls wait for the guard already. Wait for their answers.")
            )
            return
        self._slow_calls.add(task := spawn(answer(call)))
        task.add_done_callback(self._slow_calls.remove)

    async def _relay_after_cookies(self, call: Call) -> None:
        tab = ""
        if call.method == "Target.closeTarget":
            with contextlib.suppress(*_BROKEN):  # the browser says what is wrong with them
                tab = msgspec.json.decode(call.params, type=dict[str, str]).get("targetId", "")
                await self._browser.leave_tab(self._running, tab)
        with contextlib.suppress(ProfileLeaseError):  # the next mark reports it
            await self._browser.save_cookies_of(self._running)
        self._relay_late(call)
        if tab:
            spawn(self._browser.see_tab_close(self._running, tab))

    async def _relay_cookie_read(self, call: Call) -> None:
        try:
            await self._browser.recorder.unwatched.cookies_asked_for()
        except ProfileLeaseError as error:
            self._fail(call, error)
        else:
            self._relay_late(call)

    def _relay_late(self, call: Call) -> None:
        try:
            if self in self._relay.clients:
                self._running.pipe.relay(self, call)
        except ValueError:
            self.leave()

    def _load_extension(self, call: Call) -> None:
        params = msgspec.json.decode(call.params, type=dict[str, Any] | None) or {}
        try:
            own_proxies.refuse_extension(str(params.get("path")))
        except BrowserUnavailable as error:
            self._fail(call, error)
        else:
            self._running.pipe.relay(self, call)

    def _keep_behind_gate(self, call: Call) -> bool:
        params = msgspec.json.decode(call.params, type=dict[str, Any] | None) or {}
        params.pop("proxyBypassList", None)
        if params.pop("proxyServer", None) not in (None, self._relay.proxy_url):
            self._fail(call, BrowserUnavailable(_OWN_PROXY, for_token=_OWN_PROXY))
            return False
        call.params = msgspec.Raw(msgspec.json.encode(params))
        return True

    async def _mark(self, params: Any, call: Call) -> Message:
        method = call.method.removeprefix(CDP_PREFIX)
        return await self._relay.mark(method, params or {}, lambda: self in self._relay.clients)

    async def _answer(self, work: Callable[[Call], Awaitable[Message]], call: Call) -> None:
        try:
            self._reply(call, await work(call))
        except ProfileLeaseError as error:
            self._fail(call, error)

    def _fail(self, call: Call, error: ProfileLeaseError) -> None:
        self.send(self.policy.failure(call, error))

    def _reply(self, call: Call, result: Message) -> None:
        self.send(frames.reply(call.id, call.sessionId, result))


def _read(message: bytes) -> Call:
    frames.check_size(message)
    call = unwrap(message, Call, "params")
    frames.check_size(params := bytes(call.params))  # they may have been written anew
    frames.check_params(params)
    return call


class Launcher(asyncio.Protocol):
    """A client on the two pipes that the shim has handed over. Nothing passes through the shim itself."""

    def __init__(self) -> None:
        self.gone = asyncio.Event()
        self._framer = frames.Framer()
        self._reader: asyncio.BaseTransport | None = None

    async def connect(self, relay: Relay, running: BrowserProcess, read_fd: int, write_fd: int) -> None:
        loop = asyncio.get_running_loop()
        self._writer, _ = await loop.connect_write_pipe(
            asyncio.Protocol, os.fdopen(os.dup(write_fd), "wb", 0)
        )
        self._client = await relay.admit(running, self._send, self.hang_up, attached=False)
        await loop.connect_read_pipe(lambda: self, os.fdopen(os.dup(read_fd), "rb", 0))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._reader = transport

    def data_received(self, data: bytes) -> None:
        try:
            for message in self._framer.feed(data):
                self._client.received(message)
        except ValueError:
            self._client.leave()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.gone.is_set():
            self._client.leave()

    def _send(self, message: bytes) -> None:
        if self.gone.is_set():
            return
        if self._writer.is_closing() or self._writer.get_write_buffer_size() > frames.MAX_MESSAGE_BYTES:
            self._client.leave()
        else:
            self._writer.write(message + b"\0")

    def hang_up(self) -> None:
        """Its session stays until the browser goes, and with that its viewport, for the last screenshot."""
        self.gone.set()
        self._writer.close()
        if self._reader:  # the browser may go before the launcher is connected
            self._reader.close()
