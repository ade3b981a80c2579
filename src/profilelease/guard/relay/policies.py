"""Who may be a client of the relay: which of its calls reach the browser, and what it is shown in return."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from profilelease.cdp import frames
from profilelease.core import outsiders
from profilelease.guard.cdp_pipe import Call, Pipe, decode
from profilelease.guard.confinement import Confinement
from profilelease.protocol import transfers, wire
from profilelease.protocol.calls import CDP_PREFIX, USED_TAB
from profilelease.protocol.errors import BrowserUnavailable, Busy, InvalidInput, ProfileLeaseError

MAX_CLIENTS = 32
MAX_VIEWERS = 4

# Not even Page.enable: it would keep open a dialog that the browser dismisses when nobody listens.
_LOOKS = frozenset(
    {
        USED_TAB,
        "Browser.getVersion",
        "Page.getLayoutMetrics",
        "Page.screencastFrameAck",
        "Page.startScreencast",
        "Page.stopScreencast",
        "Target.attachToTarget",
        "Target.setDiscoverTargets",
    }
)
_ABOUT_TARGETS_OR_FILES = re.compile(rb'\{("method":"Target\.|"id":-?\d+,"result":\{"(targetInfos?|path)":)')


class Policy:
    """One for each client. This one is a local worker's, which may call anything and is shown everything."""

    acts = True  # what it sends is the worker's doing, and it takes one of the worker's places

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self.show = send

    @staticmethod
    def check_room(taken: int) -> None:
        if taken >= MAX_CLIENTS:
            why = f"The browser has {MAX_CLIENTS} clients already. Disconnect one."
            raise BrowserUnavailable(why, for_token=why)

    def refusal_of(self, call: Call) -> bytes | None:
        """None leaves the call as it may be sent."""
        return None

    def failure(self, call: Call, error: ProfileLeaseError) -> bytes:
        code = error.code if call.method.startswith(CDP_PREFIX) else frames.REFUSED
        return frames.refusal(
            call.id, call.sessionId, f"{wire.error_name(error)}: {self._words(error)}", code
        )

    def leave(self) -> None:
        pass

    def _words(self, error: ProfileLeaseError) -> str:
        return str(error)


class ViewerPolicy(Policy):
    """Watches the lease: it can list the tabs and see their pictures."""

    acts = False

    @staticmethod
    def check_room(taken: int) -> None:
        if taken >= MAX_VIEWERS:
            raise Busy(f"{MAX_VIEWERS} people are watching this lease already. Try again when one has left.")

    def refusal_of(self, call: Call) -> bytes | None:
        if call.method in _LOOKS:
            return None
        return frames.refusal(call.id, call.sessionId, "A viewer can only look.")


class PersonPolicy(Policy):
    """The server of a person who has the task's tab. The lease and the browser as a whole stay the worker's."""

    def refusal_of(self, call: Call) -> bytes | None:
        if call.method in _LOOKS or not call.method.startswith((CDP_PREFIX, "Browser.")):
            return None
        return frames.refusal(call.id, call.sessionId, "A person has only the tabs.")


class _Session(NamedTuple):
    target: dict[str, Any]
    parent: str | None  # None is the client's root


class OutsiderPolicy(Policy):
    """A worker that is kept from this host's files and network."""

    def __init__(
        self, confinement: Confinement, pipe: Pipe, root: Callable[[], str], send: Callable[[bytes], None]
    ) -> None:
        super().__init__(self._show)
        self._confinement, self._pipe, self._root, self._send = confinement, pipe, root, send
        self._sessions: dict[str, _Session] = {}  # those that it has been told of, and may use
        self._hears_downloads_on: str | None = None

    def leave(self) -> None:
        self._confinement.download_listeners.discard(self._tell_of_download)

    def refusal_of(self, call: Call) -> bytes | None:
        if call.method.startswith(CDP_PREFIX):  # the guard's, which checks them itself
            return None
        if call.sessionId and not self._may_use(call.sessionId):
            return _no_session(call.id, call.sessionId)
        try:
            self._check(call)
        except ProfileLeaseError as error:
            return self.failure(call, error)
        return None

    def _words(self, error: ProfileLeaseError) -> str:
        return error.for_token or str(error)

    def _check(self, call: Call) -> None:
        on_browser = not call.sessionId or self._sessions[call.sessionId].target["type"] == "browser"
        outsiders.check_method(call.method, on_browser=on_browser)
        rule = outsiders.RULES.get(call.method)
        if call.method in transfers.SETS_DOWNLOADS:
            _context(_params(call))
        elif rule or call.method in transfers.NAMES_FILES:
            params = rule(_params(call)) if rule else self._with_paths(call.method, _params(call))
            if call.method == "Target.createTarget":
                self._confinement.before_new_tab(_context(params))
            elif call.method == "Target.attachToTarget" and str(params.get("targetId")) in self._barred:
                raise InvalidInput("A remote lease attaches only to pages of the web and to their workers.")
            # Written anew, so that the browser reads what was checked even if a key was there twice.
            call.params = msgspec.Raw(json.dumps(params).encode())

    async def set_downloads(self, call: Call) -> dict[str, Any]:
        """Whatever folder the client names, they go to the lease's."""
        params, session = _params(call), self._sessions.get(call.sessionId or "")
        context = _context(session.target if session and call.method.startswith("Page.") else params)
        allow = params.get("behavior") in ("allow", "allowAndName")
        self._hears_downloads_on = call.sessionId
        if allow or params.get("eventsEnabled"):
            self._confinement.download_listeners.add(self._tell_of_download)
        await self._confinement.set_downloads(context, allow=allow)
        return {}

    def _show(self, message: bytes) -> None:
        """Pass the browser's message on, without what it says of barred targets or of this host's paths."""
        if (session := frames.find_session(message)) and not self._may_use(session[1].decode()):
            if reply := frames.REPLY.match(message):
                self._send(_no_session(int(reply[1]), session[1].decode()))
        elif not _ABOUT_TARGETS_OR_FILES.match(message):
            self._send(message)
        elif self._censor(fields := decode(message)):
            self._send(json.dumps(fields, separators=(",", ":")).encode())

    @property
    def _barred(self) -> set[str]:
        return self._confinement.barred

    def _may_use(self, session: str) -> bool:
        known = self._sessions.get(session)
        if known and known.target["targetId"] in self._barred:
            self._detach(session, self._sessions.pop(session).parent)
        return session in self._sessions

    def _detach(self, session: str, parent: str | None) -> None:
        self._pipe.notify("Target.detachFromTarget", {"sessionId": session}, session=parent or self._root())

    def _censor(self, fields: dict[str, Any]) -> bool:
        """False if nothing of the message may be shown."""
        body, bars = fields.get("params") or fields["result"], self._confinement.bars
        barred = "targetInfo" in body and bars(body["targetInfo"])
        if fields.get("method") == "Target.attachedToTarget":
            if barred:
                self._detach(body["sessionId"], fields.get("sessionId"))
            else:
                self._sessions[body["sessionId"]] = _Session(body["targetInfo"], fields.get("sessionId"))
        elif fields.get("method") == "Target.detachedFromTarget":
            self._sessions.pop(body["sessionId"], None)
        elif "targetInfos" in body:
            body["targetInfos"] = [info for info in body["targetInfos"] if not bars(info)]
        elif "path" in body:
            body["path"] = self._confinement.transfers.name_of_upload(body["path"])
        elif barred and "id" in fields:  # a call must have its answer
            body["targetInfo"] |= {"url": "", "title": ""}
            return True
        return not barred

    def _with_paths(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        part = transfers.part_with_files(method, params)
        if "files" in part:
            names = part["files"] if isinstance(part["files"], list) else [None]
            part["files"] = [str(self._confinement.transfers.path_of_upload(name)) for name in names]
        return params

    def _tell_of_download(self, method: str, params: dict[str, Any]) -> None:
        session = self._hears_downloads_on
        address = {"sessionId": session} if session in self._sessions else {}
        self._send(
            json.dumps({"method": method, "params": params, **address}, separators=(",", ":")).encode()
        )


def _no_session(number: int, session: str) -> bytes:
    """As the browser says it, for tools expect this of a tab that has closed."""
    return frames.refusal(number, session, "Session with given id not found.", frames.NO_SESSION)


def _params(call: Call) -> dict[str, Any]:
    params = decode(bytes(call.params))
    if not isinstance(params, dict):
        raise InvalidInput(f"The parameters of {call.method} must be an object.")
    return params


def _context(params: dict[str, Any]) -> str | None:
    context = params.get("browserContextId")
    if not isinstance(context, str | None):
        raise InvalidInput("`browserContextId` must be text.")
    return context
