"""Telling whether the worker is about to send what a person has sent already, when they had its tab."""

import re
from collections.abc import Callable, Iterable
from urllib.parse import urlsplit

from profilelease.core.sites import site_of
from profilelease.core.writes.duplicates import Attempt
from profilelease.core.writes.fields import Shown
from profilelease.core.writes.ledger import Likeness, Risk
from profilelease.core.writes.refusals import Refusal

MAX_NAMES = 40


def is_work(attempt: Attempt) -> bool:
    """Could it be a person's payment? What their page reads or reports meanwhile is not."""
    write = attempt.write
    clicked = write.own and attempt.submission.after_input
    return (write.weighty or clicked) and not (write.excuse or attempt.fingerprint.query)


def likeness_of(attempt: Attempt, shown: Shown, digest: Callable[[bytes], str]) -> Likeness:
    """`digest` is keyed, since a person may have typed what it covers."""
    write, url = attempt.write, urlsplit(attempt.write.url)
    path = re.sub(r"\{[^/]*\}", "{}", url.path)  # what is masked there may be a token
    purpose = ascii((site_of(url.hostname or ""), write.method, path, write.operations))
    names = {field.name for field in shown.fields if not field.masked}
    if len(names) > MAX_NAMES:
        names.clear()  # so it is like any other with its purpose
    return Likeness(
        purpose=digest(purpose.encode())[:16],
        values=digest(shown.likeness)[:16],
        names=frozenset(digest(ascii(name).encode())[:8] for name in names),
    )


def may_repeat(attempt: Attempt) -> bool:
    return (attempt.write.weighty or attempt.is_steps_click) and not attempt.fingerprint.query


def refusal(attempt: Attempt, new: Likeness, by_person: Iterable[Likeness]) -> Refusal | None:
    """Of a worker's write that `may_repeat`.

    A person may pay with another card, or tick one more box. So for a sensitive write the values need not match,
    and one of the two may have more fields. Fields that differ both ways are another step at the same address.
    """
    write, alike = attempt.write, [old for old in by_person if old.purpose == new.purpose]
    if any(old.values == new.values for old in alike):
        return Refusal.SENT_BY_PERSON
    is_payment = write.weighty and Risk.SENSITIVE in (write.risk, write.own_risk)
    if is_payment and any(old.names <= new.names or new.names <= old.names for old in alike):
        return Refusal.LIKE_A_PERSONS
    return None
