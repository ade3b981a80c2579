"""The browser's one CDP pipe, shared between the guard and its clients. Replies are routed unparsed."""

import asyncio
import contextlib
import json
import re
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import msgspec

from profilelease.cdp.client import CALL_TIMEOUT_S, CdpError, Client, Refused, raise_if_refused
from profilelease.cdp.frames import MAX_MESSAGE_BYTES, REPLY, BrowserFramer, decode, find_session

__all__ = ["CALL_TIMEOUT_S", "CdpError", "Refused", "decode"]  # whoever uses the pipe needs these too

T = TypeVar("T")
OnEvent = Callable[[str, dict[str, Any]], None]  # its method and its parameters

MAX_CALLS_IN_FLIGHT = 50_000
MAX_POST_DATA_BYTES = 4 << 20

_ATTACHED = b'{"method":"Target.attachedToTarget"'
_DETACHED = b'{"method":"Target.detachedFromTarget"'
_NAVIGATED = b'{"method":"Page.frameNavigated"'
_DIALOG = b'{"method":"Page.javascriptDialog'
_RUN = "Runtime.runIfWaitingForDebugger"
_CONSOLES = ("Log.enable", "Runtime.enable")
_NOTHING = msgspec.Raw(b"{}")


class Overrun(ValueError):
    """A client sends calls faster than they can be answered."""


class Call(msgspec.Struct, omit_defaults=True):
    id: int
    method: str
    params: msgspec.Raw = _NOTHING
    sessionId: str | None = None


class _Reply(msgspec.Struct):
    result: msgspec.Raw = _NOTHING
    error: dict[str, Any] | None = None


class Listener(Protocol):
    """A client on the pipe, with sessions of its own."""

    root: bytes  # the session that stands in for the browser's own, or for one page's

    def send(self, message: bytes) -> None: ...


class _SettingUp(NamedTuple):
    """A new target waits for a client's word before it runs."""

    target: str
    done: asyncio.Event


class Pipe(Client, asyncio.Protocol):
    """The guard's own client, which also carries the calls of the others."""

    def __init__(
        self,
        on_event: OnEvent,
        on_close: Callable[[], None],
        on_fault: Callable[[Exception], None] | None = None,
    ) -> None:
        """`on_close` is called when we close it, before the browser can notice.

        Without `on_fault`, a message that cannot be handled breaks the pipe, and the browser sends all that is paused.
        """
        super().__init__(self._send_unless_gone)
        self._on_event, self._on_close, self._on_fault = on_event, on_close, on_fault
        self.commands = 0  # how many the clients have given, less those that only run a script
        self._framer = BrowserFramer()
        self._relayed: dict[int, tuple[Listener, int, bytes]] = {}  # -> its client, id and session
        self._owners: dict[bytes, Listener] = {}
        self._targets: dict[bytes, str] = {}  # by the clients' sessions
        self._on_browser: set[bytes] = set()  # the clients' sessions whose target is the browser itself
        self._enabled: dict[bytes, set[str]] = {}  # the domains that the clients' sessions listen to
        self._emulating: dict[
            bytes, None
        ] = {}  # the clients' sessions that have set a viewport, the latest last
        self._on_gone: dict[bytes, Callable[[], None]] = {}  # by session
        self._setting_up: dict[bytes, _SettingUp] = {}  # by session
        self._collected: dict[object, tuple[bytes, list[dict[str, Any]]]] = {}  # a session, and its events

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self.lose()

    def close(self) -> None:
        self._on_close()
        self._transport.abort()

    async def call_raw(self, method: str, *, timeout_s: float) -> bytes:
        """The result, unparsed."""
        reply = unwrap(await self.reply_to(method, None, None, timeout_s), _Reply, "result")
        raise_if_refused(method, reply.error)
        return bytes(reply.result)

    def notify(self, method: str, params: object = None, *, session: str | None = None) -> None:
        """Call, and ignore the reply."""
        self._write(self._encode(next(self._numbers), method, params, session))

    @contextlib.contextmanager
    def events_of(self, session: str) -> Iterator[list[dict[str, Any]]]:
        """Collect those of one of the guard's own sessions. Otherwise they are dropped."""
        key = object()  # two may collect those of one session
        self._collected[key] = (session.encode(), [])
        try:
            yield self._collected[key][1]
        finally:
            del self._collected[key]

    async def admit(self, client: Listener) -> None:
        client.root = (await self.call("Target.attachToBrowserTarget"))["sessionId"].encode()
        self._owners[client.root] = client
        self._on_browser.add(client.root)

    def is_on_browser(self, client: Listener, call: Call) -> bool:
        return (call.sessionId.encode() if call.sessionId else client.root) in self._on_browser

    def target_of(self, client: Listener, call: Call) -> str:
        """Empty for the browser's own session."""
        return self._targets.get(call.sessionId.encode() if call.sessionId else client.root, "")

    def emulating(self, target: str) -> str | None:
        """The client's session by which that tab has its viewport, if there is one."""
        sessions = (each for each in reversed(self._emulating) if self._targets.get(each) == target)
        return next(map(bytes.decode, sessions), None)

    async def admit_to(self, target: str, client: Listener, on_gone: Callable[[], None]) -> None:
        """As a client of that target alone."""
        client.root = (await attach(self, target, CALL_TIMEOUT_S)).encode()
        self._owners[client.root], self._on_gone[client.root] = client, on_gone
        self._targets[client.root] = target

    def dismiss(self, client: Listener) -> None:
        self._owners = {session: owner for session, owner in self._owners.items() if owner is not client}
        self._relayed = {n: entry for n, entry in self._relayed.items() if entry[0] is not client}
        self._targets = {
            session: target for session, target in self._targets.items() if session in self._owners
        }
        self._on_browser.intersection_update(self._owners)
        self._enabled = {session: each for session, each in self._enabled.items() if session in self._owners}
        for session in self._setting_up.keys() - self._owners.keys():
            self._set_up(session)
        self.notify("Target.detachFromTarget", {"sessionId": client.root.decode()})

    def report(self, targets: Collection[str], events: dict[str, dict[str, Any]]) -> None:
        """Give each client of those targets the first of these events that it listens to, as the browser would."""
        for session, domains in list(self._enabled.items()):
            method = next((each for each in events if each.partition(".")[0] in domains), None)
            if method and self._targets.get(session) in targets:
                fields = {"method": method, "params": events[method], "sessionId": session.decode()}
                self._route(json.dumps(fields, separators=(",", ":")).encode())

    async def let_run(self, session: str) -> None:
        """Let a new target run. One session's word starts a popup for all, so the guard's comes last."""
        if own := self._setting_up.pop(session.encode(), None):
            await self.call("Browser.getVersion")  # by its reply, every client has been told of the target
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CALL_TIMEOUT_S):
                    for other in [each for each in self._setting_up.values() if each.target == own.target]:
                        await other.done.wait()
        await self.call(_RUN, session=session)

    def sessions_of(self, client: Listener) -> set[str]:
        return {session.decode() for session, owner in self._owners.items() if owner is client}

    def run_new_targets_of(self, client: Listener) -> None:
        """In its place: they wait for its word, which it cannot give."""
        for session in [each for each in self._setting_up if self._owners.get(each) is client]:
            self.notify(_RUN, session=session.decode())
            self._set_up(session)

    def _set_up(self, session: bytes) -> None:
        if setting_up := self._setting_up.pop(session, None):
            setting_up.done.set()

    def relay(self, client: Listener, call: Call) -> None:
        """Raises `Overrun` if the browser is too far behind."""
        if (
            len(self._relayed) >= MAX_CALLS_IN_FLIGHT
            or self._transport.get_write_buffer_size() > MAX_MESSAGE_BYTES
        ):
            raise Overrun("too many calls are waiting for the browser")
        if call.method == "Fetch.enable":
            self._framer.keep_bodies()
        elif call.method == "Network.enable":  # or each of its events would carry a whole upload
            params = decode(bytes(call.params))
            if isinstance(params, dict) and not params.get("maxPostDataSize"):
                call.params = msgspec.Raw(
                    json.dumps(params | {"maxPostDataSize": MAX_POST_DATA_BYTES}).encode()
                )
        number, session = next(self._numbers), call.sessionId or client.root.decode()
        self._relayed[number] = (client, call.id, session.encode())
        self.commands += not call.method.startswith("Runtime.")
        call.id, call.sessionId = number, session
        self._write(msgspec.json.encode(call))
        if call.method == _RUN:
            self._set_up(session.encode())
        elif call.method == "Emulation.setDeviceMetricsOverride" and session.encode() in self._targets:
            others = [each for each in self._emulating if each in self._targets and each != session.encode()]
            self._emulating = dict.fromkeys([*others, session.encode()])
        elif call.method in _CONSOLES and session.encode() in self._targets:
            self._enabled.setdefault(session.encode(), set()).add(call.method.partition(".")[0])

    def _encode(self, number: int, method: str, params: object, session: str | None) -> bytes:
        return msgspec.json.encode(
            Call(number, method, msgspec.Raw(msgspec.json.encode(params or {})), session)
        )

    async def _send_unless_gone(self, message: bytes) -> None:
        if self._transport.is_closing():
            raise CdpError("The browser has gone.")
        self._write(message)

    def _write(self, message: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(message + b"\0")

    def data_received(self, data: bytes) -> None:
        try:
            messages = self._framer.feed(data)
        except ValueError:
            return self.close()
        for message in messages:
            try:
                self._route(message)
            except Exception as error:
                if self._on_fault is None:
                    raise
                self._on_fault(error)
        return None

    def _route(self, message: bytes) -> None:
        tail = find_session(message)
        if reply := REPLY.match(message):
            if entry := self._relayed.pop(int(reply[1]), None):
                client, own_id, _ = entry
                client.send(b'{"id":%d%b' % (own_id, _as_seen_by(client, message, tail)[reply.end() :]))
            else:
                self.take(message)
        elif tail is None:
            event = decode(message)
            if message.startswith(_DETACHED):
                self._on_gone.pop(event["params"]["sessionId"].encode(), lambda: None)()
            self._on_event(event.get("method", ""), event.get("params", {}))
        elif owner := self._owners.get(tail[1]):
            if message.startswith((_ATTACHED, _DETACHED)):
                self._track(owner, decode(message)["params"], message.startswith(_ATTACHED))
            elif message.startswith(_NAVIGATED):
                self._on_event("Page.frameNavigated", decode(message)["params"])
            elif message.startswith(_DIALOG) and (target := self._targets.get(tail[1])):
                self._on_event(decode(message)["method"], {"targetId": target})
            owner.send(_as_seen_by(owner, message, tail))
        else:
            for session, events in self._collected.values():
                if session == tail[1]:
                    events.append(decode(message))

    def _track(self, client: Listener, params: dict[str, Any], attached: bool) -> None:
        session = params["sessionId"].encode()
        if attached:
            info = params.get("targetInfo", {})
            self._owners[session], self._targets[session] = client, info.get("targetId", "")
            if info.get("type") == "browser":
                self._on_browser.add(session)
            if params.get("waitingForDebugger"):
                self._setting_up[session] = _SettingUp(info["targetId"], asyncio.Event())
        else:
            self._set_up(session)
            self._owners.pop(session, None)
            self._targets.pop(session, None)
            self._on_browser.discard(session)
            self._enabled.pop(session, None)
            # Calls on a session that has gone are never answered. Leave the recent ones, whose errors may follow.
            if len(self._relayed) > MAX_CALLS_IN_FLIGHT // 100:
                self._relayed = {n: entry for n, entry in self._relayed.items() if entry[2] in self._owners}


@contextlib.asynccontextmanager
async def attached(pipe: Pipe, target: str, timeout_s: float) -> AsyncIterator[str]:
    """A session of the guard's own on a page."""
    session = await attach(pipe, target, timeout_s)
    try:
        yield session
    finally:
        pipe.notify("Target.detachFromTarget", {"sessionId": session})


async def attach(pipe: Pipe, target: str, timeout_s: float) -> str:
    reply = await pipe.call(
        "Target.attachToTarget", {"targetId": target, "flatten": True}, timeout_s=timeout_s
    )
    return str(reply["sessionId"])


def _as_seen_by(client: Listener, message: bytes, tail: re.Match[bytes] | None) -> bytes:
    return message[: tail.start()] + b"}" if tail and tail[1] == client.root else message


def unwrap(message: bytes, envelope: type[T], payload: str) -> T:
    """Parse all but the field `payload`. Raises ValueError or msgspec.DecodeError."""
    try:
        return msgspec.json.decode(message, type=envelope)
    except msgspec.DecodeError:  # even in what it only skips, msgspec refuses a lone surrogate
        fields = decode(message)
        if isinstance(fields, dict) and payload in fields:
            fields[payload] = msgspec.Raw(json.dumps(fields[payload]).encode())
        return msgspec.convert(fields, envelope)
