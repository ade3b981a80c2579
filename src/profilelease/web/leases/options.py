"""What a remote worker may ask for: the arguments of `acquire()`, whichever those are."""

import contextlib
import inspect
import json
import re
from importlib.metadata import version
from urllib.parse import parse_qsl

from profilelease.client.acquisition import acquire
from profilelease.core.errors import InvalidInput
from profilelease.core.messages import Message
from profilelease.core.names import check_name, clip
from profilelease.core.terms import check_seconds

DEFAULTS = {name: each.default for name, each in inspect.signature(acquire).parameters.items()}
_NAMES = ("profile", "tag", "task", "program")
_UNSET = ("undefined", "null", "none")  # what JavaScript and Python write into a URL for a missing value
_STRAY = re.compile(rf"[;?](?:{'|'.join(DEFAULTS)})(?![^=&])")


def checked(given: Message) -> Message:
    """With the defaults. The guard checks the rest, as it does for a local worker."""
    options = {**DEFAULTS, "program": None, **given}
    for name, value in given.items():
        if name in _NAMES:
            options[name] = None if value is None else check_name(name, value)
        elif name not in DEFAULTS:
            # Never ignored: it may be one that the worker's safety depends on.
            raise InvalidInput(
                f"This server runs profilelease {version('profilelease')}, which has no option "
                f"'{clip(name[:100])}'. Check its spelling, or upgrade the server."
            )
        elif isinstance(DEFAULTS[name], bool) and not isinstance(value, bool):
            raise InvalidInput(f"`{name}` must be true or false.")
    if options["wait"] is not None:
        check_seconds("wait", options["wait"])
    if not options["headless"]:
        raise InvalidInput(
            "A server's browser has no window. Leave `headless` out, and watch it in the console."
        )
    return options


def from_query(query: str) -> Message:
    """What can be read in two ways is refused: a guess might drop a safeguard, or give two jobs one task id."""
    try:
        pairs = parse_qsl(query, keep_blank_values=True, errors="strict")
    except UnicodeError:
        raise InvalidInput("The URL's query is not UTF-8. Percent-encode its values as that.") from None
    if stray := _STRAY.search(query):
        raise InvalidInput(f"The URL has '{stray[0]}' inside a value. Put a & before each parameter.")
    given: Message = {}
    for name, text in pairs:
        said = f"'{clip(name[:100])}'"
        if name in given:
            raise InvalidInput(f"The URL has {said} twice. Give it once.")
        if not text:
            example = f", as in {name}=true" if isinstance(DEFAULTS.get(name), bool) else ""
            raise InvalidInput(f"The URL has {said} with no value. Give it one{example}, or leave it out.")
        if name in ("task", "key") and text.lower() in _UNSET:
            raise InvalidInput(f"The URL's {name} is '{text}', as from a variable that is not set. Set it.")
        given[name] = text if name in (*_NAMES, "key", "token") else _value(text)
    return given


def check_nothing(given: object, where: str, instead: str) -> None:
    """For a request that has no use for them: whoever sent them expects something else to happen."""
    if given:
        raise InvalidInput(f"Nothing was done: {where} takes no parameters. {instead}")


def _value(text: str) -> object:
    with contextlib.suppress(ValueError, RecursionError):
        return None if text.lower() == "none" else json.loads(text)
    return text
