"""The tools that we add. None approves a write or gives a verdict."""

import inspect
from typing import Annotated, Any, NamedTuple

from mcp import types

from profilelease.protocol import calls, wire


class Profiles(NamedTuple):
    """Lists the browser profiles that you may use, and says whether you hold one."""


class UseProfile(NamedTuple):
    """Gives back the profile that you hold, so that others can use it. Its tabs are closed."""

    name: Annotated[str | None, "The profile or pool that your next browser call is to take, if another."] = (
        None
    )


class AskPerson(NamedTuple):
    """Asks the account's keeper for what only a person can do, such as a one-time code or a robot test.

    If the result says that the question still waits, call it again to wait longer. That asks nothing new.
    """

    message: Annotated[str, wire.fields(calls.Ask)["message"].check, "What the person is to do, and why."]
    reply: Annotated[
        bool, "True for a line of text. Otherwise the person gets your tab, so open the page first."
    ] = False


class LoggedOut(NamedTuple):
    """Reports that the site has logged this profile out. Nobody can use it until it is logged in again."""

    reason: Annotated[str, "What the page showed."]


OWN: dict[str, Any] = {
    "profiles": Profiles,
    "use_profile": UseProfile,
    "ask_person": AskPerson,
    "logged_out": LoggedOut,
}
_JSON_TYPES = {str: "string", bool: "boolean", float: "number"}


def listed() -> list[types.Tool]:
    return [_tool(name, record) for name, record in OWN.items()]


def _tool(name: str, record: Any) -> types.Tool:
    fields = wire.fields(record)
    schema = {
        "type": "object",
        "properties": {
            key: {"type": _JSON_TYPES[f.kind], "description": f.about} for key, f in fields.items()
        },
        "required": [key for key, field in fields.items() if field.default is wire.REQUIRED],
        "additionalProperties": False,
    }
    hints = types.ToolAnnotations(read_only_hint=record is Profiles)
    return types.Tool(name=name, description=inspect.getdoc(record), input_schema=schema, annotations=hints)
