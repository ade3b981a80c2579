"""Approval on a real shop, within its list of hosts, counted in its database."""

import pytest

from tests.proof.apps.account import Account
from tests.proof.apps.application import INSTALLED
from tests.proof.apps.oscar import Oscar
from tests.support.needs import need, need_installed
from tests.support.product.approvals import approve, asked, contents, deny, waiting
from tests.support.product.workers import decided


def fill_basket(oscar, lease, page, ref, guided):
    oscar.prepare(page, ref, repeatable=False)


def place_order(oscar, lease, page, ref, guided):
    """As an agent does, with no step."""
    oscar.fill_in(page, ref)
    page.click("#place-order")


@pytest.mark.timeout(600)
def test_only_an_approval_places_the_order(tmp_path, monkeypatch):
    need_installed(INSTALLED / "oscar", "oscar")
    need("caddy")
    (folder := tmp_path / "oscar").mkdir()
    with Oscar().running(folder) as oscar, Account(oscar, need("chromium-headless-shell")) as account:
        monkeypatch.setenv("PROFILELEASE_HOME", account.environment["PROFILELEASE_HOME"])
        account.log_in()
        account.cli("set", account.name, "--site", "oscar.localhost", "--load-from", "oscar.localhost")
        assert account.deliver(fill_basket, "basket").end().outcome == "done"

        def order(**terms):
            return account.deliver(place_order, "order", approve="sensitive", **terms)

        def assert_no_order_and_no_review():
            assert (decided(account.name).outcome, waiting(), oscar.times_done("basket")) == ("retry", [], 0)

        attempt = order()
        deny(asked(), "too dear")
        assert "denied by ann (too dear)" in attempt.end().text
        assert_no_order_and_no_review()

        assert "had no answer in 1 s" in order(approve_within=1).end().text
        assert_no_order_and_no_review()

        order()
        asked()
        account.kill(everything=True)
        account.cli("recover")
        assert (decided(account.name).outcome, waiting(), oscar.times_done("basket")) == ("retry", [], 0)

        attempt = order()
        approval = asked()
        shown = {field.name: field.masked for field in contents(approval).fields}
        assert (approval.operation, shown["csrfmiddlewaretoken"]) == ("place_order", True)
        assert oscar.times_done("basket") == 0
        approve(approval)
        assert (attempt.end().outcome, oscar.times_done("basket")) == ("done", 1)
        assert oscar.ask_sqlite("shop.db", "SELECT count(*) FROM order_order") == [(1,)]
