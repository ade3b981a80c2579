"""What a click has reached. A dropdown's list and a date's calendar are windows of their own, and in no picture."""

import contextlib
from typing import Any, NamedTuple

from profilelease.cdp.client import CdpError, Refused
from profilelease.cdp.connection import Connection
from profilelease.cdp.frames import Fields

MAX_FRAME_DEPTH = 8
MAX_OPTIONS = 2000
MAX_LABEL_CHARS = 200
TIMEOUT_S = 10

_FOCUSED = """(() => {
    let element = document.activeElement;
    while (element?.shadowRoot?.activeElement) element = element.shadowRoot.activeElement;
    return element;
})()"""
_IS_OPEN = "function () { return this.matches(':open') }"
# The inside of a custom element may be hidden from us, so it may take text.
_DESCRIBE = """function (maxOptions, maxChars) {
    const takesText = this.matches(":read-write") || this.localName.includes("-");
    const isInThePage = getComputedStyle(this).appearance === "base-select";
    if (isInThePage || !this.matches("select:open, input:open")) return { takesText };
    const cut = (text) => (text ?? "").trim().slice(0, maxChars);
    const text = cut(this.ariaLabel || this.labels[0]?.firstChild?.textContent);
    if (this.localName === "input") return { takesText: false, picker: { kind: this.type, text, default: this.value } };
    const options = [...this.options].filter((option) => getComputedStyle(option).display !== "none")
        .slice(0, maxOptions)
        .map((option) => ({
            value: String(option.index),
            label: cut(option.label),
            group: cut(option.closest("optgroup")?.label),
            disabled: option.matches(":disabled"),
        }));
    return { takesText: false, picker: { kind: "select", text, default: String(this.selectedIndex), options } };
}"""
# A list that has changed meanwhile must not give another option than the one that was read.
_PICK = """function (value, label, maxChars) {
    const before = [this.value, this.selectedIndex].join();
    const option = this.options?.[value];
    if (this.localName === "input") this.value = value;
    else if (option?.label.trim().slice(0, maxChars) === label && !option.matches(":disabled")) option.selected = true;
    if ([this.value, this.selectedIndex].join() === before) return;
    this.dispatchEvent(new Event("input", { bubbles: true, composed: true }));
    this.dispatchEvent(new Event("change", { bubbles: true }));
}"""
_ESCAPE = {"type": "keyDown", "key": "Escape", "code": "Escape", "windowsVirtualKeyCode": 27}


class Field(NamedTuple):
    """The element that has a tab's focus."""

    tab_session: str
    session: str  # of its frame
    object_id: str
    takes_text: bool
    picker: Fields | None  # if it has opened one: its kind, text, default and options


class Pickers:
    """Its scripts run in a world of their own, which the page can neither see nor change."""

    def __init__(self, cdp: Connection) -> None:
        self._cdp = cdp
        self._sessions: dict[str, str] = {}  # by frame, for those that have a process of their own

    async def focused(self, tab: str, tab_session: str) -> Field | None:
        """None if the page does not say, as when the click has led to another."""
        frame, session = tab, tab_session
        with contextlib.suppress(CdpError, KeyError):
            for _ in range(MAX_FRAME_DEPTH):
                session, world = await self._enter(frame, session)
                found = await self._call("Runtime.evaluate", session, expression=_FOCUSED, contextId=world)
                element = found["result"]["objectId"]
                if found["result"]["className"] not in ("HTMLIFrameElement", "HTMLFrameElement"):
                    told = await self._run(session, element, _DESCRIBE, MAX_OPTIONS, MAX_LABEL_CHARS)
                    return Field(tab_session, session, element, told["takesText"], told.get("picker"))
                frame = (await self._call("DOM.describeNode", session, objectId=element))["node"]["frameId"]
        return None

    async def answer(self, field: Field, value: str | None) -> None:
        """Close its picker, and give it the value. The page's handlers are not waited for: they may open a dialog."""
        options = (field.picker or {}).get("options", ())
        label = next((option["label"] for option in options if option["value"] == value), None)
        with contextlib.suppress(CdpError, KeyError):
            if await self._run(field.session, field.object_id, _IS_OPEN):
                await self._call("Input.dispatchKeyEvent", field.tab_session, **_ESCAPE)
            if value is not None:
                picking = _function(field.object_id, _PICK, value, label, MAX_LABEL_CHARS)
                await self._cdp.post("Runtime.callFunctionOn", picking, field.session)

    async def _enter(self, frame: str, parent: str) -> tuple[str, int]:
        """The session that reaches the frame, and our world in it."""
        for session in filter(None, (parent, self._sessions.get(frame))):
            with contextlib.suppress(Refused):
                return session, await self._world(frame, session)
        attached = await self._call("Target.attachToTarget", "", targetId=frame, flatten=True)
        session = self._sessions[frame] = attached["sessionId"]
        return session, await self._world(frame, session)

    async def _world(self, frame: str, session: str) -> int:
        made = await self._call(
            "Page.createIsolatedWorld", session, frameId=frame, worldName="profilelease-live"
        )
        return int(made["executionContextId"])

    async def _run(self, session: str, element: str, function: str, *arguments: object) -> Any:
        called = await self._call(
            "Runtime.callFunctionOn", session, **_function(element, function, *arguments)
        )
        return called["result"]["value"]

    async def _call(self, method: str, session: str, **params: object) -> Any:
        return await self._cdp.call(method, params, session=session, timeout_s=TIMEOUT_S)


def _function(element: str, function: str, *arguments: object) -> Fields:
    return {
        "objectId": element,
        "functionDeclaration": function,
        "arguments": [{"value": each} for each in arguments],
        "returnByValue": True,
    }
