"""The browser's one CDP pipe, shared between the guard and its clients. Replies are routed unparsed."""

import asyncio
import contextlib
import itertools
import json
import re
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import msgspec

from profilelease.core.errors import BrowserUnavailable
from profilelease.guard.cdp_framing import MAX_MESSAGE_BYTES, BrowserFramer, find_session

T = TypeVar("T")

MAX_CALLS_IN_FLIGHT = 50_000
MAX_POST_DATA_BYTES = 4 << 20
CALL_TIMEOUT_S = 30.0

_REPLY = re.compile(rb'\{"id":(\d+)')
_ATTACHED = b'{"method":"Target.attachedToTarget"'
_DETACHED = b'{"method":"Target.detachedFromTarget"'
_NAVIGATED = b'{"method":"Page.frameNavigated"'
_RUN = "Runtime.runIfWaitingForDebugger"
_NOTHING = msgspec.Raw(b"{}")


class Call(msgspec.Struct, omit_defaults=True):
    id: int
    method: str
    params: msgspec.Raw = _NOTHING
    sessionId: str | None = None


class _Reply(msgspec.Struct):
    result: msgspec.Raw = _NOTHING
    error: dict[str, Any] | None = None


class CdpError(BrowserUnavailable):
    """The browser refused a call, did not answer it in time, or is gone."""


class Refused(CdpError):
    """The browser answered with an error."""


class Client(Protocol):
    root: bytes  # the session that stands in for the browser's own, or for one page's

    def send(self, message: bytes) -> None: ...


class _SettingUp(NamedTuple):
    """A new target waits for a client's word before it runs."""

    target: str
    done: asyncio.Event


class Pipe(asyncio.Protocol):
    def __init__(self) -> None:
        self.on_event: Callable[[str, dict[str, Any]], None] = lambda method, params: None
        self.on_close: Callable[[], None] = lambda: None  # by us, before the browser can notice
        self._framer = BrowserFramer()
        self._ids = itertools.count(1)
        self._own_calls: dict[int, asyncio.Future[bytes]] = {}
        self._relayed: dict[int, tuple[Client, int, bytes]] = {}  # -> its client, id and session
        self._owners: dict[bytes, Client] = {}
        self._targets: dict[bytes, str] = {}  # by the clients' sessions
        self._on_browser: set[bytes] = set()  # the clients' sessions whose target is the browser itself
        self._on_gone: dict[bytes, Callable[[], None]] = {}  # by session
        self._setting_up: dict[bytes, _SettingUp] = {}  # by session
        self._collected: dict[bytes, list[dict[str, Any]]] = {}  # by session

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        for future in self._own_calls.values():
            if not future.done():
                future.set_exception(CdpError("The browser has gone."))

    def close(self) -> None:
        self.on_close()
        self._transport.abort()

    async def call_raw(
        self,
        method: str,
        params: object = None,
        *,
        session: str | None = None,
        timeout_s: float = CALL_TIMEOUT_S,
    ) -> bytes:
        if self._transport.is_closing():
            raise CdpError("The browser has gone.")
        number = self.notify(method, params, session=session)
        self._own_calls[number] = future = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(timeout_s):
                reply = unwrap(await future, _Reply, "result")
        except TimeoutError:
            raise CdpError(f"The browser did not answer {method} in {timeout_s:g} s.") from None
        finally:
            del self._own_calls[number]
        if reply.error:
            raise Refused(f"The browser refused {method}: {reply.error.get('message')}")
        return bytes(reply.result)

    async def call(
        self,
        method: str,
        params: object = None,
        *,
        session: str | None = None,
        timeout_s: float = CALL_TIMEOUT_S,
    ) -> Any:
        return decode(await self.call_raw(method, params, session=session, timeout_s=timeout_s))

    def notify(self, method: str, params: object = None, *, session: str | None = None) -> int:
        """Call, and ignore the reply."""
        number = next(self._ids)
        self._write(Call(number, method, msgspec.Raw(msgspec.json.encode(params or {})), session))
        return number

    @contextlib.contextmanager
    def events_of(self, session: str) -> Iterator[list[dict[str, Any]]]:
        """Collect those of one of the guard's own sessions. Otherwise they are dropped."""
        try:
            yield self._collected.setdefault(session.encode(), [])
        finally:
            del self._collected[session.encode()]

    async def admit(self, client: Client) -> None:
        client.root = (await self.call("Target.attachToBrowserTarget"))["sessionId"].encode()
        self._owners[client.root] = client
        self._on_browser.add(client.root)

    def is_on_browser(self, client: Client, call: Call) -> bool:
        return (call.sessionId.encode() if call.sessionId else client.root) in self._on_browser

    def target_of(self, client: Client, call: Call) -> str:
        """Empty for the browser's own session."""
        return self._targets.get(call.sessionId.encode() if call.sessionId else client.root, "")

    async def admit_to(self, target: str, client: Client, on_gone: Callable[[], None]) -> None:
        """As a client of that target alone."""
        attached = await self.call("Target.attachToTarget", {"targetId": target, "flatten": True})
        client.root = attached["sessionId"].encode()
        self._owners[client.root], self._on_gone[client.root] = client, on_gone
        self._targets[client.root] = target

    def dismiss(self, client: Client) -> None:
        self._owners = {session: owner for session, owner in self._owners.items() if owner is not client}
        self._relayed = {n: entry for n, entry in self._relayed.items() if entry[0] is not client}
        self._targets = {
            session: target for session, target in self._targets.items() if session in self._owners
        }
        self._on_browser.intersection_update(self._owners)
        for session in self._setting_up.keys() - self._owners.keys():
            self._set_up(session)
        self.notify("Target.detachFromTarget", {"sessionId": client.root.decode()})

    async def let_run(self, session: str) -> None:
        """Let a new target run. One session's word starts a popup for all, so the guard's comes last."""
        if own := self._setting_up.pop(session.encode(), None):
            await self.call("Browser.getVersion")  # by its reply, every client has been told of the target
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CALL_TIMEOUT_S):
                    for other in [each for each in self._setting_up.values() if each.target == own.target]:
                        await other.done.wait()
        await self.call(_RUN, session=session)

    def _set_up(self, session: bytes) -> None:
        if setting_up := self._setting_up.pop(session, None):
            setting_up.done.set()

    def relay(self, client: Client, call: Call) -> None:
        """Raises ValueError if the browser is too far behind."""
        if (
            len(self._relayed) >= MAX_CALLS_IN_FLIGHT
            or self._transport.get_write_buffer_size() > MAX_MESSAGE_BYTES
        ):
            raise ValueError("too many calls are waiting for the browser")
        if call.method == "Fetch.enable":
            self._framer.keep_bodies()
        elif call.method == "Network.enable":  # or each of its events would carry a whole upload
            params = decode(bytes(call.params))
            if isinstance(params, dict) and not params.get("maxPostDataSize"):
                call.params = msgspec.Raw(
                    json.dumps(params | {"maxPostDataSize": MAX_POST_DATA_BYTES}).encode()
                )
        number, session = next(self._ids), call.sessionId or client.root.decode()
        self._relayed[number] = (client, call.id, session.encode())
        call.id, call.sessionId = number, session
        self._write(call)
        if call.method == _RUN:
            self._set_up(session.encode())

    def _write(self, call: Call) -> None:
        if not self._transport.is_closing():
            self._transport.write(msgspec.json.encode(call) + b"\0")

    def data_received(self, data: bytes) -> None:
        try:
            messages = self._framer.feed(data)
        except ValueError:
            return self.close()
        for message in messages:
            self._route(message)
        return None

    def _route(self, message: bytes) -> None:
        tail = find_session(message)
        if reply := _REPLY.match(message):
            number = int(reply[1])
            if entry := self._relayed.pop(number, None):
                client, own_id, _ = entry
                client.send(b'{"id":%d%b' % (own_id, _as_seen_by(client, message, tail)[reply.end() :]))
            elif (future := self._own_calls.get(number)) and not future.done():
                future.set_result(message)
        elif tail is None:
            event = decode(message)
            if message.startswith(_DETACHED):
                self._on_gone.pop(event["params"]["sessionId"].encode(), lambda: None)()
            self.on_event(event.get("method", ""), event.get("params", {}))
        elif owner := self._owners.get(tail[1]):
            if message.startswith((_ATTACHED, _DETACHED)):
                self._track(owner, decode(message)["params"], message.startswith(_ATTACHED))
            elif message.startswith(_NAVIGATED):
                self.on_event("Page.frameNavigated", decode(message)["params"])
            owner.send(_as_seen_by(owner, message, tail))
        elif tail[1] in self._collected:
            self._collected[tail[1]].append(decode(message))

    def _track(self, client: Client, params: dict[str, Any], attached: bool) -> None:
        session = params["sessionId"].encode()
        if attached:
            self._owners[session], self._targets[session] = (
                client,
                params.get("targetInfo", {}).get("targetId", ""),
            )
            if params.get("targetInfo", {}).get("type") == "browser":
                self._on_browser.add(session)
            if params.get("waitingForDebugger"):
                self._setting_up[session] = _SettingUp(params["targetInfo"]["targetId"], asyncio.Event())
        else:
            self._set_up(session)
            self._owners.pop(session, None)
            self._targets.pop(session, None)
            self._on_browser.discard(session)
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


def _as_seen_by(client: Client, message: bytes, tail: re.Match[bytes] | None) -> bytes:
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


def decode(message: bytes) -> Any:
    # Not msgspec: a page can put a lone surrogate in its title, which only `json` accepts.
    return json.loads(message)
