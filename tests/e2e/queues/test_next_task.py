"""Many tasks in one lease, judged by what the shop saw."""

import asyncio
import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

import profilelease
from profilelease import AlreadyDone, Busy, InvalidInput, NeedsLogin, NeedsReview, aio
from profilelease.protocol.results import Grant
from profilelease.services import console_views
from profilelease.services.context import Fleet
from tests.e2e.approvals.pages import FETCH
from tests.support.network.scripts import form, outcome_of, post
from tests.support.product import approvals, stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.product.workers import Raised, decided, frames_on_disk, kill
from tests.support.tiers import BASIC
from tests.support.waiting import until

PAY = "lease.step('pay', sensitive=True)"
TRY_NEXT = """
try:
    raised = lease.next_task(task)
except profilelease.ProfileLeaseError as error:
    raised = type(error).__name__
"""


def pay(worker):
    worker.enter(PAY)
    assert worker.evaluate(post("/checkout"))
    worker.leave()


def try_next(worker, task):
    worker.do(TRY_NEXT, task=task)
    return worker.do("raised")


def status(task):
    with Fleet() as fleet:
        return (found := fleet.store.task(task)) and found.status


@pytest.fixture
def pool(quick_browser):
    for name in ("shop-1", "shop-2"):
        stores.add(name, tags=["buyers"])


def test_a_finished_tasks_screenshot_is_no_evidence_for_the_next(begin, worker):
    begin()
    pay(worker)
    earlier = until(lambda: frames_on_disk(worker))
    worker.do("lease.next_task('order-2')")

    assert not set(earlier) & set(frames_on_disk(worker))
    until(lambda: frames_on_disk(worker), "a screenshot of the next task")


@BASIC
def test_a_crash_concerns_only_the_present_task(begin, crew, worker, shop):
    begin()
    browser = worker.browser
    pay(worker)
    worker.do("lease.checkpoint('paid', 1); lease.next_task('order-2')")
    assert worker.do("lease.task, lease.attempt, lease.resume, lease.finished('pay')") == [
        "order-2",
        1,
        None,
        False,
    ]
    assert (worker.browser, worker.do("lease.token")) == (browser, worker.token)
    worker.enter(PAY)
    assert worker.evaluate(post("/checkout"))
    kill(worker.id)

    incident = decided("shop-1")
    assert (incident.task, incident.outcome, len(shop.orders())) == ("order-2", "manual_review", 2)
    assert len(incident.evidence.writes) == 1
    with pytest.raises(Raised, match="AlreadyDone"):
        crew.worker().acquire("shop-1", task="order-1")
    with Fleet() as fleet:
        story = console_views.story(fleet, fleet.store.read("shop-1").incident)
    assert [entry.kind for entry in story.entries if entry.kind != "frame"][:3] == [
        "next_task",
        "step_began",
        "write",
    ]


def test_what_a_task_stored_survives_a_kill_of_everything_in_the_next(begin, crew, worker, shop):
    begin("/")
    worker.evaluate("document.cookie = 'cart=3'; localStorage.token = 'fresh'")
    worker.do("lease.next_task('order-2')")
    kill(*worker.all_processes())

    successor = crew.worker().acquire("shop-1", task="order-2", wait=60).launch(shop)
    successor.do("page.goto('/')")
    assert successor.evaluate("[document.cookie, localStorage.token]") == ["cart=3", "fresh"]
    assert (successor.do("lease.attempt"), status("order-1")) == (2, "done")


def test_with_no_task_nothing_is_written_and_a_crash_needs_no_review(begin, worker, shop):
    begin()
    assert try_next(worker, "order-1") == "AlreadyDone"
    assert worker.do("lease.task") is None
    assert not worker.evaluate(outcome_of(post("/checkout")))
    assert shop.orders() == []

    worker.do("lease.next_task('order-2')")
    pay(worker)
    worker.do("lease.next_task(None)")
    assert not worker.evaluate(outcome_of(post("/checkout")))
    kill(worker.id)
    assert (decided("shop-1").outcome, status("order-2"), len(shop.orders())) == ("available", "done", 1)


@BASIC
def test_an_unanswered_form_ends_the_lease_before_the_next_task(begin, worker, shop):
    begin()
    with shop.holding("POST", "/checkout") as payment:
        worker.evaluate(form("/checkout", target="_blank"))
        assert payment.arrived.wait(30)
        assert try_next(worker, "order-2") == "NeedsReview"
        incident = decided("shop-1")
    assert (incident.task, incident.outcome, status("order-2")) == ("order-1", "manual_review", None)


def test_a_write_that_outlives_its_task_is_not_the_next_one_s(begin, worker, shop):
    """It is neither a twin that gets the next task's write refused, nor its doubt when it is cut off."""
    begin()
    with shop.holding("POST", "/echo") as slow:
        worker.enter(PAY)
        worker.evaluate(f"void {outcome_of(post('/echo'))}.then(() => window.over = true)")
        assert worker.evaluate(post("/cart"))
        worker.leave()
        worker.do("lease.next_task('order-2')")
        slow.drop()
        until(lambda: worker.evaluate("window.over"), "the end of the write")
    worker.do("lease.next_task('order-3')")
    worker.finish()
    assert [request.path for request in shop.requests].count("/echo") == 1
    assert (stores.profile("shop-1").state, status("order-3")) == ("available", "done")


def test_a_cdp_client_goes_on_to_the_next_task(begin, worker):
    begin()
    worker.do("cdp = context.new_cdp_session(page)")
    told = worker.do("cdp.send('ProfileLease.nextTask', {'task': 'order-2'})")
    assert (told["task"], told["attempt"], status("order-1")) == ("order-2", 1, "done")
    with pytest.raises(Raised, match="InvalidInput: nextTask needs `task`"):
        worker.do("cdp.send('ProfileLease.nextTask')")


def test_a_task_of_another_profile_is_refused_as_acquire_would(pool):
    stores.add("outsider")
    for name, task in (("shop-2", "finished"), ("outsider", "secret")):
        with profilelease.acquire(name, task=task) as lease:
            lease.checkpoint("last", task)
    with profilelease.acquire(tag="buyers", task="first") as lease:
        with pytest.raises(AlreadyDone) as done:
            lease.next_task("finished")
        assert (done.value.task, done.value.checkpoint.data, lease.task) == ("finished", "finished", None)
        with pytest.raises(InvalidInput, match="another profile") as hidden:
            lease.next_task("secret")
        assert "outsider" not in f"{hidden.value} {hidden.value.profile}"
        with profilelease.acquire("shop-2", task="doubted") as other:
            with pytest.raises(Busy, match="belongs to 'shop-2'"):
                lease.next_task("doubted")
            other.flag("a captcha")
        with pytest.raises(NeedsReview):
            lease.next_task("doubted")
        with pytest.raises(InvalidInput, match="no task"):
            lease.checkpoint("nothing")
    assert (stores.profile("shop-1").state, status("first")) == ("available", "done")


@pytest.mark.parametrize(
    ("hinder", "why"),
    [
        (lambda lease: cli("disable", "shop-1"), "disabled"),
        (lambda lease: lease.rest(600, "429"), "rests"),
        (lambda lease: stores.rule("sensitive", "/cart"), "rules"),
    ],
)
def test_a_profile_that_takes_no_task_gets_no_next_one(hinder, why, pool):
    with profilelease.acquire("shop-1", task="first") as lease:
        hinder(lease)
        with pytest.raises(Busy, match=why):
            lease.next_task("second")
    assert (status("first"), status("second")) == ("done", None)


def test_the_gap_between_tasks_is_kept(pool):
    stores.configure("shop-1", min_gap_s=600)
    with profilelease.acquire("shop-1", task="first") as lease, pytest.raises(Busy, match="min-gap"):
        lease.next_task("second")


def test_a_task_that_found_the_profile_logged_out_is_not_done(pool):
    def work():
        with profilelease.acquire("shop-1", task="first") as lease:
            with pytest.raises(NeedsLogin):
                lease.logged_out("the login form")
            with pytest.raises(NeedsLogin):
                lease.next_task("second")

    with pytest.raises(NeedsLogin):
        work()
    assert (status("first"), status("second")) == ("open", None)


def test_a_lease_that_resumed_a_task_ends_free_and_each_task_has_its_own_time(pool):
    def fail():
        with profilelease.acquire("shop-1", task="first") as lease:
            lease.checkpoint("half")
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    with profilelease.acquire("shop-1", task="first", max_runtime=2) as lease, Fleet() as fleet:
        ends_at, number = fleet.store.now() + 3, 0
        while fleet.store.now() < ends_at:
            lease.next_task(f"task-{(number := number + 1)}")
        lease.next_task(None)
    assert stores.profile("shop-1").state == "available"


def test_a_mark_that_races_with_the_change_of_task_is_refused(begin, worker, shop):
    begin()
    other = profilelease.Lease(Grant(*worker.do("list(lease._granted)")))
    with shop.holding("POST", "/echo") as slow, ThreadPoolExecutor() as threads:
        worker.evaluate(f"void {post('/echo')}")
        assert slow.arrived.wait(30)
        calls = [threads.submit(other.checkpoint, "of order-1"), threads.submit(other.next_task, "order-2")]
        until(lambda: any(call.done() for call in calls), "a refusal")
        slow.release()
    assert sorted(type(call.exception()).__name__ for call in calls) == ["InvalidInput", "NoneType"]


def test_a_worker_that_leaves_meanwhile_does_not_finish_a_task_that_it_never_ran(begin, worker, shop):
    begin()
    other = profilelease.Lease(Grant(*worker.do("list(lease._granted)")))
    with shop.holding("POST", "/echo") as slow, ThreadPoolExecutor() as threads:
        worker.evaluate(f"void {post('/echo')}")
        assert slow.arrived.wait(30)
        calls = [threads.submit(other.next_task, "order-2") for _ in range(2)]
        until(lambda: any(call.done() for call in calls), "one to be refused, as the other is under way")
        with pytest.raises(Raised, match="LeaseLost"):
            worker.finish()
    assert status("order-2") != "done"


def test_approvals_and_denials_are_each_task_s_own(begin, worker, shop):
    def order(answer):
        worker.do(FETCH)
        answer(approval := approvals.asked())
        worker.evaluate("sent")
        return approval

    begin(approve="sensitive")
    order(approvals.deny)
    order(approvals.approve)
    worker.do("lease.next_task('order-2')")
    assert worker.do("lease.denials()") == []
    second = order(approvals.deny)
    assert (second.task, second.repeats) == ("order-2", None)

    assert try_next(worker, "order-3") == "LeaseLost"
    assert (decided("shop-1").task, status("order-2"), status("order-3")) == ("order-2", "open", None)
    assert len(shop.orders()) == 1


def test_asyncio(pool):
    async def work():
        async with aio.acquire("shop-1", task="first") as lease:
            await lease.next_task("second")
            assert lease.task == "second"
            with pytest.raises(AlreadyDone):
                await lease.next_task("first")
            assert lease.task is None

    asyncio.run(work())
    assert status("second") == "done"


@BASIC
def test_a_shell_script(pool):
    def give_up():
        with profilelease.acquire("shop-1", task="half", resume_within=0) as lease:
            lease.checkpoint("page", 7)
            raise KeyError

    with pytest.raises(KeyError):
        give_up()
    script = f"for task in first half; do {shlex.join(PROFILELEASE)} next-task $task; echo $?; done"
    done, resume, code = cli("run", "shop-1", "--task", "first", "--", "sh", "-c", script).stdout.splitlines()
    assert (done, json.loads(resume), code) == ("3", {"name": "page", "data": 7}, "0")
    assert status("half") == "done"
