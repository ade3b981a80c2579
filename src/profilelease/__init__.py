"""Safe leases on shared, logged-in browser profiles."""

import importlib
from typing import TYPE_CHECKING

from profilelease.protocol.errors import (
    AlreadyDone,
    BrowserUnavailable,
    Busy,
    InvalidInput,
    LeaseLost,
    NeedsLogin,
    NeedsReview,
    NoAnswer,
    ProfileLeaseError,
    StepAlreadyDone,
    StoreUnavailable,
    UnknownProfile,
)

if TYPE_CHECKING:
    from profilelease.client.api import acquire
    from profilelease.client.lease import Lease, current
    from profilelease.protocol.results import Answer, Checkpoint
else:
    # Loaded on first use. A guard is part of this package too, and its worker is waiting for it to start.
    _LAZY = {
        "Answer": "protocol.results",
        "Checkpoint": "protocol.results",
        "Lease": "client.lease",
        "acquire": "client.api",
        "current": "client.lease",
    }

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'profilelease' has no attribute {name!r}")
        return getattr(importlib.import_module(f"profilelease.{_LAZY[name]}"), name)

    def __dir__():
        return [*globals(), *_LAZY]


__all__ = [
    "AlreadyDone",
    "Answer",
    "BrowserUnavailable",
    "Busy",
    "Checkpoint",
    "InvalidInput",
    "Lease",
    "LeaseLost",
    "NeedsLogin",
    "NeedsReview",
    "NoAnswer",
    "ProfileLeaseError",
    "StepAlreadyDone",
    "StoreUnavailable",
    "UnknownProfile",
    "acquire",
    "current",
]
