"""Which writes to remember for later leases, and which of this lease's are replays of remembered ones."""

from msgspec.structs import replace

from profilelease.core.writes import replays
from profilelease.core.writes.duplicates import Attempt, Fingerprint
from profilelease.core.writes.ledger import Replayable, Write
from profilelease.core.writes.replays import Prompt
from profilelease.fleet.holding.holder import Holder
from profilelease.guard.writes.activity import Activity

MAX_NOTED = 1000


class ReplayWatch:
    def __init__(self, holder: Holder, activity: Activity) -> None:
        self._holder, self._activity = holder, activity
        self._sent_on_load: set[str] = set()  # the digests of what pages send as a matter of course
        self._replayed: set[str] = set()  # of those that an outbox has been seen to hold
        self._left: dict[
            bytes, tuple[int, str]
        ] = {}  # by purpose: the worker's inputs by then, and the digest
        self._delayed_for: tuple[int, object] = (0, None)  # the load, and what was known of outboxes
        self._replays = 0

    def digest(self, fingerprint: Fingerprint) -> str:
        return self._holder.fleet.key.digest(b"".join(fingerprint.message))[:32]

    def prompt(self, write: Write, frame: str, *, by_hand: bool) -> Prompt:
        activity, task = self._activity, self._holder.task
        return Prompt(
            task.id if task else None,
            bool(write.steps),
            activity.after_input or by_hand,
            activity.after_action,
            activity.is_worker(frame),
        )

    def find(self, attempt: Attempt) -> Replayable | None:
        if (
            attempt.write.form
            or not attempt.fingerprint.comparable
            or not (kept := self._holder.profile.replayable)
        ):
            return None
        # Of a write whose preflight failed, the body was never seen.
        digests = [
            self.digest(attempt.fingerprint._replace(body=body)) for body in (attempt.fingerprint.body, b"")
        ]
        now = self._holder.lease.granted_at
        return next((each for each in kept if each.digest in digests and each.until > now), None)

    def is_replay(self, attempt: Attempt, prompt: Prompt) -> bool:
        kept = self.find(attempt)
        if kept and replays.is_replay(kept, prompt):
            self._replayed.add(kept.digest)
            self._replays += 1
            return True
        return False

    def is_second_of_a_click(self, attempt: Attempt) -> bool:
        """An outbox that still holds an old order may send it with the new one. One click gets one of them."""
        if not self._replayed:
            return False
        purpose, inputs, digest = (
            attempt.fingerprint.purpose,
            attempt.submission.moment.inputs,
            self.digest(attempt.fingerprint),
        )
        inputs_then, first = self._left.get(purpose, (None, ""))
        if inputs == inputs_then and not self._replayed.isdisjoint((first, digest)):
            return True
        if len(self._left) >= MAX_NOTED:
            self._left.clear()
        self._left[purpose] = (inputs, digest)
        return False

    def marked(self, attempt: Attempt, prompt: Prompt) -> Attempt:
        """With what is to be remembered of it, should its page not see it succeed."""
        write = attempt.write
        if not (self._holder.task and attempt.fingerprint.comparable and write.own):
            return attempt
        any_body = self.digest(attempt.fingerprint._replace(body=b""))
        digest = any_body if attempt.preflight else self.digest(attempt.fingerprint)
        if digest in self._sent_on_load or not replays.could_be_kept(write, prompt):
            if not (prompt.after_input or prompt.in_step) and len(self._sent_on_load) < MAX_NOTED:
                self._sent_on_load |= {digest, any_body}
            return attempt
        kept = Replayable(
            digest=digest,
            task=prompt.task,
            weighty=write.weighty,
            in_step=prompt.in_step,
            after_input=prompt.after_input,
            beside_worker=self._activity.has_service_worker,
        )
        return attempt._replace(write=replace(write, replayable=kept))

    def input_delay_s(self) -> float:
        """A worker can click sooner than a service worker empties its outbox, and the replay would pass for its order.

        So the first input after a load waits, until one load has shown that nothing more is replayed.
        """
        kept = [
            each.digest
            for each in self._holder.profile.replayable
            if each.beside_worker and each.until > self._holder.lease.granted_at
        ]
        loads, known = self._activity.moment.loads, (kept, self._replays)
        if not kept or loads == self._delayed_for[0] or known == self._delayed_for[1]:
            return 0.0
        self._delayed_for = (loads, known)
        return replays.LOAD_S
