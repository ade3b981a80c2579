"""The worker of docs/tutorial.md. It orders once in the example shop, and can be told where to crash."""

import argparse
import os
import signal
import sys

from playwright.sync_api import sync_playwright
from playwright_worker import go_to_checkout, order_exists

import profilelease

SHOP = "http://127.0.0.1:8000"


def place_order(order_id, verify_after, maybe_crash):
    with (
        profilelease.acquire("shop-1", task=order_id, wait=60, verify_after=verify_after) as lease,
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch_persistent_context(**lease.playwright_options, base_url=SHOP)
        page = browser.new_page()

        def prepare():  # may run again
            go_to_checkout(page, order_id)
            maybe_crash("cart")

        def pay():  # must take effect once
            page.get_by_role("button", name="Pay now").click()
            page.wait_for_url("**/orders")
            maybe_crash("checkout")

        lease.once("checkout", pay, check=lambda: order_exists(page, order_id), prepare=prepare)

        page.goto("/orders")
        orders = page.locator(".order td:last-child").all_inner_texts()
        print(f"Attempt {lease.attempt}: {page.inner_text('#account')} has {', '.join(orders)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("order_id")
    parser.add_argument("--crash-in", choices=["cart", "checkout"], help="die at the end of this part")
    parser.add_argument("--verify-after", type=float, metavar="SECONDS")
    args = parser.parse_args()

    def maybe_crash(step):
        if step == args.crash_in:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        place_order(args.order_id, args.verify_after, maybe_crash)
    except profilelease.ProfileLeaseError as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
