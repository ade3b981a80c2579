"""A question is answered from any host, but its tab is only on one."""

import pytest

from tests.support.product import stores
from tests.support.product.commands import cli
from tests.support.product.questions import Person, ask
from tests.support.serving.console import Console


@pytest.mark.usefixtures("folder", "quick_browser")
def test_a_person_on_another_host_can_reply_and_is_told_where_the_tab_is(on, worker, shop):
    shop.wants_code = True
    on("a")
    stores.add("shop-1")
    worker.acquire("shop-1", task="order-1").launch(shop)
    worker.do("page.goto('/login?account=ann'); page.goto('/checkout')")

    on("b")
    with Console() as console, Person(console, question := ask(worker)) as ann:
        assert "The tab is on another host" in ann.is_told()
        page = console.client("reviewer").get(f"/questions/{question.id}?tab=1").text
        assert ("is on another host" in page, 'id="browser"' in page) == (True, False)
    cli("answer", question.id)
    worker.reply()

    cli("answer", ask(worker, reply=True).id, "--text", shop.codes["ann"])
    worker.reply()
    worker.do("page.get_by_label('Your code').fill(answer.text); page.keyboard.press('Enter')")
    worker.do("page.get_by_role('button', name='Pay now').click()")
    worker.finish()
    assert [order.account for order in shop.orders()] == ["ann"]
