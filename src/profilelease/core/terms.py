"""The options that are stored with a lease, because other processes judge it by them."""

from enum import StrEnum
from typing import Self

from msgspec import Struct, convert

from profilelease.core import site_limits
from profilelease.core.site_limits import Limit
from profilelease.protocol.options import DEFAULTS, Acquire


class Approve(StrEnum):
    """Which writes wait for a person. Each covers all that those before it do."""

    SENSITIVE = "sensitive"
    ALL = "all"


class Terms(Struct, frozen=True):
    ttl_s: float = DEFAULTS.ttl
    grace_s: float = DEFAULTS.grace
    max_runtime_s: float | None = DEFAULTS.max_runtime
    resume_within_s: float = DEFAULTS.resume_within
    repeatable: bool = DEFAULTS.repeatable
    read_only: bool = DEFAULTS.read_only
    verify_after_s: float | None = DEFAULTS.verify_after
    public_only: bool = False  # the gate connects to no loopback or private address
    outsider: bool = False  # its CDP clients are trusted with the account, and not with this host
    approve: Approve | None = None
    approve_within_s: float = DEFAULTS.approve_within
    limits: tuple[Limit, ...] = ()  # the floors first

    @classmethod
    def of(cls, asked: Acquire) -> Self:
        """Each field comes from the option of its name."""
        sites, load_from = (
            site_limits.checked(each or ()) for each in (asked.options.sites, asked.options.load_from)
        )
        given = asked._asdict() | asked.options._asdict()
        given["limits"] = site_limits.in_force(Limit("lease", sites, load_from))
        return convert({name: given[name.removesuffix("_s")] for name in cls.__struct_fields__}, cls)

    @property
    def beat_s(self) -> float:
        """Short enough that an outage of almost `ttl`, just before a beat, still ends within the grace."""
        return max(min(self.ttl_s / 3, self.grace_s / 2), self.ttl_s / 10)

    @property
    def trusted_s(self) -> float:
        """How long after sending a good renewal its sender may act. The margin covers clock drift."""
        return self.ttl_s - min(1.0, self.ttl_s / 10)


def stricter(*levels: Approve | None) -> Approve | None:
    return max(filter(None, levels), key=list(Approve).index, default=None)
