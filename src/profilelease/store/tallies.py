"""Counts that cost the same in a fleet of any size. The triggers of `sql/0002_console.*` keep them."""

from collections import defaultdict

from profilelease.core.states import State
from profilelease.store.database import Statement
from profilelease.store.store import Store

Totals = defaultdict[str, dict[str, float]]  # name -> label -> amount

# One statement, so one moment. There are no more leased profiles than there are workers.
_TOTALS = """
    SELECT name, label, amount FROM totals
    UNION ALL SELECT 'profiles', state, count(*) FROM profiles
    WHERE state IN ('held', 'suspected_stale', 'quarantined', 'inspected') GROUP BY state
"""


def read(store: Store) -> Totals:
    if store.database.dialect == "postgres":
        store.database.query("SELECT fold_tallies()")
    totals: Totals = defaultdict(dict)
    for name, label, amount in store.database.query(_TOTALS):
        totals[name][label] = float(amount)
    return totals


def by_state(totals: Totals) -> dict[State, int]:
    counts = {state: int(totals["profiles"].get(state, 0)) for state in State}
    return counts | {State.AVAILABLE: int(totals["profiles"]["all"]) - sum(counts.values())}


def bucket_bounds_s(store: Store) -> list[int]:
    return store.column("SELECT bound_s FROM buckets ORDER BY bound_s")


def one_more(name: str, label: str) -> Statement:
    return ("INSERT INTO tally_changes VALUES (?, ?, 1)", (name, label))
