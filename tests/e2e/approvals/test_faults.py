"""Whatever dies while a write is held, the shop gets nothing, and nobody has to review."""

import pytest

from profilelease import ProfileLeaseError
from profilelease.host import process
from profilelease.services.context import Fleet
from profilelease.services.recovery import lapsed_leases
from tests.e2e.approvals.pages import CLICK, FETCH
from tests.support.product import stores
from tests.support.product.approvals import approve, asked, contents, deny, find, waiting, writes
from tests.support.product.workers import Raised, between_writes, decided, freeze, kill, session, thaw
from tests.support.services.postgres import Postgres
from tests.support.tiers import BASIC, LONG
from tests.support.waiting import until

VICTIMS = {
    "worker": lambda worker: [worker.id],
    "guard": lambda worker: [worker.guard],
    "browser": lambda worker: [worker.browser],
    "network service": lambda worker: _of_type(worker, b"NetworkService"),
    "all": lambda worker: worker.all_processes(),
}


def _of_type(worker, word):
    def command(each):
        with open(f"/proc/{each.pid}/cmdline", "rb") as file:
            return file.read()

    found = [each for each in worker.browser_processes() if word in command(each)]
    assert found
    return found


def _recovered(worker):
    def recover():
        with Fleet() as fleet:
            lapsed_leases.recover(fleet, "shop-1")
        return (incident := stores.profile("shop-1").incident) and incident.outcome

    outcome = until(recover, "the decision")
    until(lambda: not worker.browser_processes(), "the browser's end")  # so nothing can come later
    return outcome


KILLS = [
    pytest.param(victim, point, marks=() if victim == "guard" or point == "waiting" else LONG)
    for point in ("unasked", "waiting", "denied", "approved unseen")
    for victim in VICTIMS
]


@pytest.mark.parametrize(("victim", "point"), KILLS)
def test_a_kill_sends_nothing(begin, worker, shop, victim, point):
    begin(approve="sensitive")
    victims = VICTIMS[victim](worker)
    if point == "unasked":
        with between_writes():
            worker.do(FETCH)
            worker.evaluate("fetch('/echo').then(() => 0)")  # the guard has seen what came before this
            kill(*victims)
    else:
        worker.do(CLICK)
        approval = asked()
        with between_writes():
            freeze(worker.guard)
        if point != "waiting":
            (deny if point == "denied" else approve)(approval)
        kill(*victims)
        thaw(worker.guard)

    outcome = _recovered(worker)
    assert waiting() == []
    if point == "approved unseen" and victim in ("worker", "browser", "network service"):
        # The guard may read the approval before it notices the death. Then it records the write first.
        assert writes(shop) == [] or (writes(shop), outcome) == (["/checkout"], "manual_review")
    else:
        assert (outcome, writes(shop)) == ("retry", [])
    if point != "unasked":
        assert contents(approval) is None
        with pytest.raises(ProfileLeaseError, match="takes no answer"):
            approve(approval)


@BASIC
def test_a_kill_after_the_approved_write_has_left_is_reviewed(begin, worker, shop):
    begin(approve="sensitive")
    with shop.holding("POST", "/checkout") as held:
        worker.do(CLICK)
        approve(asked())
        assert held.arrived.wait(60)
        kill(worker.guard)
        assert (_recovered(worker), writes(shop)) == ("manual_review", ["/checkout"])


def test_a_lost_store_denies(monkeypatch, tmp_path, begin, worker, shop):
    with Postgres() as server:
        monkeypatch.setenv("PROFILELEASE_DATABASE", server.new_database())
        monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(tmp_path))
        begin(approve="sensitive", ttl=4, grace=1)
        worker.do(CLICK)
        approval, browser = asked(), worker.browser
        with server.stopped():
            until(lambda: not process.is_alive(browser), "the browser's end")

        with pytest.raises(ProfileLeaseError, match="takes no answer"):
            approve(approval)
        assert (_recovered(worker), writes(shop)) == ("retry", [])
        until(lambda: not session(worker.guard), "the guard's end")


GOING = {
    "aborted": "page.evaluate('stop.abort()')",
    "left": "page.goto('/orders')",
    "closed": "context.new_page(); page.close()",
    "crashed": None,
    "browser closed": "context.close()",
}


@pytest.mark.parametrize("how", GOING)
def test_a_write_whose_page_goes_is_withdrawn(begin, worker, shop, how):
    begin(approve="sensitive")
    keepalive = "true" if how == "closed" else "false"  # which the browser would send even then
    options = f"{{method: 'POST', signal: stop.signal, keepalive: {keepalive}}}"
    worker.evaluate(f"window.stop = new AbortController(); fetch('/checkout', {options}).catch(() => 0); 0")
    approval = asked()
    if GOING[how]:
        worker.do(GOING[how])
    else:
        kill(*_of_type(worker, b"--type=renderer"))
    until(lambda: find(approval).status == "withdrawn", "the withdrawal")

    with pytest.raises(ProfileLeaseError, match="was withdrawn"):
        approve(approval)
    with pytest.raises(Raised) as raised:
        worker.finish()
    incident = decided("shop-1")
    # Now and then Chromium dies with a renderer that is killed.
    died = how == "crashed" and incident.cause == "browser_crashed"
    raised.match("lost before the task was recorded as done" if died else "not recorded as done")
    assert (incident.outcome, writes(shop)) == ("retry", [])


def test_an_approval_that_comes_just_after_the_page_has_gone_sends_nothing(begin, worker, shop):
    begin(approve="sensitive")
    worker.evaluate(
        "window.stop = new AbortController(); fetch('/checkout', {method: 'POST', signal: stop.signal}); 0"
    )
    approval = asked()
    with between_writes():  # so that the guard cannot withdraw it first
        worker.evaluate("stop.abort(); fetch('/echo').then(() => 0)")
        freeze(worker.guard)
    approve(approval)
    thaw(worker.guard)
    until(lambda: find(approval).status == "withdrawn", "the withdrawal")

    assert find(approval).note == "ann approved it, but its page gave it up"
    with pytest.raises(Raised, match="not recorded as done"):
        worker.finish()
    assert (decided("shop-1").outcome, writes(shop)) == ("retry", [])
