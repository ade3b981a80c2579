"""A task asks for a line of text."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

import profilelease
from profilelease.core.questions import MAX_QUESTIONS
from tests.support.clients import tools
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.product.questions import answer, ask, asked, find
from tests.support.product.workers import Raised, decided, stored
from tests.support.serving import live_view
from tests.support.serving.servers import Tool
from tests.support.tiers import BASIC, LONG, SERVERS
from tests.support.waiting import until

TYPE_AND_PAY = """
page.get_by_label("Your code").fill(answer.text)
page.get_by_role("button", name="Continue").click()
with lease.step("pay", sensitive=True):
    page.get_by_role("button", name="Pay now").click()
"""
DECLINED = """
try:
    lease.ask("Type the code", reply=True)
except profilelease.NoAnswer as error:
    told = [str(error), error.by, error.note, error.retryable]
"""
CANCELLED = """
import asyncio, threading, profilelease.aio

async def cancel():
    asking = asyncio.create_task(profilelease.aio.Lease(lease).ask("Type the code", reply=True))
    await asyncio.to_thread(wanted.wait)
    asking.cancel()
    await asyncio.wait([asking])
    cancelled.append(asking.cancelled())

wanted, cancelled = threading.Event(), []
(thread := threading.Thread(target=asyncio.run, args=[cancel()])).start()
"""


@pytest.mark.parametrize("remote", [pytest.param(False, marks=BASIC), True])
def test_a_task_meets_a_code_and_orders_once(begin, worker, shop, server, name, remote):
    shop.wants_code = True
    begin(remote=remote)
    question, code = ask(worker, "Type the code", reply=True), shop.codes["ann"]
    if remote:
        path = f"/api/v1/questions/{question.id}/answer"
        assert server.client("reviewer", "ann").post(path, json={"text": code}).json()["by"] == "ann"
    else:
        [listed] = [each for each in report("questions") if each["profile"] == name]
        assert (listed["task"], listed["message"]) == (name, "Type the code")
        cli("answer", listed["id"], input=f"{code}\n")
    worker.reply()
    assert stored(name).lease.sealed_reply is None
    assert code not in worker.do("repr(answer)")
    worker.do(TYPE_AND_PAY)
    worker.finish()

    assert ([order.account for order in shop.orders()], stores.profile(name).state) == (["ann"], "available")
    log = Path(os.environ["PROFILELEASE_HOME"], "guard.log")
    details = [event.detail for event in stores.trail(name) if event.kind.startswith("question")]
    assert [detail.get("status") for detail in details] == [None, "answered"]
    assert code not in repr(details) + server.errors() + (log.read_text() if log.exists() else "")


@BASIC
def test_a_decline_and_a_timeout_raise_and_the_lease_goes_on(worker, name):
    worker.acquire(name, task=name)
    worker.send("do", DECLINED)
    question = asked(name)
    with pytest.raises(profilelease.Busy, match=r"a person's answer\. Next: profilelease questions"):
        profilelease.acquire(name).__enter__()
    answer(question, decline=True, note="Not ours")
    worker.reply()
    assert worker.do("told") == ["The question was declined by ann (Not ours).", "ann", "Not ours", False]

    worker.do(DECLINED.replace("reply=True", "reply=True, within=1"))
    assert worker.do("told") == ["The question had no answer in 1 s.", None, "", True]
    with pytest.raises(Raised, match="InvalidInput: There is no tab"):
        worker.do("lease.ask('Pass the test')")


def test_the_wait_does_not_count_against_max_runtime(worker, name):
    worker.acquire(name, task=name, max_runtime=5)
    worker.do(DECLINED.replace("reply=True", "reply=True, within=6"))
    assert worker.do("told")[0] == "The question had no answer in 6 s."
    assert decided(name).cause == "runtime_exceeded"  # the rest of its time still runs out


@LONG
@pytest.mark.parametrize("remote", [False, True])
def test_the_wait_outlasts_a_marks_patience(begin, worker, name, remote):
    """It takes longer than `ttl + grace` and the margin, after which any other mark would be given up."""
    begin(remote=remote, ttl=6, grace=2)
    with pytest.raises(Raised, match=r"NoAnswer: The question had no answer in 40 s"):
        worker.do("lease.ask('Type the code', reply=True, within=40)")
    assert stores.profile(name).incident.cause == "task_failed"


def test_a_task_that_asks_in_a_loop_meets_the_limit(worker, name):
    worker.acquire(name, task=name)
    worker.send("do", "while True: lease.ask('Again', reply=True)")
    for _ in range(MAX_QUESTIONS):
        answer(asked(name), text="1")
    with pytest.raises(Raised, match=f"InvalidInput: A task may ask {MAX_QUESTIONS} questions"):
        worker.reply()


def test_a_cancelled_call_withdraws_its_question_and_a_second_one_is_refused(worker, name):
    worker.acquire(name, task=name)
    worker.do(CANCELLED)
    question = asked(name)
    with Tool(worker.do("lease.cdp_url")) as tool:
        assert tool.call("ProfileLease.ask", message="Too", reply=True).startswith("Busy: Another question")
        assert worker.do("wanted.set(), thread.join(60), cancelled")[-1] == [True]
        assert (find(question).status, find(question).note) == ("withdrawn", "its worker stopped waiting")
        assert tool.call("ProfileLease.ask", message="Now", within=1).startswith("NoAnswer: ")


@pytest.mark.parametrize("remote", [False, True])
def test_a_shell_script_asks(name, server, monkeypatch, remote):
    if remote:
        monkeypatch.setenv("PROFILELEASE_SERVER", server.url)
        monkeypatch.setenv("PROFILELEASE_ACCESS_TOKEN", server.worker_token(name))
    script = """
        profilelease ask First --reply & read -r _; kill -9 $!; read -r _
        profilelease ask Second --reply; profilelease ask Third --reply --json
        profilelease ask Last --reply; echo $?
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tools.started(*PROFILELEASE, "run", name, "--", "sh", "-c", script, **pipes) as run:
        first = asked(name)
        print(file=run.stdin, flush=True)
        until(lambda: find(first).status == "withdrawn", "the killed command's question to end")
        print(file=run.stdin, flush=True)
        for fields in ({"text": "<b>é</b> $(id)"}, {"text": "2"}, {"decline": True}):
            answer(asked(name), **fields)
        reply, *whole, code = run.communicate(timeout=90)[0].splitlines()
    assert (reply, code, run.returncode) == ("<b>é</b> $(id)", "1", 0)
    assert json.loads("".join(whole)) == {"by": "ann", "text": "2", "writes": []}


@SERVERS
def test_the_owner_replies_by_a_link_on_a_phone(worker, server, name):
    worker.acquire(name, task=name)
    question = ask(worker, "<img src=x onerror=alert(1)> " + "w" * 5_000_000, reply=True)
    with (
        live_view.persons_browser() as browser,
        live_view.new_page(browser) as reviewer,
        live_view.new_page(browser, viewport=live_view.PHONE) as owner,
    ):
        live_view.sign_in(reviewer, server.url, server.token("reviewer", "ann"))
        reviewer.locator(f"#open-{question.id}").click()
        reviewer.get_by_role("button", name="Make a link").click()
        owner.goto(link := reviewer.locator("#new-link").text_content())
        owner.get_by_role("button", name="See the question").click()
        expect(owner.locator("#message")).to_contain_text("<img src=x onerror=alert(1)> www")
        assert owner.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert server.client().get(link).status_code == 410
        owner.get_by_label("Your reply").fill("424242")
        owner.keyboard.press("Enter")

        expect(owner.locator("#reply")).to_contain_text("This link has ended")
        expect(reviewer.locator("#reply")).to_contain_text("Answered by a link from ann")
        assert owner.reload().status == 410
    worker.reply()
    assert worker.do("answer.by, answer.text") == ["a link from ann", "424242"]
