"""How a rule talks to the store: it is given a `Situation` and returns a `Change`."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from profilelease.core.kinds import LeaseKind
from profilelease.core.questions import Asked
from profilelease.core.records import Event, Incident, Profile, Snapshot, Task
from profilelease.core.states import ALLOWED, State
from profilelease.core.writes import replays
from profilelease.core.writes.ledger import Write
from profilelease.protocol.errors import ProfileLeaseError


class Situation(Struct, frozen=True):
    """A profile with its active task and latest incident, at one moment of the store's clock."""

    profile: Profile
    task: Task | None
    incident: Incident | None
    now: float


class Change:
    """All that one commit writes. A rule builds it up; the store commits it whole or not at all."""

    def __init__(self, before: Situation) -> None:
        self.before = before
        self.now = before.now
        self.profile = before.profile
        self.task = before.task
        self.incident = before.incident
        self.events: list[Event] = []
        self.claims_task = False
        self.drops_task = False
        self.ended_task: Task | None = None  # the lease's last one, when `task` is its next
        self.next_task_refusal: ProfileLeaseError | None = None  # why it has none; the commit stands
        self.snapshot: Snapshot | None = None
        self.dropped_snapshots: tuple[int, ...] = ()
        self.jar: bytes | None = None  # empty: forget the stored one
        self.screenshot: tuple[int, bytes] | None = None  # by token; empty: forget the stored one
        self.page_at: tuple[str, float] | None = None  # when to tell a person of that incident's review
        self.announces_login = False  # the webhook is to hear that the profile is logged out
        self.asked: tuple[Asked, bytes] | None = None  # with what a person is shown, sealed
        self.closed: list[Asked] = []
        self.refusal: ProfileLeaseError | None = None  # raised once its event is committed

    @property
    def empty(self) -> bool:
        untouched = self.profile is self.before.profile and self.task is self.before.task
        return untouched and not (self.events or self.jar is not None or self.screenshot)

    @property
    def own_task(self) -> Task | None:
        """The task that the lease works on. A visit during a review leaves the reviewed task alone."""
        lease = self.profile.lease
        return self.task if lease and lease.policy.has_task else None

    def set(self, **fields: Any) -> None:
        self.profile = replace(self.profile, **fields)

    def set_lease(self, **fields: Any) -> None:
        assert self.profile.lease
        self.set(lease=replace(self.profile.lease, **fields))

    def set_kind(self, kind: LeaseKind) -> None:
        self.set_lease(kind=kind, purpose=kind.policy.purpose)

    def set_task(self, **fields: Any) -> None:
        assert self.task
        self.task = replace(self.task, **fields)

    def note(
        self, kind: str, /, *, token: int | None = None, incident: str | None = None, **detail: Any
    ) -> None:
        self.events.append(
            Event(
                at=self.now,
                kind=kind,
                token=self.profile.token if token is None else token,
                state=self.profile.state,
                task=self.task.id if self.task and self.task.named else None,
                incident=incident,
                detail=detail,
            )
        )

    def move(self, kind: str, target: State, /, **detail: Any) -> None:
        """The only way to change a profile's state."""
        if (self.profile.state, kind, target) not in ALLOWED:
            raise RuntimeError(f"no transition from {self.profile.state} to {target} on {kind}")
        if self.profile.lease and target not in (State.HELD, State.SUSPECTED_STALE):
            for asked in self.profile.lease.waiting:
                self.close(asked, "withdrawn", "its lease ended")
            if self.profile.lease.sealed_reply:
                self.set_lease(sealed_reply=None)
        self.set(state=target)
        self.note(kind, **detail)

    def close(self, asked: Asked, status: str, note: str = "", by: str | None = None) -> None:
        lease = self.profile.lease
        assert lease
        self.set(lease=lease.with_waiting([each for each in lease.waiting if each.id != asked.id]))
        self.closed.append(asked.closed(status, self.now, note, by))
        self.note(asked.kind, id=asked.id, **asked.subject, status=status, by=by, note=note)

    def remember(self, writes: Sequence[Write]) -> None:
        """Their pages may not have seen them succeed, and could send them again in any later lease."""
        if any(write.replayable for write in writes):
            self.set(replayable=replays.remember(self.profile.replayable, writes, self.now))

    def keep_gap(self) -> None:
        """A task has had its turn, and `--min-gap` may ask for a pause before the next."""
        gap_s = self.profile.options.min_gap_s
        if gap_s and self.own_task and self.now + gap_s > self.profile.ready_at:
            self.set(ready_at=self.now + gap_s, rest_reason=f"--min-gap is {gap_s:g} s")

    def end_lease(self) -> None:
        """Clear what the profile's new state has no use for."""
        profile, task = self.profile, self.task
        state, worked = profile.state, profile.lease is None or profile.lease.policy.has_task
        resume_by = None
        if task and state is State.RESUME_PENDING:
            # From the moment when it could come back. A lease that was not its own gives it no more time.
            since = max(profile.login.logged_out_since or self.now, profile.ready_at)
            resume_by = (None if worked else profile.resume_by) or since + task.resume_within_s
        self.set(
            lease=None,
            recoverer=None,
            task=None if state is State.AVAILABLE else self.profile.task,
            resume_by=resume_by,
            rested_at=self.now,
        )
