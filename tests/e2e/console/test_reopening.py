"""A person undoes a wrong `done`: in the console, over the API and at a terminal."""

import os
import pty

import pytest
from playwright.sync_api import expect

import profilelease
from tests.support.product import stores
from tests.support.product.commands import cli, report
from tests.support.serving.console_pages import misfits, press, sign_in
from tests.support.serving.live_view import PHONE
from tests.support.tiers import BASIC

TASK = "orders/<b>1042?"


def deliver(task=TASK):
    """Did it pay?"""
    try:
        with profilelease.acquire("shop", task=task) as lease, lease.step("checkout", sensitive=True):
            return True
    except profilelease.AlreadyDone:
        return False


def reopened():
    return [(e.detail["by"], e.detail["note"]) for e in stores.trail("shop") if e.kind == "reopened"]


@pytest.fixture(autouse=True)
def _done():
    stores.add("shop")
    assert deliver()


@BASIC
def test_a_reviewer_is_warned_and_a_stale_page_reopens_nothing(new_page, console):
    page, stale = new_page(viewport=PHONE), new_page(java_script_enabled=False)
    for each in (page, stale):
        sign_in(each, console, "/profiles/shop")
        each.get_by_role("link", name=TASK).click()
        expect(each.get_by_text("has finished ('checkout'). A payment")).to_be_visible()
    assert misfits(page) == []
    page.get_by_label("Note").fill("The shop has no such order")
    press(page, "Reopen the task")
    expect(page.locator("#result")).to_contain_text("Reopened.")
    assert deliver()

    press(stale, "Reopen the task")
    expect(stale.locator("#result")).to_contain_text("has run again since you looked")
    assert not deliver()
    page.goto("/profiles/shop")
    expect(page.locator("#trail")).to_contain_text(
        "which was done, by on-call, with the note “The shop has no"
    )


@BASIC
def test_over_the_api(console):
    api, path = console.client("reviewer", "ann"), "/api/v1/tasks/orders%2F%3Cb%3E1042%3F/reopen"
    assert api.post("/api/v1/tasks/other/reopen", json={}).status_code == 404
    assert api.post(path, json={"attempts": 2}).status_code == 409
    reply = api.post(path, json={"attempts": 1, "note": "No order"}).json()
    assert (reply["profile"], reply["task"]["status"]) == ("shop", "done")
    assert "'checkout'" in reply["warning"]
    assert api.post(path, json={}).status_code == 409
    assert reopened() == [("ann", "No order")]


def test_a_terminal_asks_first_and_a_script_is_told():
    def answering(text, code):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, text)
        try:
            return cli("reopen", TASK, "--note", "No order", stdin=terminal, code=code)
        finally:
            os.close(keyboard)
            os.close(terminal)

    assert "('checkout')" in answering(b"\n", 1).stderr
    assert not reopened()
    assert "is open again" in answering(b"y\n", 0).stdout
    assert deliver()
    assert "second time" in report("reopen", TASK)["warning"]
    assert [note for _, note in reopened()] == ["No order", ""]
    assert "no task 'other'" in cli("reopen", "other", code=2).stderr
