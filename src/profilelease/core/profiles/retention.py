"""What to keep of a profile's past. A login can be lost unnoticed, so several ages are worth having."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from profilelease.core.records import LoginStatus, Profile, Snapshot, Status, Task
from profilelease.core.states import State

K = TypeVar("K", bound=Hashable)

HOUR_S = 3600
NEWEST = 5
# (length of a period in seconds, how many periods back from now)
AGES = ((HOUR_S, 12), (24 * HOUR_S, 7), (7 * 24 * HOUR_S, 4))

BEFORE_RESTORE = "before restore"
UNDO_S = 7 * 24 * HOUR_S  # how long files that were replaced can be had back

HISTORY_DAYS = 90
FEWEST_EVENTS, MOST_EVENTS = 100, 10_000
MOST_SCREENSHOTS = 20
MOST_TASKS = 100  # past these, a task without an id is forgotten
SMALL_CHECKPOINT_CHARS = 1000  # such as an order's number, which stays with its task for good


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


def keep_snapshots(
    stored: Mapping[int, Snapshot], current: Snapshot | None, incidents_opened_at: Iterable[float], now: float
) -> set[int]:
    """`keep`, the current one, the newest with a good login, files lately replaced, and what incidents need."""
    taken = [(number, stored[number].at, stored[number].clean) for number in sorted(stored)]
    kept = keep(taken, now)
    kept.update([number for number, _, _ in taken if current and stored[number].id == current.id][-1:])
    clean = [number for number, _, clean in taken if clean]
    good = [number for number in clean if stored[number].checked is LoginStatus.OK]
    # Until there is one, what an earlier release took for good stays: it may be.
    kept.update((good or [number for number in clean if stored[number].login is LoginStatus.OK])[-1:])
    replaced = [
        number
        for number, at, _ in taken
        if now - at < UNDO_S and (stored[number].side or stored[number].reason.startswith(BEFORE_RESTORE))
    ]
    kept.update(replaced[-NEWEST:])
    for opened_at in incidents_opened_at:
        # However long the review takes, the person has the choice of its first day, and the files as found.
        kept |= keep([snapshot for snapshot in taken if snapshot[1] < opened_at], opened_at)
        kept.update([number for number, at, _ in taken if at >= opened_at][:NEWEST])
    return kept


def is_spare(task: Task, data_chars: int) -> bool:
    """May its checkpoint's data go, once it is old? No attempt resumes from it, and only `AlreadyDone` shows it."""
    return data_chars > SMALL_CHECKPOINT_CHARS and task.named and task.status is not Status.OPEN


def open_incidents(profile: Profile) -> set[str]:
    """The ids of the incidents that are undecided, or wait for a person or for their task."""
    waiting = profile.state in (State.QUARANTINED, State.RESUME_PENDING, State.MANUAL_REVIEW)
    waiting |= bool(profile.lease and profile.lease.came_from is State.RESUME_PENDING)
    ids = (profile.incident if waiting else None, profile.lease.review if profile.lease else None)
    return {each for each in ids if each}
