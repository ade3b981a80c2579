"""Telling whether the worker is about to send what a person has sent already, when they had its tab."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from profilelease.core.sites import site_of
from profilelease.core.writes.classes import Circumstances, classify
from profilelease.core.writes.duplicates import Attempt
from profilelease.core.writes.fields import Field, Shown
from profilelease.core.writes.ledger import Excuse, Likeness, Risk
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.requests import Request, redact
from profilelease.core.writes.secrets import is_random

MAX_NAMES = 40

_TIME = re.compile(r"1\d{9}(\d{3}|\.\d+)?|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d.*")
_ID_NAME = re.compile(r"(?<![A-Za-z])(?i:id|seq)$|[a-z]I[dD]$")


def is_work(attempt: Attempt) -> bool:
    """Could it be a person's payment? What their page reads or reports meanwhile is not."""
    write = attempt.write
    clicked = write.own and attempt.submission.after_input
    return (write.weighty or clicked) and not (write.excuse or attempt.fingerprint.query)


def likeness_of(request: Request, shown: Shown, digest: Callable[[bytes], str]) -> Likeness:
    """`digest` is keyed, since a person may have typed what it covers."""
    url = urlsplit(redact(request.url))
    path = re.sub(r"\{[^/]*\}", "{}", url.path)  # what is masked there may be a token
    purpose = ascii((site_of(url.hostname or ""), request.method, path, request.content.operations))
    names = {field.name for field in shown.fields if not field.masked}
    if len(names) > MAX_NAMES:
        names.clear()  # so it is like any other with its purpose
    gist = [(field.name, "" if _is_id_or_time(field) else field.value) for field in shown.fields]
    return Likeness(
        purpose=digest(purpose.encode())[:16],
        values=digest(shown.likeness)[:16],
        gist=digest(shown.likeness if shown.incomplete else ascii(gist).encode())[:16],
        names=frozenset(digest(ascii(name).encode())[:8] for name in names),
    )


def _is_id_or_time(field: Field) -> bool:
    """A page may simply count its calls, so an id is also known by its name."""
    return bool(is_random(field.value) or _TIME.fullmatch(field.value) or _ID_NAME.search(field.name))


def may_repeat(attempt: Attempt, request: Request, c: Circumstances) -> bool:
    """Not what a rule or a step lets the worker send again: it may have to pass the same pages on its way to pay.

    That a whole task is repeatable says too little of any one write.
    """
    if classify(request, c._replace(repeatable=False)).excuse in (Excuse.RULE, Excuse.REPEATABLE):
        return False
    return (attempt.write.weighty or attempt.is_steps_click) and not attempt.fingerprint.query


def refusal(attempt: Attempt, new: Likeness, by_person: Iterable[Likeness]) -> Refusal | None:
    """Of a worker's write that `may_repeat`.

    An id that differs may be a token, or another product's, so the worker's work is not taken for done. Nor
    is it after an ordinary write, which may only have led up to a payment that the person never made.
    A person may pay with another card, or tick one more box. So for a sensitive write the values need not match,
    and one of the two may have more fields. Fields that differ both ways are another step at the same address.
    """
    write, alike = attempt.write, [old for old in by_person if old.purpose == new.purpose]
    if write.weighty and any(old.values == new.values for old in alike):
        return Refusal.SENT_BY_PERSON
    if any(old.gist == new.gist for old in alike):
        return Refusal.LIKE_A_PERSONS
    is_payment = write.weighty and Risk.SENSITIVE in (write.risk, write.own_risk)
    if is_payment and any(old.names <= new.names or new.names <= old.names for old in alike):
        return Refusal.LIKE_A_PERSONS
    return None
