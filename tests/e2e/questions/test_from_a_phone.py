"""The account's owner takes a running task's tab from a phone, by a link."""

import pytest
from playwright.sync_api import expect

from tests.support.network.forwarders import Forwarder
from tests.support.product import stores
from tests.support.product.questions import ask, find
from tests.support.serving import live_view
from tests.support.serving.console_pages import misfits
from tests.support.serving.phone import new_phone
from tests.support.tiers import BASIC
from tests.support.waiting import until

# So that a tap finds them at any width: the field is at the top, and the button under it.
IN_ROWS = """
context.add_init_script('''addEventListener("DOMContentLoaded", () => {
    const place = (part, top) => part?.setAttribute("style", `position: fixed; inset: ${top}px 0 auto; height: 50px`);
    place(document.querySelector("form input:not([type=hidden])"), 50);
    place(document.querySelector("form input:not([type=hidden])")?.form.querySelector("button"), 100);
    document.querySelector("nav").style.background = location.pathname == "/verify" ? "blue" : "lime";
})''')
page.reload()
"""
FIELD, BUTTON = (20, 75), (20, 125)
PAY = """
page.goto(url)
page.get_by_label("Your reference").fill("1042")
with lease.step("pay", sensitive=True):
    page.get_by_role("button", name="Pay now").click(no_wait_after=True)
"""


@pytest.fixture
def phone():
    with live_view.persons_browser() as browser, new_phone(browser) as phone:
        yield phone


@pytest.fixture
def question(begin, worker, shop):
    shop.wants_code = True
    begin()
    worker.do(IN_ROWS)
    return ask(worker, "Please give the shop the code that it has sent you")


@pytest.fixture
def network(server):
    with Forwarder(server.port) as forwarder:
        yield forwarder


@pytest.fixture
def new_link(server, network, question):
    def new_link():
        url = server.client("reviewer", "ann").post(f"/api/v1/questions/{question.id}/link").json()["url"]
        return url.replace(server.url, f"http://127.0.0.1:{network.port}")

    return new_link


def take_tab(phone, link):
    phone.page.goto(link)
    phone.press("See the question")
    phone.shows("00f")


@pytest.mark.parametrize("payer", [pytest.param("the task", marks=BASIC), "the owner too"])
def test_the_owner_fetches_the_code_and_there_is_one_order(
    new_link, network, phone, worker, shop, name, payer
):
    take_tab(phone, link := new_link())
    assert misfits(phone.page) == []
    with network.stalled():  # they are in another app
        network.cut()
        expect(phone.curtain).to_contain_text("Connecting again")
    phone.shows("00f")
    phone.tap(*FIELD)
    phone.type(shop.codes["ann"])
    phone.tap(*BUTTON)
    phone.shows("0f0")
    if payer == "the owner too":
        phone.tap(*FIELD)
        phone.type("1042")
        phone.tap(*BUTTON)
        until(shop.orders, "the owner's order")
    phone.press("Done")
    expect(phone.curtain).to_contain_text("the task has its tab back")
    expect(phone.page.get_by_role("heading", level=1)).to_have_text("The question is over")
    assert phone.page.goto(link).status == 410
    worker.reply()

    worker.do(PAY, url=f"{shop.url}/checkout")
    worker.finish()
    assert ([order.ref for order in shop.orders()], stores.profile(name).state) == (["1042"], "available")


def test_a_link_that_is_replaced_says_to_ask_for_another_and_the_new_one_has_the_same_page(
    question, new_link, phone, worker
):
    take_tab(phone, new_link())
    link = new_link()
    expect(phone.curtain).to_contain_text("Ask for a new link")
    expect(phone.page.get_by_role("button", name="Open again")).to_be_hidden()
    expect(phone.page.get_by_role("timer")).to_be_hidden()
    assert find(question).waits

    take_tab(phone, link)
    phone.press("Done")
    worker.reply()
