"""What proves a stop, and which copy is the newest."""

import pytest
from msgspec.structs import replace

from profilelease.core.change import Situation
from profilelease.core.kinds import LeaseKind, Purpose
from profilelease.core.processes import Liveness, ProcessId
from profilelease.core.profiles import copies
from profilelease.core.profiles.copies import Here, Marker, Reach
from profilelease.core.records import (
    Condition,
    Copy,
    DirectoryLock,
    Evidence,
    Incident,
    Lease,
    Options,
    Owner,
    Profile,
    Recoverer,
    Snapshot,
    Stop,
)
from profilelease.core.recovery import incidents, stops
from profilelease.core.states import Cause, State
from profilelease.core.terms import Terms

GUARD = ProcessId("boot", 1, 10, 100)
LEASE = Lease(
    id="l",
    token=5,
    purpose=Purpose.TASK,
    kind=LeaseKind.TASK,
    owner=Owner(label="job", host="a", worker=GUARD, guard=GUARD),
    terms=Terms(),
    came_from=State.AVAILABLE,
    granted_at=100,
    renewed_at=130,
    directory_lock=DirectoryLock("/p", "lock"),
)
UNLOCKED = replace(LEASE, directory_lock=None)
UNPUBLISHED, PUBLISHED = (Copy(host="a", token=5, published=each, lock_id="lock") for each in (False, True))
ROAMING = Profile(name="p", lease=LEASE, copy=UNPUBLISHED)
PINNED = replace(ROAMING, options=Options(directory="/p"))
SNAPSHOT = Snapshot(id="s", at=40, clean=True, reason="", files=1, size_bytes=1, added_bytes=1)
INCIDENT = Incident(id="i", profile="p", task=None, token=5, cause=Cause.GUARD_CRASHED, opened_at=200)

OWN_HOST = Here(host="a", boot_id="boot", shared=True, lock_id="lock")
OTHER_HOST = Here(host="b", boot_id="other", shared=True, lock_id="other lock")
SAME_VOLUME = replace(OWN_HOST, host="b")  # another container under the same kernel
CLONE = replace(OWN_HOST, boot_id="other")  # or the same host, restarted
RESTARTED_ALONE = replace(CLONE, shared=False)


@pytest.mark.parametrize(
    ("lease", "here", "shared_filesystem", "expected"),
    [
        (LEASE, OWN_HOST, False, True),
        (LEASE, SAME_VOLUME, False, True),
        (LEASE, RESTARTED_ALONE, False, True),
        (LEASE, CLONE, False, False),
        (LEASE, OWN_HOST, True, False),
        (LEASE, replace(OWN_HOST, lock_id="made anew"), False, False),
        (UNLOCKED, replace(OWN_HOST, lock_id=None), False, False),
    ],
)
def test_only_the_same_lock_under_the_same_kernel_is_proof(lease, here, shared_filesystem, expected):
    assert stops.lock_is_proof(lease, here, shared_filesystem=shared_filesystem) is expected


@pytest.mark.parametrize(
    ("lease", "here", "seen", "expected"),
    [
        (LEASE, OWN_HOST, [Liveness.DEAD, Liveness.DEAD], True),
        (LEASE, OWN_HOST, [Liveness.DEAD, Liveness.UNKNOWN], False),
        (LEASE, OWN_HOST, [Liveness.STOPPED], False),
        (LEASE, RESTARTED_ALONE, [Liveness.UNKNOWN], True),
        (LEASE, CLONE, [Liveness.UNKNOWN], False),
        (UNLOCKED, OTHER_HOST, [Liveness.UNKNOWN], True),
    ],
)
def test_without_the_lock_each_process_must_be_known_dead(lease, here, seen, expected):
    assert stops.gone_by_identity(lease, here, seen) is expected


@pytest.mark.parametrize(
    ("proven", "proof", "taken", "alive", "expected"),
    [
        (True, False, True, False, Stop.PROVEN),
        (True, False, None, False, Stop.PROVEN),
        (False, True, True, False, Stop.PROVEN),
        (False, False, True, False, Stop.CUT_OFF),
        (False, True, None, False, Stop.CUT_OFF),
        (True, True, False, False, Stop.UNPROVEN),
        (True, True, True, True, Stop.UNPROVEN),
    ],
)
def test_a_held_lock_or_a_live_browser_outweighs_any_proof(proven, proof, taken, alive, expected):
    assert stops.judge(proven=proven, lock_is_proof=proof, lock_taken=taken, browser_alive=alive) is expected


def test_a_browser_that_cannot_be_seen_may_have_been_running():
    seen = [None, Liveness.DEAD, Liveness.UNKNOWN, Liveness.STOPPED]
    assert [stops.browser_was_running(each, restarted=False) for each in seen] == [False, False, None, True]
    assert stops.browser_was_running(Liveness.UNKNOWN, restarted=True) is False


def test_another_boot_proves_a_recoverers_death_on_a_single_host_only():
    recoverer = Recoverer(id="r", host="a", process=GUARD)
    assert stops.recoverer_is_dead(recoverer, Liveness.DEAD, OWN_HOST)
    assert stops.recoverer_is_dead(recoverer, Liveness.UNKNOWN, RESTARTED_ALONE)
    assert not stops.recoverer_is_dead(recoverer, Liveness.UNKNOWN, CLONE)


def test_a_directory_out_of_sight_is_left_to_its_own_host_for_a_while():
    def why(waited_s, where):
        s = Situation(replace(PINNED, state=State.QUARANTINED), None, INCIDENT, INCIDENT.opened_at + waited_s)
        return stops.why_left_to_own_host(s, where)

    assert "goes to review in 10 s" in why(incidents.WAIT_FOR_OWN_HOST_S - 10, Reach.ELSEWHERE)
    assert why(incidents.WAIT_FOR_OWN_HOST_S, Reach.ELSEWHERE) is None
    assert why(0, Reach.SNAPSHOT) is None


@pytest.mark.parametrize(
    ("profile", "where", "directory", "went_back_s"),
    [
        (PINNED, Reach.ELSEWHERE, Condition.UNKNOWN, None),
        (ROAMING, Reach.SNAPSHOT, Condition.FREE, 30),
        (replace(ROAMING, snapshot=SNAPSHOT), Reach.SNAPSHOT, Condition.FREE, 90),
        (replace(ROAMING, copy=PUBLISHED), Reach.SNAPSHOT, Condition.FREE, None),
        (replace(ROAMING, lease=UNLOCKED), Reach.SNAPSHOT, Condition.FREE, None),
    ],
)
def test_another_host_never_proves_a_stop(profile, where, directory, went_back_s):
    evidence = stops.evidence_from_afar(profile, where)
    assert (evidence.stop, evidence.directory) == (Stop.CUT_OFF, directory)
    assert evidence.storage_went_back_s == went_back_s


@pytest.mark.parametrize(
    ("profile", "here", "expected"),
    [
        (PINNED, replace(OWN_HOST, lock_id=None), Reach.HERE),
        (PINNED, SAME_VOLUME, Reach.HERE),
        (PINNED, replace(OTHER_HOST, shared=False), Reach.HERE),
        (PINNED, OTHER_HOST, Reach.ELSEWHERE),
        (ROAMING, OTHER_HOST, Reach.SNAPSHOT),
        (replace(PINNED, lease=UNLOCKED), OTHER_HOST, Reach.SNAPSHOT),
    ],
)
def test_where_a_leases_files_are(profile, here, expected):
    assert copies.reach(profile, here) is expected


@pytest.mark.parametrize(
    ("profile", "here", "marker", "expected"),
    [
        (ROAMING, OWN_HOST, Marker("store", "p", 5), True),
        (ROAMING, OWN_HOST, Marker("store", "p", 4), False),
        (ROAMING, OWN_HOST, Marker("store", "q", 5), False),
        (ROAMING, OWN_HOST, Marker("another store", "p", 5), False),
        (ROAMING, OWN_HOST, None, False),
        (replace(ROAMING, copy=None), OWN_HOST, Marker("store", "p", 5), False),
        (ROAMING, SAME_VOLUME, Marker("store", "p", 5), False),
        (PINNED, SAME_VOLUME, Marker("store", "p", 5), True),
        (PINNED, OTHER_HOST, Marker("store", "p", 5), False),
    ],
)
def test_which_copy_is_the_newest(profile, here, marker, expected):
    assert copies.is_newest(profile, here, marker, "store") is expected


def test_files_are_lost_only_if_there_were_some_and_no_snapshot_has_them():
    assert not copies.is_lost(Profile(name="new"), outdated=False, present=False)
    assert not copies.is_lost(PINNED, outdated=False, present=True)
    assert copies.is_lost(replace(PINNED, copy=None), outdated=False, present=False)
    assert copies.is_lost(ROAMING, outdated=True, present=True)
    assert not copies.is_lost(replace(ROAMING, copy=PUBLISHED), outdated=True, present=False)


def test_files_may_be_outdated_until_the_lease_has_its_directory_lock():
    assert copies.may_be_outdated(replace(ROAMING, snapshot=SNAPSHOT, lease=UNLOCKED))
    assert not copies.may_be_outdated(replace(ROAMING, snapshot=SNAPSHOT))
    assert not copies.may_be_outdated(replace(ROAMING, lease=UNLOCKED))


def test_unpublished_files_keep_a_roaming_profile_on_their_host():
    assert "give-up-host" in copies.why_stuck_elsewhere(ROAMING, "b", True)
    assert copies.why_stuck_elsewhere(ROAMING, "a", True) is None
    assert copies.why_stuck_elsewhere(replace(ROAMING, copy=PUBLISHED), "b", True) is None
    assert copies.why_stuck_elsewhere(PINNED, "b", True) is None


def test_a_damaged_directory_is_judged_on_its_own_host_until_a_later_lease_publishes_it():
    damaged = replace(INCIDENT, evidence=Evidence(directory=Condition.DAMAGED))
    assert copies.verdict_needs_own_host(replace(ROAMING, copy=PUBLISHED), damaged)
    assert not copies.verdict_needs_own_host(replace(ROAMING, copy=replace(PUBLISHED, token=7)), damaged)
    assert not copies.verdict_needs_own_host(ROAMING, INCIDENT)
