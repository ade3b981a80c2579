"""What a client and its guard say to each other: one JSON object a line. Standard library only."""

import json
from typing import Any

from profilelease.core import errors
from profilelease.core.checkpoint import Checkpoint
from profilelease.core.errors import AlreadyDone, ProfileLeaseError

Message = dict[str, Any]

MAX_LINE_BYTES = 8 << 20  # a checkpoint's 1 MB can grow sixfold when it is escaped
STILL_WORKING = b"\n"
WITH_PULSES = "application/x-ndjson"  # the media type of a server's reply that may begin with those


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def error_name(error: ProfileLeaseError) -> str:
    """The nearest public class."""
    return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == errors.__name__)


def failure(error: ProfileLeaseError) -> Message:
    return {
        "error": error_name(error),
        "message": str(error),
        "retryable": error.retryable,
        "profile": error.profile,
        "task": error.task,
        "checkpoint": getattr(error, "checkpoint", None),
        "for_token": error.for_token,
    }


def raise_if_failed(reply: Message) -> Message:
    if "error" not in reply:
        return reply
    error = getattr(errors, reply["error"])(reply["message"], profile=reply["profile"], task=reply["task"])
    error.for_token = reply.get("for_token")
    if isinstance(error, AlreadyDone) and reply["checkpoint"]:
        error.checkpoint = Checkpoint(*reply["checkpoint"])
    raise error
