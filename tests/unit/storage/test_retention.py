from hypothesis import given
from hypothesis import strategies as st

from profilelease.core.profiles.retention import AGES, NEWEST, keep

MOST_KEPT = NEWEST + 1 + sum(periods for _, periods in AGES)

HOUR, DAY = 3600, 86400


@given(st.lists(st.tuples(st.floats(0, 60 * DAY), st.booleans()), min_size=1), st.floats(0, 90 * DAY))
def test_the_newest_and_the_newest_clean_stay_whatever_the_clock_says(history, now):
    taken = [(number, at, clean) for number, (at, clean) in enumerate(sorted(history))]
    kept = keep(taken, now)
    assert len(kept) <= MOST_KEPT
    assert {len(taken) - 1, *[number for number, _, clean in taken if clean][-1:]} <= kept


def test_pruning_after_every_lease_still_leaves_every_age():
    taken = []
    for now in range(0, 60 * DAY, 600):
        taken.append((now, now, True))
        kept = keep(taken, now)
        taken = [snapshot for snapshot in taken if snapshot[0] in kept]
    assert len(taken) <= MOST_KEPT
    for youngest, oldest in [
        (HOUR, 2 * HOUR),
        (6 * HOUR, 8 * HOUR),
        (2 * DAY, 3 * DAY),
        (14 * DAY, 28 * DAY),
    ]:
        assert any(youngest <= now - at <= oldest for at in kept)


def test_a_run_of_crashes_does_not_push_out_the_clean_snapshot():
    assert keep([("clean", 0, True), *((n, 90 * DAY + n, False) for n in range(50))], 90 * DAY + 50) == {
        "clean",
        *range(45, 50),
    }
