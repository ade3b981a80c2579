"""Who may do what in the console and the API."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct


class Role(StrEnum):
    VIEWER = "viewer"
    REVIEWER = "reviewer"
    ADMIN = "admin"
    WORKER = "worker"


# Each may do all that those before it may. A worker may do none of that, and only a worker may lease.
_RANKS = (Role.VIEWER, Role.REVIEWER, Role.ADMIN)


class Scope(Struct, frozen=True):
    """The profiles that a worker's token may lease: those that it names, and those with one of its tags."""

    profiles: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()  # none of its leases goes beyond these lists
    load_from: tuple[str, ...] = ()

    def covers(self, name: str, tags: Iterable[str]) -> bool:
        return name in self.profiles or any(tag in self.tags for tag in tags)


class Token(Struct, frozen=True):
    """An access token, without its secret."""

    name: str
    role: Role
    created_at: float
    scope: Scope = Scope()

    def may(self, needed: str) -> bool:
        if Role.WORKER in (self.role, needed):
            return self.role == needed
        return _RANKS.index(self.role) >= _RANKS.index(Role(needed))


class LoginLink(Struct, frozen=True):
    """The right to one profile's live browser, or to one question of its task, without its secrets."""

    profile: str
    maker: str  # the name of an access token
    cookie_digest: str | None  # of the one browser that has used it
    expires_at: float
    question: str | None
