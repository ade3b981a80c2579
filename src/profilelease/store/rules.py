"""Users' rules."""

from collections.abc import Iterable
from typing import NamedTuple

from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.rules import Rule
from profilelease.store.store import Store

_IS_RULE = "profile = ? AND pattern = ? AND method = ? AND operation = ?"
_IN_USE = "profile = '' OR (SELECT state FROM profiles WHERE name = rules.profile) IS NOT NULL"


class Stored(NamedTuple):
    rule: Rule
    author: str | None
    matched_at: float | None


def _key(rule: Rule) -> tuple[str, ...]:
    return (rule.profile or "", rule.pattern, rule.method or "", rule.operation or "")


def read(store: Store, profile: str | None = None) -> list[Rule]:
    """Every rule but those of removed profiles, or those that apply to one profile."""
    return [stored.rule for stored in read_stored(store, profile)]


def read_stored(store: Store, profile: str | None = None) -> list[Stored]:
    where, values = ("WHERE profile IN ('', ?)", (profile,)) if profile else (f"WHERE {_IN_USE}", ())
    sql = f"""SELECT risk, pattern, profile, method, operation, author, matched_at FROM rules {where}
              ORDER BY 3, 2, 4, 5"""
    return [
        Stored(Rule(Risk(risk), pattern, *(each or None for each in scope)), author, matched_at)
        for risk, pattern, *scope, author, matched_at in store.database.query(sql, values)
    ]


def put(store: Store, rule: Rule, author: str | None = None, *, keeps_sensitive: bool = False) -> bool:
    """False if a sensitive rule has its place, and was kept."""
    sql = """INSERT INTO rules VALUES (?, ?, ?, ?, ?, ?, NULL) ON CONFLICT (profile, pattern, method, operation)
             DO UPDATE SET risk = excluded.risk, author = excluded.author"""
    unless = " WHERE rules.risk <> 'sensitive'" if keeps_sensitive else ""
    store.database.commit([(sql + unless, (*_key(rule), rule.risk.value, author))])
    return rule.risk in store.column(f"SELECT risk FROM rules WHERE {_IS_RULE}", *_key(rule))


def delete(store: Store, rule: Rule) -> None:
    store.database.commit([(f"DELETE FROM rules WHERE {_IS_RULE}", _key(rule))])


def note_matches(store: Store, matched: Iterable[Rule]) -> None:
    # In one order for all, so that two leases cannot deadlock on the rules that they share.
    sql = f"UPDATE rules SET matched_at = now_s() WHERE {_IS_RULE}"
    store.database.commit([(sql, key) for key in sorted(map(_key, matched))])
