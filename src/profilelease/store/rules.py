"""Users' URL patterns."""

from profilelease.core.ledger import Risk
from profilelease.core.requests import Rule
from profilelease.store.store import Store


def read(store: Store, profile: str | None = None) -> list[Rule]:
    """Every rule, or those that apply to one profile."""
    where, values = ("WHERE profile IN ('', ?)", (profile,)) if profile else ("", ())
    found = store.database.query(
        f"SELECT risk, pattern, profile FROM rules {where} ORDER BY profile, pattern", values
    )
    return [Rule(Risk(risk), pattern, name or None) for risk, pattern, name in found]


def put(store: Store, rule: Rule) -> None:
    sql = (
        "INSERT INTO rules VALUES (?, ?, ?) ON CONFLICT (profile, pattern) DO UPDATE SET risk = excluded.risk"
    )
    store.database.commit([(sql, (rule.profile or "", rule.pattern, rule.risk.value))])


def delete(store: Store, rule: Rule) -> None:
    store.database.commit(
        [("DELETE FROM rules WHERE profile = ? AND pattern = ?", (rule.profile or "", rule.pattern))]
    )
