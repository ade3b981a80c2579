"""A task that died inside a sensitive step comes back, looks at the shop, and settles its own doubt."""

import json
import shlex
import subprocess
import sys
import threading

import pytest

from tests.support.network.scripts import form, outcome_of, post
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.product.workers import Raised, decided, kill
from tests.support.tiers import BASIC
from tests.support.waiting import until

PAY = "lease.step('pay', sensitive=True)"
JOB = f"""
if lease.doubt:
    page.goto('/orders')
    lease.resolve(went_through=page.locator('.order').count() > 0, note='looked at /orders')
if not lease.finished('pay'):
    page.goto('/checkout')
    with {PAY}:
        page.click('button')
        page.wait_for_url('**/orders')
"""


@pytest.fixture
def die_paying(begin, worker, shop):
    def die_paying(*, sent=True):
        begin(verify_after=0)
        worker.enter(PAY)
        if sent:
            worker.evaluate(post("/checkout"))
            worker.evaluate(post("/confirm?action=finish"))
        worker.fail()
        assert stores.profile("shop-1").state == "manual_review"

    return die_paying


def come_back(worker, **options):
    return worker.acquire("shop-1", **{"task": "order-1", "verify_after": 0} | options)


@BASIC
@pytest.mark.parametrize("sent", [True, False])
def test_the_order_is_placed_once_with_no_person(sent, die_paying, worker, shop):
    die_paying(sent=sent)
    incident = decided("shop-1")
    come_back(worker).launch(shop)
    assert worker.do("lease.doubt[:3]") == [incident.id, incident.reason, "pay"]
    assert worker.do("[write.operation for write in lease.doubt.writes]") == (
        [None, "finish"] if sent else []
    )
    worker.do(JOB)
    assert worker.do("lease.doubt") is None
    worker.finish()

    verdict = decided("shop-1").verdict
    assert len(shop.orders()) == 1
    assert (verdict.verdict, verdict.by, verdict.step_done) == ("resume", "task order-1", sent)
    assert stores.profile("shop-1").state == "available"


def test_it_waits_for_a_site_that_acts_late(begin, crew, worker, shop):
    place_order = shop.routes["POST", "/checkout"]

    def queue_order(request):
        threading.Timer(2, place_order, [request]).start()
        return shop.routes["GET", "/"](request)

    shop.routes["POST", "/checkout"] = queue_order
    successor = crew.worker().start_playwright()
    begin(verify_after=4)
    worker.enter(PAY)
    worker.evaluate(post("/checkout"))
    kill(worker.id)
    decided("shop-1")

    with pytest.raises(Raised, match=r"Busy.*may still land"):
        come_back(successor, verify_after=600)
    come_back(successor, verify_after=4, wait=60).launch(shop).do(JOB)
    successor.finish()
    assert [request.method for request in shop.requests if request.path == "/checkout"].count("POST") == 1


def test_nobody_else_gets_in(die_paying, worker):
    die_paying()
    for options in ({"verify_after": None}, {"task": "order-2"}):
        with pytest.raises(Raised, match="NeedsReview"):
            come_back(worker, **options)


def test_a_doubt_outside_the_step_needs_a_person(begin, worker):
    begin(verify_after=0)
    worker.evaluate(post("/cart"))
    worker.enter(PAY)
    worker.fail()

    assert decided("shop-1").awaited_until is None
    with pytest.raises(Raised, match="NeedsReview"):
        come_back(worker)


def test_until_it_resolves_it_can_neither_mark_nor_repeat_the_effect(die_paying, worker, shop):
    die_paying()
    come_back(worker, repeatable=True).launch(shop).do("page.goto('/')")
    before = len(shop.requests)
    for path in ("/checkout", "/confirm?action=finish", "/pay"):
        assert not worker.evaluate(outcome_of(post(path)))
    worker.evaluate(form("/cart"))
    until(
        lambda: (
            sum(event.kind in ("write_refused", "repeat_refused") for event in stores.trail("shop-1")) == 4
        )
    )
    assert worker.evaluate(outcome_of(post("/confirm?action=status")))
    assert [request.fields for request in shop.requests[before:]] == [{"action": "status"}]

    with pytest.raises(Raised, match=r"NeedsReview.*lease\.resolve"):
        worker.do("lease.checkpoint('skipping-ahead')")


@BASIC
def test_after_three_looks_only_a_person_decides(die_paying, crew, worker, shop):
    die_paying()
    first = decided("shop-1").id
    with pytest.raises(Raised, match=r"NeedsReview.*left without resolving"):
        come_back(worker).finish()
    come_back(worker).fail()
    kill(*come_back(crew.worker()).all_processes())

    with pytest.raises(Raised, match="NeedsReview"):
        come_back(worker)
    cli("resolve", "shop-1", "--as", "done", "--incident", first)
    assert len(shop.orders()) == 1


def test_a_look_that_crashes_is_followed_by_another(die_paying, crew, worker, shop):
    die_paying()
    doomed = come_back(crew.worker()).launch(shop)
    doomed.do("page.goto('/orders')")
    kill(*doomed.all_processes())

    come_back(worker, wait=30).launch(shop).do(JOB)
    worker.finish()
    assert len(shop.orders()) == 1


@pytest.mark.parametrize(
    ("verdict", "error", "state"),
    [(["done"], "AlreadyDone", "available"), (["resume", "--step-done"], "Busy", "resume_pending")],
)
def test_a_persons_verdict_that_comes_first_wins(verdict, error, state, die_paying, worker, shop):
    die_paying()
    come_back(worker).launch(shop).do("page.goto('/checkout')")
    cli("resolve", "shop-1", "--as", *verdict)
    worker.do(
        "try: lease.resolve(went_through=False)\nexcept Exception as raised: error = type(raised).__name__"
    )
    assert worker.do("error") == error
    assert not worker.evaluate(outcome_of(post("/checkout")))
    with pytest.raises(Raised, match=error):
        worker.finish()

    assert len(shop.orders()) == 1
    assert stores.profile("shop-1").state == state


def test_a_person_who_comes_second_is_refused(die_paying, worker):
    die_paying()
    come_back(worker).do("lease.resolve(went_through=True)")
    assert "not in review" in cli("resolve", "shop-1", "--as", "retry", code=1).stderr
    assert worker.do("lease.finished('pay')")


RUN = ("run", "shop-1", "--task", "order-1", "--verify-after", "0", "--")
ASYNC = """
import asyncio, profilelease.aio
async def main():
    async with profilelease.aio.acquire("shop-1", task="order-1", verify_after=0) as lease:
        await lease.resolve(went_through=lease.doubt.step == "pay")
        print(lease.doubt, await lease.finished("pay"))
asyncio.run(main())
"""


def test_a_shell_script_can_resolve(die_paying):
    die_paying()
    assert json.loads(cli(*RUN, "printenv", "PROFILELEASE_DOUBT", code=77).stdout)["step"] == "pay"
    program = shlex.join(PROFILELEASE)
    script = f"{program} resolve --went-through yes && {program} step pay --sensitive -- false"
    assert "is skipped" in cli(*RUN, "sh", "-c", script).stderr


def test_asyncio_can_resolve(die_paying):
    die_paying()
    assert subprocess.check_output([sys.executable, "-c", ASYNC], text=True, timeout=100) == "None True\n"


def test_a_cdp_client_can_resolve(die_paying, worker, shop):
    die_paying()
    come_back(worker).launch(shop).do("cdp = context.new_cdp_session(page)")
    assert worker.do("cdp.send('ProfileLease.getLease')")["doubt"]["step"] == "pay"
    worker.do("cdp.send('ProfileLease.resolve', {'went_through': True})")
    assert worker.do("cdp.send('ProfileLease.getLease')")["finished"] == ["pay"]


@pytest.mark.parametrize(
    ("options", "call", "advice"),
    [
        ({"task": None}, "pass", "needs a task id"),
        ({"verify_after": -1}, "pass", "verify_after is -1"),
        ({}, "lease.resolve(went_through=True)", "no doubt to resolve"),
    ],
)
def test_bad_use_is_refused(options, call, advice, worker):
    stores.add("shop-1")
    with pytest.raises(Raised, match=f"InvalidInput.*{advice}"):
        come_back(worker, **options).do(call)
