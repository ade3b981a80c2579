"""The former path of `protocol/wire.py`. Import that instead."""

from profilelease.protocol.wire import (
    MAX_LINE_BYTES,
    STILL_WORKING,
    WITH_PULSES,
    Message,
    encode,
    error_name,
    failure,
    raise_if_failed,
)

__all__ = [
    "MAX_LINE_BYTES",
    "STILL_WORKING",
    "WITH_PULSES",
    "Message",
    "encode",
    "error_name",
    "failure",
    "raise_if_failed",
]
