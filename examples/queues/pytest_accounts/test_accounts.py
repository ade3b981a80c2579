import pytest


@pytest.mark.parametrize("item", ["Coffee beans", "Paper filters", "Hand grinder"])
def test_an_item_goes_into_the_cart(page, item):
    page.goto("/cart")
    before = page.locator(".item").count()
    page.get_by_role("combobox").select_option(item)
    with page.expect_navigation():
        page.get_by_role("button", name="Add to cart").click()
    assert page.locator(".item").count() == before + 1  # no other test is using this account


def test_checkout(page, lease):
    page.goto("/checkout")
    with lease.step("checkout", sensitive=True):
        page.get_by_role("button", name="Pay now").click()
        page.wait_for_url("**/orders")
    assert page.locator(".order").count()
