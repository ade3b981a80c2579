"""Telling a write that a site sends again by itself, as from a service worker's outbox, from a new order.

A page keeps what it has not seen succeed, and may send it in any later lease. Its bytes can be the very same
as those of the worker's next order, so only what came just before it tells the two apart.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from profilelease.core.writes.ledger import Replayable, Write, WriteOutcome

KEPT_S = 14 * 86_400.0  # twice as long as Workbox keeps a request by default
MAX_KEPT = 100  # for each profile
INPUT_S = 10.0  # from a click to its order, which may follow a card's token
LOAD_S = 1.0  # from a load to the replays that it sets off

_RENEWS_LOGIN = re.compile(r"(?i)auth|login|refresh|session|token")


class Prompt(NamedTuple):
    """What came before a write."""

    task: str | None = None
    in_step: bool = False  # a sensitive one
    after_input: bool = False  # lately, and since the last load of a page
    after_action: bool = False  # the same, for a script too
    from_worker: bool = False  # a service worker sent it


def could_be_kept(write: Write, prompt: Prompt) -> bool:
    """What a page may need in order to load is not remembered, or it would not load again."""
    if write.form or (not write.weighty and _RENEWS_LOGIN.search(urlsplit(write.url).path)):
        return False
    if not write.own:  # a shop may have its API on another site
        may_be_an_order = prompt.in_step or bool(write.by)
        return write.third_party and may_be_an_order and prompt.after_input and prompt.from_worker
    if write.weighty:
        return prompt.after_input or prompt.in_step or (prompt.after_action and prompt.from_worker)
    return prompt.after_input and not write.unprompted


def may_be_kept(write: Write) -> bool:
    """By its outcome. Pages leave their reads unanswered all the time, so the less it looks like work, the less."""
    if (kept := write.replayable) is None:
        return False
    if write.outcome is WriteOutcome.ACCEPTED:  # a page that was killed may not have seen that
        # An outbox keeps a write whose redirect it could not follow.
        redirected = kept.from_worker and 300 <= (write.status or 0) < 400
        return (write.weighty or redirected) and not write.looking and (kept.after_input or kept.from_worker)
    if write.outcome is WriteOutcome.REJECTED and not (write.weighty or kept.in_step):
        return False
    if write.outcome is WriteOutcome.NEVER_SENT or kept.from_worker:
        return True
    if write.looking:
        return write.status is not None or write.cut
    return write.weighty or kept.in_step or write.status is not None


def remember(kept: Sequence[Replayable], writes: Iterable[Write], now: float) -> tuple[Replayable, ...]:
    """Past the limit the oldest go, and the weighty ones last."""
    new = (replace(w.replayable, until=now + KEPT_S) for w in writes if w.replayable and may_be_kept(w))
    latest = {each.digest: each for each in (*kept, *new) if each.until > now}
    return tuple(sorted(latest.values(), key=lambda each: (each.weighty, each.until))[-MAX_KEPT:])


def is_replay(kept: Replayable, now: Prompt) -> bool:
    """Of a write with the same method, URL and body."""
    if kept.in_step and kept.task == now.task and not now.in_step:
        return True  # that task orders only inside its step
    if now.after_input or kept.after_input:
        return not now.after_input
    return not (now.in_step if kept.in_step else now.after_action)
