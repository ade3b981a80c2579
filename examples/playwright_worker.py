"""Places one order in the example shop, exactly once, however often it is run or killed.

python examples/shop.py &
profilelease add shop-1
profilelease open shop-1        # log in at http://127.0.0.1:8000/login, then close the window
python examples/playwright_worker.py shop-1 order-1042 --verify-after 5

Killed while it pays, it looks at the shop's orders on its next run. Without --verify-after, a person does.
The shop's pages are noisy, so other kills can go to a person too until it has rules: see docs/guides/fewer-reviews.md.
"""

import argparse
import sys

from playwright.sync_api import sync_playwright

import profilelease

ITEMS = ["Coffee beans", "Paper filters"]
TRY_AGAIN, NEEDS_REVIEW = 75, 77  # the exit codes of `profilelease run`


def place_order(profile, order_id, shop_url, verify_after=None):
    """The task id is what makes a second delivery safe."""
    with (
        profilelease.acquire(profile, task=order_id, wait=60, verify_after=verify_after) as lease,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch_persistent_context(**lease.playwright_options, base_url=shop_url)
        page = browser.new_page()

        page.goto("/account")
        if page.url.endswith("/login"):
            lease.logged_out("/account led to the login page")  # raises NeedsLogin, a kind of NeedsReview

        lease.once(
            "checkout",
            lambda: pay(page),
            check=lambda: order_exists(page, order_id),
            prepare=lambda: go_to_checkout(page, order_id),
        )


def pay(page):
    page.get_by_role("button", name="Pay now").click()
    page.wait_for_url("**/orders")


def order_exists(page, order_id):
    """Needs proof either way: a logged-out page, or an error, shows no order either."""
    page.goto("/orders")
    if page.get_by_role("cell", name=order_id, exact=True).count():
        return True
    if page.get_by_role("heading", name="Your orders").count() and page.get_by_text("Logged in as").count():
        return False
    raise profilelease.NeedsReview(
        f"The shop did not show this account's orders, so {order_id} is still in doubt."
    )


def go_to_checkout(page, order_id):
    fill_cart(page)
    page.goto("/checkout")
    page.get_by_label("Your reference").fill(order_id)


def fill_cart(page):
    """It adds only what is missing, so it may run again."""
    page.goto("/cart")
    for item in ITEMS:
        row = page.get_by_role("cell", name=item)
        if not row.count():
            page.get_by_role("combobox").select_option(item)
            page.get_by_role("button", name="Add to cart").click()
            row.wait_for()


def main():
    parser = argparse.ArgumentParser(description="Place one order in the example shop.")
    parser.add_argument("profile")
    parser.add_argument("order_id")
    parser.add_argument("--shop", default="http://127.0.0.1:8000", metavar="URL")
    parser.add_argument(
        "--verify-after", type=float, metavar="SECONDS", help="settle a doubt by looking, this late"
    )
    args = parser.parse_args()
    try:
        place_order(args.profile, args.order_id, args.shop, args.verify_after)
    except profilelease.AlreadyDone as done:
        print(done)
    except profilelease.ProfileLeaseError as error:
        print(error, file=sys.stderr)
        if isinstance(error, profilelease.NeedsReview):
            return NEEDS_REVIEW
        return TRY_AGAIN if error.retryable else 1
    else:
        print(f"Placed {args.order_id}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
