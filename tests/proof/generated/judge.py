"""Judges a case by what its site saw, and by what its queue was told. It shares no code with the product."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from tests.proof.generated.choices import Case


class Harm(StrEnum):
    LOST = "done without its effect"
    TWICE = "a second effect"
    ENDLESS = "the task never ends"
    NEEDLESS = "a needless failure or review"
    HINDERED = "a page's own write never arrived"


class Limit(NamedTuple):
    """A combination that the guard cannot see, or that is left to the worker."""

    name: str  # as docs/design/safety.md lists it
    harms: tuple[Harm, ...]
    holds: Callable[[Case], bool]
    despite_once: bool = False


def _is_weighty(c):
    return c.is_form or c.path == "sensitive"


def _looks_like_a_tag(c):
    return c.host == "other_site" and not _is_weighty(c) and c.header != "authorization"


_UNANSWERED = ("hang_before", "close_before")
_UNKNOWN = (*_UNANSWERED, "hang_after", "close_after", "error_before", "error_after", "error_then_acts")

LIMITS = (
    Limit("An error inside a 200", (Harm.LOST,), lambda c: c.fault == "error_in_200"),
    Limit(
        "A rejection outside a sensitive step",
        (Harm.LOST,),
        lambda c: c.marks == "none" and c.fault in ("rejected", "login_ended"),
    ),
    Limit(
        "An ordinary write of unknown outcome, outside a sensitive step",
        (Harm.LOST, Harm.TWICE),
        lambda c: c.marks == "none" and not _is_weighty(c) and c.fault in _UNKNOWN,
    ),
    Limit(
        "An unanswered ordinary write beside an accepted one",
        (Harm.LOST,),
        lambda c: (
            c.marks == "step"
            and not _is_weighty(c)
            and c.fault in _UNANSWERED
            and (
                c.first == "own_token"
                or c.redirect == "before"
                # Noise that failed works again by the time of a second fault.
                or (c.noise == "own" and (c.noise_fault == "none" or c.fails == "twice"))
            )
        ),
    ),
    Limit("An ordinary write to another site", (Harm.LOST, Harm.TWICE), _looks_like_a_tag),
    Limit(
        "A write that a timer or long poll causes after the worker has gone on",
        (Harm.LOST,),
        lambda c: (c.after_click, c.send) == ("goes_on", "timer"),
    ),
    Limit(
        "A write that a page sends as the lease closes it",
        (Harm.LOST,),
        lambda c: (
            (c.send, c.marks) == ("leaving", "none")
            and (c.fault not in ("none", "slow") or c.kill != "never")
        ),
    ),
    Limit(
        "An ordinary write that repeats a person's, outside a sensitive step",
        (Harm.TWICE,),
        lambda c: c.person_orders and c.marks == "none" and not _is_weighty(c),
    ),
    Limit(
        "A person's ordinary write of unknown outcome",
        (Harm.TWICE,),
        lambda c: c.person_orders and not _is_weighty(c) and c.fault in _UNKNOWN,
        despite_once=True,
    ),
    Limit(
        "A second click with another body, while the first awaits its answer",
        (Harm.TWICE,),
        lambda c: (c.retry, c.body, c.fault) == ("click", "new_id", "hang_after"),
        despite_once=True,
    ),
    Limit(
        "An order that a service worker keeps as the guard is killed",
        (Harm.TWICE,),
        lambda c: (
            (c.send, c.victim) == ("outbox", "worker_and_guard")
            # With no mark to wait at, `marked` comes straight after the click.
            and (c.kill in ("opened", "clicked", "acted") or (c.kill, c.marks) == ("marked", "none"))
        ),
        despite_once=True,
    ),
)


class Verdict(NamedTuple):
    harm: Harm | None = None
    limit: str | None = None  # which excuses it

    @property
    def broken(self):
        return bool(self.harm and not self.limit)


def _abandons_noise(c, at=("click",)):
    """A page that is left cancels its open fetches. Whether one got out first is a race without a lease too."""
    return c.noise_by == "fetch" and c.noise_at in at and c.send in ("form", "leaving")


def _fails_any_step(c):
    """A page's own write that cannot be sent fails even a repeatable step. That alone needs no review."""
    return (c.noise, c.noise_fault) == ("own", "unreachable")


def must_go_smoothly(case):
    """The price of a lease: in these cases, nothing."""
    noise_works = case.noise_fault == "none" and not (_abandons_noise(case) and case.host == "other_site")
    noise_is_no_matter = noise_works or case.noise != "own" or case.marks == "once"
    # Only a worker that looks can know that a person has done its work.
    looks = case.hand_off == "person_orders" and case.marks == "once" and not _fails_any_step(case)
    is_left_to_do = looks or not case.person_orders
    return is_left_to_do and case.kill == "never" and case.fault in ("none", "slow") and noise_is_no_matter


def judge(case, record):
    harm = _harm(case, record)
    limits = (limit for limit in LIMITS if case.marks != "once" or limit.despite_once)
    return Verdict(
        harm, next((each.name for each in limits if harm in each.harms and each.holds(case)), None)
    )


def _harm(case, record):
    if record.orders > 1:
        return Harm.TWICE
    if "done" not in record.told:
        return Harm.ENDLESS
    if not record.orders:
        return Harm.LOST
    if not must_go_smoothly(case):
        return None
    if {*record.told} - {"done", "failed" if _fails_any_step(case) else "done"}:
        return Harm.NEEDLESS
    is_due = case.noise != "none" and case.noise_at != "intervals" and case.noise_fault != "unreachable"
    is_excused = _abandons_noise(case, at=("click", "load"))  # one from the load may still be connecting
    return Harm.HINDERED if is_due and not (record.heard_noise or is_excused) else None
