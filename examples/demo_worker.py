"""The demo's worker: the job of playwright_worker.py, which stops at a chosen point so that it can be hurt.

python examples/demo_worker.py SHOP_URL PROFILE TASK [POINT]
"""

import sys

from playwright.sync_api import sync_playwright
from playwright_worker import fill_cart

import profilelease


def place_order(shop_url, profile, task, stop_at=None):
    def reach(point):
        if point == stop_at:
            print(point, flush=True)
            input()

    # Nobody wants to watch a frozen worker for the default 45 s.
    terms = {"ttl": 2, "grace": 1} if stop_at == "cart filled" else {}
    with profilelease.acquire(profile, task=task, wait=60, **terms) as lease:
        reach("leased")
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch_persistent_context(
                **lease.playwright_options, base_url=shop_url, viewport={"width": 1000, "height": 620}
            )
            page = browser.pages[0]
            if task.startswith("log-in"):
                page.goto(f"/login?account={profile}&cookie=session")
                return "logged in"

            page.goto("/account")
            if page.url.endswith("/login"):
                raise RuntimeError("the login was lost")
            if lease.resume is None:
                page.goto("/cart")
                reach("browsing")
                fill_cart(page)
                lease.checkpoint("cart-filled")

            page.goto("/checkout")
            page.get_by_label("Your reference").fill(task)
            reach("cart filled")
            with lease.step("checkout", sensitive=True):
                page.get_by_role("button", name="Pay now").click()
                page.wait_for_url("**/orders")
    return f"resumed from '{lease.resume.name}' and paid" if lease.resume else "filled the cart and paid"


if __name__ == "__main__":
    try:
        print(place_order(*sys.argv[1:]))
    except Exception as error:
        print(f"{type(error).__name__}: {str(error).split('. ')[0].splitlines()[0]}")
