"""Marks, sent to the server that holds the lease."""

import os
from typing import Any

from profilelease.client.remote.heartbeats import Heartbeats
from profilelease.client.remote.http import Requester, Unreachable
from profilelease.core.messages import Message, raise_if_failed
from profilelease.protocol import calls
from profilelease.settings import PREFIX

_callers: dict[tuple[str, int], str] = {}  # by lease and process


def send(url: str, call: calls.Call[Any], patience_s: float) -> Message | None:
    """None if the server has been out of reach for `patience_s`. A mark that is sent again is made once."""
    try:
        if isinstance(call, calls.Describe):
            return (
                raise_if_failed(Requester().send(url, None, patience_s)) | {"control": url} | _bridge_of_run()
            )
        repeatable = isinstance(call, calls.BeginStep) and call.repeatable
        query = f"?caller={_caller(url, patience_s)}" if repeatable else ""
        return raise_if_failed(
            Requester().send(f"{url}/marks/{call.method}{query}", call.params(), patience_s)
        )
    except Unreachable:
        return None


def _bridge_of_run() -> Message:
    """The `run` that started this process has a bridge to the browser, of which the server knows nothing."""
    found = {name: os.environ.get(PREFIX + name.upper()) for name in ("cdp_url", "debugger_address")}
    return {name: address for name, address in found.items() if address}


def _caller(url: str, patience_s: float) -> str:
    """A repeatable step excuses writes only while its process is there, which the server cannot see by itself."""
    key, new = (url, os.getpid()), os.urandom(8).hex()
    if (caller := _callers.setdefault(key, new)) == new:
        Heartbeats(f"{url}/heartbeat?caller={caller}", patience_s, on_over=lambda: _callers.pop(key))
    return caller
