"""What a task has done that bears on the decision: its steps and writes, as pure updates."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

MAX_WRITES = 200  # the trail has them all; past this many, the ledger keeps one of each sort
MAX_FLAGS = 20


class Risk(StrEnum):
    SENSITIVE = "sensitive"
    PLAIN = "plain"
    UNWATCHED = "unwatched"
    HARMLESS = "harmless"


class Step(Struct, frozen=True):
    name: str
    sensitive: bool = False
    repeatable: bool = False


class Write(Struct, frozen=True, kw_only=True):
    id: str
    at: float = 0.0
    method: str
    url: str
    risk: Risk
    why: str
    status: int | None = None  # the site's answer
    failed: bool = False  # the browser gave up, so no answer will come
    before_checkpoint: bool = False

    @property
    def unanswered(self) -> bool:
        return self.status is None and self.risk is not Risk.UNWATCHED


class Ledger(Struct, frozen=True, kw_only=True, omit_defaults=True):
    running: tuple[Step, ...] = ()  # entered by this attempt and not left
    unfinished: tuple[str, ...] = ()  # sensitive steps that began and did not end well
    finished: dict[str, bool] = {}  # name -> was it sensitive
    recent_sensitive: tuple[str, ...] = ()  # sensitive steps since the checkpoint
    last_step: Step | None = None
    writes: tuple[Write, ...] = ()  # since the checkpoint, or unanswered at it
    flags: tuple[str, ...] = ()
    reached_network: bool = False
    ever_wrote: bool = False


def begin(ledger: Ledger, step: Step) -> Ledger:
    ledger = replace(ledger, running=(*ledger.running, step), last_step=step)
    if not step.sensitive:
        return ledger
    return replace(
        ledger,
        unfinished=(*ledger.unfinished, step.name),
        recent_sensitive=(*ledger.recent_sensitive, step.name),
        ever_wrote=True,
    )


def end(ledger: Ledger, step: Step, ok: bool) -> Ledger:
    running = list(ledger.running)
    running.remove(step)
    ledger = replace(ledger, running=tuple(running))
    if not ok:
        return ledger
    return replace(
        ledger,
        unfinished=tuple(name for name in ledger.unfinished if name != step.name),
        finished={**ledger.finished, step.name: step.sensitive},
    )


def record(ledger: Ledger, write: Write) -> Ledger:
    return replace(ledger, writes=_trim((*ledger.writes, write)), reached_network=True, ever_wrote=True)


def answer(ledger: Ledger, write_id: str, status: int | None) -> Ledger:
    writes = (
        replace(w, status=status, failed=status is None) if w.id == write_id else w for w in ledger.writes
    )
    return replace(ledger, writes=tuple(writes))


def flag(ledger: Ledger, reason: str) -> Ledger:
    return replace(ledger, flags=(*ledger.flags, reason)[:MAX_FLAGS])


def checkpoint(ledger: Ledger) -> Ledger:
    """Everything so far is accounted for, except writes that the site has not answered."""
    writes = tuple(replace(w, before_checkpoint=True) for w in ledger.writes if w.unanswered)
    return replace(ledger, recent_sensitive=(), writes=writes)


def forgive(ledger: Ledger, step_done: bool) -> Ledger:
    """A person has looked: the doubts are gone, and the finished steps stay."""
    finished = ledger.finished | dict.fromkeys(ledger.unfinished if step_done else (), True)
    return Ledger(finished=finished, last_step=ledger.last_step, ever_wrote=ledger.ever_wrote)


def _trim(writes: tuple[Write, ...]) -> tuple[Write, ...]:
    """Drop the oldest settled write that has a later twin, so that no decision can change."""
    if len(writes) <= MAX_WRITES:
        return writes
    sorts = [(w.risk, w.unanswered, w.failed, w.before_checkpoint) for w in writes]
    for index, write in enumerate(writes):
        if (write.failed or not write.unanswered) and sorts[index] in sorts[index + 1 :]:
            return writes[:index] + writes[index + 1 :]
    return writes
