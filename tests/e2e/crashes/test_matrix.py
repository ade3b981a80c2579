"""Hurt a job at each point, deliver its task to a second worker, and judge by what the shop saw.

Every fault meets every point, with the variants taking turns. The long cases are every variant of each, all
on the full Chromium.
"""

import contextlib
import itertools
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

import pytest

from profilelease import LeaseLost
from profilelease.core.leasing import progress
from profilelease.core.records import Ruling, StoredCheckpoint
from profilelease.core.states import Verdict
from profilelease.services.context import Fleet
from profilelease.services.recovery import review
from tests.support.needs import need
from tests.support.product import stores
from tests.support.product.workers import (
    NOBODY,
    Raised,
    decided,
    freeze,
    in_another_boot,
    jar_values,
    kill,
    send,
    session,
    thaw,
)
from tests.support.tiers import LONG
from tests.support.waiting import until

PROFILE, TASK = "shop-1", "order-1"
REVIEW = "manual_review"

# The outcome at each point of the job: with steps and a checkpoint, and with none declared.
POINTS = {
    "launched": ("available", "available"),
    "cookie_rotated": ("retry", "retry"),
    "cart_filled": (REVIEW, REVIEW),
    "checkpointed": ("resume_pending", REVIEW),
    "paying": (REVIEW, REVIEW),
    "paid": ("resume_pending", REVIEW),
}
VARIANTS = ("persistent_cookie", "session_cookie", "no_steps")


class Fault(NamedTuple):
    strike: Callable
    cause: str
    terms: dict = {}
    survives: bool = False  # does the worker live to try another write?
    sudden: bool = False  # does it leave no time for a last look at the cookies?


SHORT = {"ttl": 2, "grace": 1}
FAULTS = {
    "worker_killed": Fault(lambda w: kill(w.id), "worker_crashed"),
    "worker_frozen": Fault(lambda w: freeze(w.id), "heartbeat_stopped", SHORT, survives=True),
    "exception": Fault(lambda w: w.fail(), "task_failed", survives=True),
    "sigterm": Fault(lambda w: send(signal.SIGTERM, *session(w.id)), "worker_crashed"),
    "browser_killed": Fault(lambda w: kill(w.browser), "browser_crashed", survives=True, sudden=True),
    "guard_killed": Fault(lambda w: kill(w.guard), "guard_crashed", survives=True, sudden=True),
    "all_killed": Fault(lambda w: kill(*w.all_processes()), "worker_crashed", sudden=True),
    "all_frozen": Fault(lambda w: freeze(*w.all_processes()), "heartbeat_stopped", SHORT, survives=True),
    "runtime_exceeded": Fault(lambda w: None, "runtime_exceeded", survives=True),
    "rebooted": Fault(lambda w: kill(*w.all_processes()), "host_restarted", sudden=True),
}

# A page that never stops calling home shows exactly when its browser was cut off.
CHATTER = "if (location.host) setInterval(() => fetch('/echo').catch(() => {}), 100)"


def cases():
    for (f, fault), (p, point) in itertools.product(enumerate(FAULTS), enumerate(POINTS)):
        browser = "chromium" if p == (f + 3) % len(POINTS) else "chromium-headless-shell"
        yield fault, point, (usual := VARIANTS[(f // 2 + p) % len(VARIANTS)]), browser
        for variant in VARIANTS:
            if (variant, "chromium") != (usual, browser):
                yield pytest.param(fault, point, variant, "chromium", marks=LONG)


def job(worker, shop, *, steps):
    """Do the job, and yield the name of each point as it is reached."""
    yield "launched"
    assert worker.account() == "ann"
    yield "cookie_rotated"
    if not worker.do("lease.resume"):
        assert worker.evaluate("fetch('/cart', {method: 'POST'}).then(answer => answer.ok)")
        yield "cart_filled"
        if steps:
            worker.do("lease.checkpoint('cart-filled')")
    if worker.do("lease.finished('pay')"):
        yield "paid"
        return
    worker.do("page.goto('/checkout')")
    yield "checkpointed"
    if steps:
        worker.enter("lease.step('pay', sensitive=True)")
    with shop.holding("POST", "/checkout") as payment:
        worker.evaluate("setTimeout(() => document.forms[0].requestSubmit())")
        until(payment.arrived.is_set, "the payment")
        yield "paying"
    worker.do("page.wait_for_url('**/orders')")
    if steps:
        worker.leave()
    yield "paid"


def deliver_again(second, shop):
    """Returns whether the job is still to be done. A person looks at the shop if asked to."""
    try:
        second.acquire(PROFILE, task=TASK, wait=90)
    except Raised as error:
        if not str(error).startswith("NeedsReview"):
            raise
    else:
        assert decided(PROFILE).outcome != REVIEW
        return True
    with Fleet() as fleet:
        review.resolve(
            fleet,
            PROFILE,
            Ruling(verdict=Verdict.DONE if shop.orders() else Verdict.RETRY, by="x"),
            confirmed=True,
        )
    if not shop.orders():
        return bool(second.acquire(PROFILE, task=TASK))
    with pytest.raises(Raised, match="AlreadyDone"):
        second.acquire(PROFILE, task=TASK)
    return not second.acquire(PROFILE, task="the next one")


def write_late(first, fault):
    if fault.survives:
        thaw(*first.all_processes())
        with pytest.raises(Raised, match="LeaseLost"):
            first.do("lease.checkpoint('late')")
    else:  # as a write that was still on its way would
        with Fleet() as fleet, pytest.raises(LeaseLost):
            fleet.store.update(
                PROFILE, lambda s: progress.checkpoint(s, first.token, StoredCheckpoint("late"))
            )


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("name", "point", "variant", "browser"), list(cases()))
def test_promises_hold(name, point, variant, browser, crew, worker, shop, tmp_path):
    fault, steps, second = FAULTS[name], variant != "no_steps", worker
    first = crew.worker(in_another_boot(tmp_path) if name == "rebooted" else ())
    stores.add(PROFILE, browser=need(browser), user_agent=NOBODY)
    began = time.monotonic()
    cookie = "session" if variant == "session_cookie" else "persistent"
    # A login from an earlier lease leaves an outdated cookie on disk, but takes a third of the time.
    if earlier_login := browser == "chromium" or point == "launched" or name == "runtime_exceeded":
        second.log_in(shop, PROFILE, cookie)
    # The limit must fall after the point is reached, however slow the machine is just now.
    limit = {"max_runtime": 2 + 4 * (time.monotonic() - began)} if name == "runtime_exceeded" else {}

    first.start_playwright().acquire(PROFILE, task=TASK, **fault.terms, **limit).launch(shop, "first")
    first.do("context.add_init_script(script)", script=CHATTER)
    if not earlier_login:
        first.do("page.goto(url)", url=f"/login?account=ann&cookie={cookie}")
    with contextlib.closing(job(first, shop, steps=steps)) as points:
        assert point in points
        if fault.sudden:
            until(lambda: shop.newest_cookie in jar_values(PROFILE), "the jar")
        fault.strike(first)
        unfinished = deliver_again(second, shop)

    second.launch(shop, "second")
    assert second.account() == "ann"
    write_late(first, fault)
    if unfinished:
        assert "paid" in job(second, shop, steps=steps)
    second.finish()

    assert len(shop.orders()) == 1
    assert shop.logged_in("ann")
    senders = [request.who for request in shop.requests]
    assert "first" not in senders[senders.index("second") :]
    assert ("refused", first.token) in [(event.kind, event.token) for event in stores.trail(PROFILE)]
    incident = decided(PROFILE)
    assert (incident.token, incident.cause) == (first.token, fault.cause)
    assert incident.outcome == POINTS[point][not steps], incident.reason
    assert stores.profile(PROFILE).state == "available"
    crew.assert_nothing_left()
