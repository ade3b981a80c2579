"""Which snapshots to keep. A login can be lost unnoticed, so several ages are worth having."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

HOUR_S = 3600
NEWEST = 5
# (length of a period in seconds, how many periods back from now)
AGES = ((HOUR_S, 12), (24 * HOUR_S, 7), (7 * 24 * HOUR_S, 4))
MOST_KEPT = NEWEST + 1 + sum(periods for _, periods in AGES)


def keep(taken: Iterable[tuple[K, float, bool]], now: float) -> set[K]:
    """Choose from `(key, time in seconds, clean)`. Of equal times, the later in the list is newer.

    Kept: the newest few, the newest clean one however old, and the last of each recent period
    (the last clean one, if the period has any).
    """
    newest_first = sorted(taken, key=lambda snapshot: snapshot[1])[::-1]
    clean_first = sorted(newest_first, key=lambda snapshot: not snapshot[2])
    kept = {key for key, _, _ in newest_first[:NEWEST] + clean_first[:1]}
    for period_s, periods in AGES:
        # Periods are fixed on the calendar. Measured from `now`, they would slide and drop each other's pick.
        picks: dict[float, K] = {}
        for key, at, _ in clean_first:
            picks.setdefault(now // period_s - at // period_s, key)
        kept.update(key for periods_ago, key in picks.items() if 0 <= periods_ago < periods)
    return kept
