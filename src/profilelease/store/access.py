"""Access tokens, the passes that stand in for them in a browser, and login links. Only digests come here."""

import msgspec

from profilelease.core.access import LoginLink, Role, Scope, Token
from profilelease.core.records import Profile
from profilelease.store.database import Conflict
from profilelease.store.rows import as_json
from profilelease.store.store import Store

_SELECT = "SELECT name, role, created_at, scope FROM access_tokens"


def _read(store: Store, sql: str, *values: object) -> list[Token]:
    return [
        Token(name, Role(role), at, msgspec.json.decode(scope, type=Scope))
        for name, role, at, scope in store.database.query(sql, values)
    ]


def tokens(store: Store) -> list[Token]:
    return _read(store, f"{_SELECT} ORDER BY name")


def digests(store: Store) -> list[str]:
    return store.column("SELECT digest FROM access_tokens")


def by_digest(store: Store, digest: str) -> Token | None:
    return next(iter(_read(store, f"{_SELECT} WHERE digest = ?", digest)), None)


def by_cookie(store: Store, digest: str) -> Token | None:
    sql = f"""{_SELECT} JOIN passes ON passes.token = access_tokens.digest
              WHERE passes.digest = ? AND kind = 'cookie' AND expires_at > ?"""
    return next(iter(_read(store, sql, digest, store.now())), None)


def add_token(store: Store, token: Token, digest: str) -> bool:
    """False if the name is taken."""
    values = (token.name, token.role.value, digest, token.created_at, as_json(token.scope))
    try:
        store.database.commit([("INSERT INTO access_tokens VALUES (?, ?, ?, ?, ?)", values)])
    except Conflict:
        return False
    return True


def delete_token(store: Store, name: str) -> None:
    store.database.commit(
        [
            ("DELETE FROM passes WHERE token = (SELECT digest FROM access_tokens WHERE name = ?)", (name,)),
            ("DELETE FROM access_tokens WHERE name = ?", (name,)),
        ]
    )


def add_pass(store: Store, kind: str, digest: str, token_digest: str, life_s: float) -> None:
    now = store.now()
    store.database.commit(
        [
            ("DELETE FROM passes WHERE expires_at <= ?", (now,)),
            ("INSERT INTO passes VALUES (?, ?, ?, ?)", (digest, kind, token_digest, now + life_s)),
        ]
    )


def link_exists(store: Store, digest: str) -> bool:
    return bool(store.database.query("SELECT 1 FROM passes WHERE digest = ? AND kind = 'link'", (digest,)))


def turn_link_into_cookie(store: Store, link_digest: str, cookie_digest: str, life_s: float) -> None:
    """One statement, so that of two who bring the same link, one gets a cookie that works."""
    sql = """UPDATE passes SET kind = 'cookie', digest = ?, expires_at = ?
             WHERE digest = ? AND kind = 'link' AND expires_at > ?"""
    now = store.now()
    store.database.commit([(sql, (cookie_digest, now + life_s, link_digest, now))])


def delete_pass(store: Store, digest: str) -> None:
    store.database.commit([("DELETE FROM passes WHERE digest = ?", (digest,))])


def put_login_link(
    store: Store, profile: Profile, digest: str, maker: Token, expires_at: float, question: str | None
) -> None:
    sql = """INSERT INTO login_links SELECT ?, ?, ?, digest, NULL, ?, ? FROM access_tokens WHERE name = ?
             ON CONFLICT (profile) DO UPDATE SET version = excluded.version, digest = excluded.digest,
                 token = excluded.token, cookie = NULL, expires_at = excluded.expires_at,
                 question = excluded.question"""
    store.database.commit(
        [
            ("DELETE FROM login_links WHERE expires_at <= ?", (store.now(),)),
            (sql, (profile.name, profile.version, digest, expires_at, question, maker.name)),
        ]
    )


def login_link(store: Store, digest: str) -> LoginLink | None:
    """A name that was removed and added again is another profile."""
    sql = """SELECT link.profile, name, cookie, expires_at, question FROM login_links AS link
             JOIN access_tokens ON access_tokens.digest = link.token
             WHERE link.digest = ? AND expires_at > ? AND NOT EXISTS (
                 SELECT 1 FROM events
                 WHERE events.profile = link.profile AND events.version > link.version AND kind = 'removed')"""
    return next((LoginLink(*row) for row in store.database.query(sql, (digest, store.now()))), None)


def use_login_link(store: Store, digest: str, cookie_digest: str, life_s: float) -> None:
    """One statement, so that of two who bring the same link, one gets a cookie that works."""
    sql = "UPDATE login_links SET cookie = ?, expires_at = ? WHERE digest = ? AND cookie IS NULL AND expires_at > ?"
    now = store.now()
    store.database.commit([(sql, (cookie_digest, now + life_s, digest, now))])


def delete_login_link(store: Store, digest: str) -> None:
    store.database.commit([("DELETE FROM login_links WHERE digest = ?", (digest,))])
