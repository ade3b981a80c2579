"""SQLite's clock is the host's wall clock, which can be set. What a profile waits for moves with each such step."""

from msgspec.structs import replace

from profilelease.core.records import Lease, Profile, WallClock

LEAST_STEP_S = 1.0
_TIMES = ("resume_by", "rested_at", "ready_at", "decided_at")


def follow(profile: Profile, clock: WallClock) -> Profile:
    """The profile as if it had been written under `clock`, so that as much time has passed as really has."""
    if profile.clock is None or profile.clock.boot != clock.boot:  # only the wall clock spans a restart
        return replace(profile, clock=clock)
    step_s = clock.offset_s - profile.clock.offset_s
    if abs(step_s) < LEAST_STEP_S:
        return profile
    lease, recoverer, login = profile.lease, profile.recoverer, profile.login
    return replace(
        profile,
        clock=clock,
        lease=lease and _moved(lease, step_s),
        recoverer=recoverer and replace(recoverer, expires_at=recoverer.expires_at + step_s),
        login=replace(login, tried_at=login.tried_at and login.tried_at + step_s),
        replayable=tuple(replace(each, until=each.until + step_s) for each in profile.replayable),
        sent_by_chats=tuple(replace(each, at=each.at + step_s) for each in profile.sent_by_chats),
        **{name: at + step_s for name in _TIMES if (at := getattr(profile, name))},
    )


def _moved(lease: Lease, step_s: float) -> Lease:
    waiting = [
        replace(each, asked_at=each.asked_at + step_s, expires_at=each.expires_at + step_s)
        for each in lease.waiting
    ]
    return replace(lease.with_waiting(waiting), renewed_at=lease.renewed_at + step_s)
