"""What an approval, a denial and silence each let through, counted at the shop."""

import asyncio
import json

import pytest

import profilelease
from profilelease import aio
from profilelease.core.writes.approvals import MAX_WAITING
from profilelease.host.machine import user_name
from profilelease.services.context import Fleet
from tests.e2e.approvals.pages import CLICK, FETCH, PAY
from tests.support.product import stores
from tests.support.product.approvals import approve, asked, contents, deny, find, waiting, writes
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.product.workers import Raised, decided
from tests.support.tiers import BASIC
from tests.support.waiting import until


@BASIC
@pytest.mark.usefixtures("database")
def test_one_order_leaves_after_its_approval_and_none_before(tmp_path, monkeypatch, begin, worker, shop):
    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(tmp_path / "snapshots"))
    begin("/cart", approve="sensitive")
    worker.do("page.click('button'); page.goto('/checkout?ref=1042')")
    worker.enter(PAY)
    worker.do(CLICK)
    worker.send("leave")  # the step's end waits for the person
    approval = asked()

    shown = report("approvals", approval.id, "--screenshot", tmp_path / "page.jpg")
    assert (shown["method"], shown["url"], shown["task"]) == ("POST", f"{shop.url}/checkout", "order-1")
    assert shown["fields"] == [{"name": "ref", "value": "1042", "masked": False}]
    assert (tmp_path / "page.jpg").read_bytes().startswith(b"\xff\xd8")
    assert writes(shop) == ["/cart"]

    cli("approve", approval.id, "--note", "as agreed")
    worker.reply()
    assert worker.do("lease.finished('pay')")
    worker.leave()

    assert writes(shop) == ["/cart", "/checkout"]
    assert (stores.profile("shop-1").state, stores.profile("shop-1").incident) == ("available", None)
    assert contents(approval) is None
    assert f"approved by {user_name()} (as agreed)" in cli("log", "shop-1").stdout


@BASIC
def test_a_denial_reaches_the_worker_with_its_note_and_needs_no_review(begin, worker, shop):
    begin(approve="sensitive")
    worker.do(FETCH)
    deny(asked(), "too dear")

    assert worker.evaluate("sent") == "refused"
    assert worker.do("[(d.status, d.by, d.note) for d in lease.denials()]") == [["denied", "ann", "too dear"]]
    with pytest.raises(
        Raised, match=r"LeaseLost: The task is not recorded as done.*denied by ann \(too dear\)"
    ):
        worker.finish()
    assert (decided("shop-1").outcome, writes(shop)) == ("retry", [])


def test_a_task_without_an_id_needs_no_review_for_what_it_sent_before_a_denial(worker, shop, quick_browser):
    stores.add("shop-1")
    worker.acquire("shop-1", approve="sensitive").launch(shop)
    worker.do("page.goto('/cart'); page.click('button'); page.goto('/checkout')")
    worker.do(CLICK)
    deny(asked())
    until(lambda: worker.do("lease.denials()"), "the denial")

    with pytest.raises(Raised, match="not recorded as done"):
        worker.finish()
    assert (stores.profile("shop-1").state, writes(shop)) == ("available", ["/cart"])


@pytest.mark.parametrize(
    ("step", "outcome"),
    [(PAY, "manual_review"), ("lease.step('pay')", "retry"), ("lease.step('pay', repeatable=True)", "retry")],
)
def test_a_denied_write_leaves_its_step_unfinished(begin, worker, shop, step, outcome):
    begin(approve="sensitive")
    worker.enter(step)
    worker.do(FETCH)
    worker.send("leave")
    deny(asked(), "not today")

    with pytest.raises(Raised, match=r"step 'pay' is not finished.*not today"):
        worker.reply()
    assert (decided("shop-1").outcome, writes(shop)) == (outcome, [])
    with Fleet() as fleet:
        assert fleet.store.task("order-1").ledger.finished == {}


def test_no_checkpoint_passes_over_a_denied_write(begin, worker):
    begin(approve="sensitive")
    worker.do(FETCH)
    worker.send("do", "lease.checkpoint('ordered')")
    deny(asked())

    with pytest.raises(Raised, match="checkpoint 'ordered' is not set"):
        worker.reply()
    assert decided("shop-1").evidence.checkpoint is None


@BASIC
def test_silence_denies_and_a_late_answer_is_refused(begin, worker, shop):
    begin(approve="sensitive", approve_within=2)
    worker.do(FETCH)
    assert worker.evaluate("sent") == "refused"

    ((approval_id, status),) = worker.do("[(d.id, d.status) for d in lease.denials()]")
    assert status == "expired"
    assert "had no answer in 2 s" in cli("approve", approval_id, code=1).stderr
    with pytest.raises(Raised, match="had no answer"):
        worker.finish()
    assert (decided("shop-1").outcome, writes(shop)) == ("retry", [])


@pytest.mark.parametrize("by", ["form", "script"])
def test_clicking_again_makes_one_question_and_one_order(begin, worker, shop, by):
    script = """<button onclick="fetch('/checkout', {method: 'POST', body: 'ref=1'})">Pay</button>"""
    shop.serve("/script", script)
    begin("/checkout" if by == "form" else "/script", approve="sensitive")
    # By the mouse, because a page whose navigation is held answers no query.
    worker.do("box = page.locator('button').bounding_box()")
    click = "page.mouse.click(box['x'] + 5, box['y'] + 5)"
    worker.do(click)
    approval = asked()

    def repeats():
        return sum(e.detail["times"] for e in stores.trail("shop-1") if e.kind == "repeat_refused")

    for clicks in (1, 2):  # one at a time, as a click cancels a navigation that has made no request yet
        worker.do(click)
        until(lambda clicks=clicks: repeats() == clicks)

    assert [each.id for each in waiting()] == [approval.id]
    approve(approval)
    until(shop.orders, "the order")
    worker.finish()
    assert writes(shop) == ["/checkout"]
    assert stores.profile("shop-1").incident is None


def test_a_repeat_is_shown_as_one_although_its_token_has_changed(begin, worker, shop):
    order = """body => { window.sent = fetch('/checkout', {method: 'POST', body: new URLSearchParams(body)})
        .catch(() => 0) }"""

    def ask(body):
        worker.do("page.evaluate(order, body)", order=order, body=body)
        return asked()

    begin(approve="sensitive")
    first = ask("ref=1&csrf_token=a")
    deny(first)
    worker.evaluate("sent")
    second = ask("ref=1&csrf_token=b")
    assert (first.repeats, second.repeats.id, second.repeats.status) == (None, first.id, "denied")
    approve(second)
    worker.evaluate("sent")
    worker.do("lease.checkpoint('ordered')")  # the approval has made up for the denial
    worker.fail()

    worker.acquire("shop-1", task="order-1", approve="sensitive").launch(shop).do("page.goto('/')")
    third = ask("ref=1&csrf_token=c")
    assert "the same was approved once before, last by ann" in cli("approvals", third.id).stdout
    deny(third)
    worker.evaluate("sent")
    assert ask("ref=2&csrf_token=c").repeats is None
    assert writes(shop) == ["/checkout"]


def test_an_approved_write_is_not_resent_when_its_connection_drops(begin, worker, shop):
    begin("/cart", approve="all", repeatable=True)
    with shop.holding("POST", "/cart") as held:
        worker.evaluate(
            "window.sent = fetch('/cart', {method: 'POST'}).then(() => 'sent', () => 'failed'); 0"
        )
        approve(asked())
        assert held.arrived.wait(60)
        held.drop()
        assert worker.evaluate("sent") == "failed"
    assert writes(shop) == ["/cart"]


def test_all_holds_what_read_only_refuses_and_the_floor_cannot_be_lowered(worker, shop, quick_browser):
    cli("add", "shop-1", "--approve", "all")
    stores.rule("harmless", "*/counter")
    worker.acquire("shop-1", approve="sensitive", repeatable=True).launch(shop).do("page.goto('/')")
    worker.evaluate("fetch('/counter', {method: 'POST', body: 'value=1'}).then(() => 0)")
    worker.evaluate("navigator.sendBeacon('/echo', 'x')")
    worker.evaluate("fetch('/cart', {method: 'POST'}).catch(() => 0); 0")
    asked(2)
    socket = """new Promise(go => Object.assign(new WebSocket(`ws://${location.host}/socket`),
        {onopen: () => go('open'), onerror: () => go('refused')}))"""

    assert worker.evaluate(socket) == "refused"
    assert sorted(each.url.removeprefix(shop.url) for each in waiting()) == ["/cart", "/echo"]
    worker.fail()
    assert writes(shop) == ["/counter"]
    assert report("set", "shop-1", "--approve", "none")["approve"] is None


def test_a_page_that_asks_hundreds_of_times_meets_the_limit(begin, worker, shop):
    begin(approve="sensitive")
    worker.evaluate(
        "window.refused = 0; for (let n = 0; n < 300; n++)"
        " fetch('/checkout', {method: 'POST', body: n}).catch(() => refused++)"
    )
    asked(MAX_WAITING)
    until(lambda: worker.evaluate("refused") == 300 - MAX_WAITING, "the refusals")

    with pytest.raises(Raised, match="not recorded as done"):
        worker.finish()
    assert (decided("shop-1").outcome, waiting(), writes(shop)) == ("retry", [], [])


def test_a_file_from_disk_is_shown_as_incomplete_and_arrives_whole(begin, worker, shop, tmp_path):
    (file := tmp_path / "invoice.pdf").write_bytes(b"x" * 100_000)
    begin("/upload", approve="all")
    worker.do("page.set_input_files('input', file)", file=str(file))
    worker.do(CLICK)
    approval = asked()

    assert approval.incomplete
    assert [(f.name, f.value) for f in contents(approval).fields] == [("file", "(a file: invoice.pdf)")]
    approve(approval)
    until(lambda: any(b"x" * 100_000 in request.body for request in shop.requests), "the upload")


def test_the_end_of_the_lease_withdraws_what_waits(begin, worker, shop):
    begin(approve="sensitive")
    worker.do(CLICK)
    approval = asked()

    with pytest.raises(Raised, match="not recorded as done"):
        worker.finish()
    assert (decided("shop-1").outcome, find(approval).status, writes(shop)) == ("retry", "withdrawn", [])


@BASIC
def test_asyncio_and_run_take_the_same_terms(quick_browser):
    async def work():
        async with aio.acquire("shop-1", approve="all", approve_within=7) as lease:
            with Fleet() as fleet:
                terms = fleet.store.read("shop-1").profile.lease.terms
            return terms.approve, terms.approve_within_s, await lease.denials()

    stores.add("shop-1")
    assert asyncio.run(work()) == ("all", 7, [])
    done = cli("run", "shop-1", "--approve", "all", "--approve-within", 7, "--", *PROFILELEASE, "denials")
    assert json.loads(done.stdout) == []
    for terms in ({"approve": True}, {"approve": "some"}, {"approve_within": None}):
        with (
            pytest.raises(profilelease.InvalidInput, match="approve"),
            profilelease.acquire("shop-1", **terms),
        ):
            pass
