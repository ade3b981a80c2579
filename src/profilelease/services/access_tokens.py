"""Making, checking and revoking access to the console and the API: tokens, sign-in links and login links."""

import hashlib
import secrets
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, structs

from profilelease.core import site_limits
from profilelease.core.access import LoginLink, Role, Scope, Token
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import check_name
from profilelease.services import questions
from profilelease.services.context import Fleet
from profilelease.services.views import moment
from profilelease.store import access, queries

COOKIE_LIFE_S = 12 * 3600
LINK_LIFE_S = 3600
OWNER = "owner"
_NO_SECRET = "none-"  # in place of a digest: only a sign-in link leads to such a token

UNUSED_LOGIN_LINK_LIFE_S = 30 * 60
USED_LOGIN_LINK_LIFE_S = 15 * 60  # a phone may drop its connection while its owner fetches the second factor


class TokenView(Struct, frozen=True):
    name: str
    role: Role
    created_at: datetime
    profiles: tuple[str, ...]
    tags: tuple[str, ...]
    sites: tuple[str, ...]
    load_from: tuple[str, ...]


def digest_of(secret: str) -> str:
    # A secret has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def create(
    fleet: Fleet,
    name: str,
    role: Role,
    profiles: Sequence[str] = (),
    tags: Sequence[str] = (),
    sites: Sequence[str] = (),
    load_from: Sequence[str] = (),
) -> str:
    """Returns the secret, which is kept nowhere."""
    scope = _scope(role, profiles, tags, sites, load_from)
    token = Token(check_name("token's name", name), role, fleet.store.now(), scope)
    secret = f"plt_{secrets.token_urlsafe()}"
    if not access.add_token(fleet.store, token, digest_of(secret)):
        raise InvalidInput(f"There is a token '{name}' already. Choose another name, or revoke it first.")
    return secret


def _scope(
    role: Role, profiles: Sequence[str], tags: Sequence[str], sites: Sequence[str], load_from: Sequence[str]
) -> Scope:
    if role is Role.WORKER and not (profiles or tags):
        raise InvalidInput("A worker's token must say what it may lease. Give --profile NAME or --tag TAG.")
    if role is not Role.WORKER and (profiles or tags):
        raise InvalidInput(
            f"Only a worker's token has a scope: the role {role} sees every profile. Leave out --profile and --tag."
        )
    if role is not Role.WORKER and (sites or load_from):
        raise InvalidInput("Those lists bind only a worker's token. Leave out --site and --load-from.")
    return Scope(
        tuple(sorted({check_name("profile name", name) for name in profiles})),
        tuple(sorted({check_name("tag", tag) for tag in tags})),
        site_limits.checked(sites),
        site_limits.checked(load_from),
    )


def unmatched(fleet: Fleet, token: Token) -> list[str]:
    """The parts of its scope that cover no profile yet, which may be mistyped."""
    store, scope = fleet.store, token.scope
    names = [name for name in scope.profiles if store.read(name, or_blank=True).profile.removed]
    tags = [tag for tag in scope.tags if not queries.tag_exists(store, tag)]
    return [*(f"the name '{name}'" for name in names), *(f"the tag '{tag}'" for tag in tags)]


def list_tokens(fleet: Fleet) -> list[TokenView]:
    return [
        TokenView(each.name, each.role, moment(each.created_at), **structs.asdict(each.scope))
        for each in access.tokens(fleet.store)
    ]


def current(fleet: Fleet) -> set[Token]:
    """A token that was revoked and made again under its name is another token."""
    return set(access.tokens(fleet.store))


def revoke(fleet: Fleet, name: str) -> None:
    name = check_name("token's name", name)
    if all(token.name != name for token in access.tokens(fleet.store)):
        raise InvalidInput(f"There is no token '{name}'. Next: profilelease token list")
    access.delete_token(fleet.store, name)


def first_link(fleet: Fleet) -> str | None:
    """The code of a link that signs an admin in once: at the first start, and while there is no other way in."""
    store, this_start = fleet.store, secrets.token_hex()
    first = store.establish("first_start", this_start) == this_start
    if not first and not all(digest.startswith(_NO_SECRET) for digest in access.digests(store)):
        return None
    access.add_token(store, Token(OWNER, Role.ADMIN, store.now()), _NO_SECRET + this_start)
    owner = next((digest for digest in access.digests(store) if digest.startswith(_NO_SECRET)), None)
    if owner is None:
        return None  # someone's own token has that name
    code = secrets.token_urlsafe()
    access.add_pass(store, "link", digest_of(code), owner, LINK_LIFE_S)
    return code


def by_secret(fleet: Fleet, secret: str) -> Token | None:
    return access.by_digest(fleet.store, digest_of(secret))


def by_cookie(fleet: Fleet, cookie: str) -> Token | None:
    return access.by_cookie(fleet.store, digest_of(cookie))


def cookie_for_secret(fleet: Fleet, secret: str) -> str | None:
    if (token := by_secret(fleet, secret)) is None or not token.may(Role.VIEWER):
        return None
    cookie = secrets.token_urlsafe()
    access.add_pass(fleet.store, "cookie", digest_of(cookie), digest_of(secret), COOKIE_LIFE_S)
    return cookie


def cookie_for_link(fleet: Fleet, code: str) -> str | None:
    if not access.link_exists(fleet.store, digest_of(code)):
        return None  # a stranger's guess must not cost the store a commit
    cookie = secrets.token_urlsafe()
    access.turn_link_into_cookie(fleet.store, digest_of(code), digest_of(cookie), COOKIE_LIFE_S)
    return cookie if by_cookie(fleet, cookie) else None


def sign_out(fleet: Fleet, cookie: str) -> None:
    access.delete_pass(fleet.store, digest_of(cookie))


def create_login_link(
    fleet: Fleet, name: str, maker: Token, question: str | None = None
) -> tuple[str, float]:
    """One profile's live browser, or else one `question` of its task, for someone who has no access token.

    The profile's earlier link ends. Returns the link's code, which is kept nowhere, and when it expires.
    """
    s, code = fleet.store.read(name), secrets.token_urlsafe()
    access.put_login_link(
        fleet.store, s.profile, digest_of(code), maker, s.now + UNUSED_LOGIN_LINK_LIFE_S, question
    )
    return code, s.now + UNUSED_LOGIN_LINK_LIFE_S


def unused_login_link(fleet: Fleet, code: str) -> LoginLink | None:
    link = access.login_link(fleet.store, digest_of(code))
    is_late = link and link.question and not questions.find(fleet, link.question).waits
    return link if link and link.cookie_digest is None and not is_late else None


def use_login_link(fleet: Fleet, code: str, cookie: str) -> bool:
    """From now on the link is of no use without that cookie. Returns whether it is that cookie's."""
    if unused_login_link(fleet, code):  # a stranger's guess must not cost the store a commit
        access.use_login_link(fleet.store, digest_of(code), digest_of(cookie), USED_LOGIN_LINK_LIFE_S)
    return held_login_link(fleet, code, cookie) is not None


def held_login_link(fleet: Fleet, code: str, cookie: str) -> LoginLink | None:
    link = access.login_link(fleet.store, digest_of(code))
    return link if link and link.cookie_digest == digest_of(cookie) else None


def end_login_link(fleet: Fleet, code: str) -> None:
    access.delete_login_link(fleet.store, digest_of(code))
