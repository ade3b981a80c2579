"""A worker's CDP client while a person has the tab: the little that it is told, and what is done in its place."""

import json
from typing import Any

from msgspec import Raw

from profilelease.cdp import frames
from profilelease.core.writes.typed import Typed
from profilelease.guard.cdp_pipe import Call, Listener, Pipe, decode

MAX_SETTINGS = 256  # past this many, those of closed tabs are dropped

# The worker's tool needs these to know its tabs, frames and scripts afterwards. Any other event could hold what
# the person types: a request's body, a line on the console, a frame of a video, or the answer to a dialog.
_TOLD = frozenset(
    """Browser.downloadProgress DOM.documentUpdated Inspector.detached Inspector.targetCrashed
    Network.loadingFailed Network.loadingFinished Page.documentOpened Page.domContentEventFired
    Page.frameAttached Page.frameDetached Page.frameNavigated Page.frameStartedLoading Page.frameStoppedLoading
    Page.frameSubtreeWillBeDetached Page.javascriptDialogClosed Page.lifecycleEvent Page.loadEventFired
    Page.navigatedWithinDocument Page.windowOpen Runtime.executionContextCreated
    Runtime.executionContextDestroyed Runtime.executionContextsCleared Target.attachedToTarget
    Target.detachedFromTarget Target.targetCrashed Target.targetCreated Target.targetDestroyed
    Target.targetInfoChanged""".split()  # noqa: SIM905
)
_BLANKED = ("title", "userInput")
_ADDRESSES = ("url", "urlFragment", "unreachableUrl")

# What a client has set for good, and the call that undoes it. The person's session undoes the emulation as it leaves.
_UNDONE_BY = {
    "Fetch.enable": "Fetch.disable",
    "Emulation.setDeviceMetricsOverride": "Emulation.clearDeviceMetricsOverride",
    "Emulation.setFocusEmulationEnabled": None,
    "Emulation.setTouchEmulationEnabled": None,
}
_UNDOES = {undo: method for method, undo in _UNDONE_BY.items() if undo}
ABOUT_SETTINGS = frozenset({*_UNDONE_BY, *_UNDOES})


class Settings:
    """Those of one client that a hand-off disturbs."""

    def __init__(self, pipe: Pipe, client: Listener) -> None:
        self._pipe, self._client = pipe, client
        self._given: dict[tuple[str, str], bytes] = {}  # the parameters, by session and method

    def note(self, call: Call) -> None:
        session = call.sessionId or self._client.root.decode()
        if call.method in _UNDOES:
            self._given.pop((session, _UNDOES[call.method]), None)
        else:
            self._given[session, call.method] = bytes(call.params)
        if len(self._given) > MAX_SETTINGS:
            own = self._pipe.sessions_of(self._client)
            self._given = {key: params for key, params in self._given.items() if key[0] in own}

    def stop_routing(self) -> None:
        """The requests that wait for the client go on, to the recorder."""
        for session, method in self._given:
            if method == "Fetch.enable":
                self._pipe.notify("Fetch.disable", session=session)

    def put_back(self) -> None:
        for (session, method), params in self._given.items():
            if undo := _UNDONE_BY[method]:  # or the browser would see no change
                self._pipe.notify(undo, session=session)
            self._pipe.notify(method, Raw(params), session=session)


class Standby:
    """One for each client, for one hand-off."""

    def __init__(self, pipe: Pipe, client: Listener, settings: Settings, typed: Typed) -> None:
        self._pipe, self._client, self._settings, self._typed = pipe, client, settings, typed
        self._dialogs: dict[str, bytes] = {}  # the events of those that are open, by session
        settings.stop_routing()
        pipe.run_new_targets_of(client)

    def shown(self, message: bytes) -> bytes | None:
        """What the client may have of the browser's message."""
        if frames.REPLY.match(message):  # to a call from before the hand-off, or to a mark
            return message
        event = decode(message)
        method, params = event["method"], event.get("params", {})
        session = event.get("sessionId") or self._client.root.decode()
        match method:
            case "Target.attachedToTarget":
                self._pipe.run_new_targets_of(self._client)
            case "Page.screencastFrame":
                self._pipe.notify(
                    "Page.screencastFrameAck", {"sessionId": params["sessionId"]}, session=session
                )
            case "Debugger.paused":
                self._pipe.notify("Debugger.resume", session=session)
            case "Page.javascriptDialogOpening":  # it is the person's to answer, and a tool would dismiss it
                self._dialogs[session] = message
            case "Page.javascriptDialogClosed" if self._dialogs.pop(session, None):
                return None
        if method not in _TOLD:
            return None
        return json.dumps(self._cleaned(event), separators=(",", ":")).encode()

    def end(self) -> list[bytes]:
        """Returns what the client has yet to be told."""
        self._settings.put_back()
        return list(self._dialogs.values())

    def _cleaned(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self._cleaned(each, key) for key, each in value.items()}
        if name in _ADDRESSES:
            return self._typed.hidden_in(value)
        return "" if name in _BLANKED else value
