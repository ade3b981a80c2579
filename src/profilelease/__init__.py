"""Safe leases on shared, logged-in browser profiles."""

from profilelease.client.lease import Lease, current
from profilelease.client.session import acquire
from profilelease.core.checkpoint import Checkpoint
from profilelease.core.errors import (
    AlreadyDone,
    BrowserUnavailable,
    Busy,
    InvalidInput,
    LeaseLost,
    NeedsReview,
    ProfileLeaseError,
    StepAlreadyDone,
    StoreUnavailable,
    UnknownProfile,
)

__all__ = [
    "AlreadyDone",
    "BrowserUnavailable",
    "Busy",
    "Checkpoint",
    "InvalidInput",
    "Lease",
    "LeaseLost",
    "NeedsReview",
    "ProfileLeaseError",
    "StepAlreadyDone",
    "StoreUnavailable",
    "UnknownProfile",
    "acquire",
    "current",
]
