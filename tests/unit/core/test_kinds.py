"""Which kinds of lease a profile admits, and what is stored of the kind."""

import msgspec
import pytest

from profilelease import Busy, NeedsReview
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import leases, progress
from profilelease.core.profiles import registry
from profilelease.core.states import Verdict
from profilelease.store.store import decode_profile
from tests.support.product import stores
from tests.unit.core.test_tasks import Play

ALL = {"task", "window", "live_browser", "learn", "check", "login_command", "maintenance"}


@pytest.fixture
def play():
    stores.add("a")
    play = Play()
    yield play
    play.fleet.close()


def disabled(play):
    play.update(registry.enable, False)


def resting(play):
    stores.configure("a", min_gap_s=60)
    play.grant()
    play.write(progress.finish)
    play.write(leases.release)


def in_review(play):
    play.crash_while_paying()


def kept_for_a_task(play):
    in_review(play)
    play.resolve(Verdict.RESUME)


@pytest.mark.parametrize(
    ("prepare", "refused"),
    [
        (disabled, {"task"}),
        (resting, {"task", "learn", "check"}),
        (in_review, {"task"}),
        (kept_for_a_task, {"task", "maintenance"}),
    ],
)
def test_which_kinds_are_refused(play, prepare, refused):
    prepare(play)
    granted = set()
    for kind in LeaseKind:
        try:
            play.grant(None, kind=kind)
        except (Busy, NeedsReview):
            continue
        granted.add(kind)
        play.write(leases.withdraw, "It was only a question.")
    assert granted == ALL - refused - {"login_command"}  # which is only for a profile that is logged out


@pytest.mark.parametrize(
    ("kind", "purpose", "read_as"),
    [
        ("task", "task", "task"),
        ("window", "visit", "window"),
        ("live_browser", "visit", "window"),
        ("learn", "learning", "learn"),
        ("check", "login", "login_command"),
        ("maintenance", "upkeep", "maintenance"),
    ],
)
def test_a_lease_keeps_its_meaning_when_it_is_stored_with_its_purpose_alone(play, kind, purpose, read_as):
    play.grant(None, kind=LeaseKind(kind))
    stored = msgspec.to_builtins(play.store.read("a").profile)
    assert (stored["lease"].pop("kind"), stored["lease"]["purpose"]) == (kind, purpose)
    assert decode_profile(msgspec.json.encode(stored)).lease.kind == read_as
