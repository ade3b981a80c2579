"""Places one order in the example shop. The other examples here run it.

profilelease run --tag buyers --task order-1042 --wait 60 -- python examples/queues/order.py
"""

import os

from playwright.sync_api import sync_playwright

import profilelease

SHOP_URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8000")


def check_out(lease):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch_persistent_context(**lease.playwright_options).new_page()
        place(lease, page)


def place(lease, page):
    def open_orders():
        if not page.goto(f"{SHOP_URL}/orders").ok:
            raise RuntimeError("The shop did not show its orders.")
        if not page.locator("#account").count():
            lease.logged_out("/orders does not name the account")

    def open_checkout():
        open_orders()  # or the shop would sell to a guest
        page.goto(f"{SHOP_URL}/checkout")
        page.get_by_label("Your reference").fill(lease.task)

    def pay():
        page.get_by_role("button", name="Pay now").click()
        page.wait_for_url("**/orders")

    def order_exists():
        open_orders()
        return page.get_by_role("cell", name=lease.task, exact=True).count() > 0

    lease.once("checkout", pay, check=order_exists, prepare=open_checkout)


if __name__ == "__main__":
    check_out(profilelease.current())
