"""The demo's worker: the job of playwright_worker.py, which stops at a chosen point so that it can be hurt.

python examples/demo_worker.py SHOP_URL PROFILE TASK [--stop-at POINT] [--verify-after SECONDS]
"""

import argparse

from playwright.sync_api import sync_playwright
from playwright_worker import fill_cart, order_exists, pay

import profilelease


def place_order(shop_url, profile, task, stop_at, verify_after):
    def reach(point):
        if point == stop_at:
            print(point, flush=True)
            input()

    def look():
        found = order_exists(page, task)
        did.append(f"looked at /orders, found {'the' if found else 'no'} order")
        return found

    def open_checkout():
        page.goto("/checkout")
        if page.url.endswith("/verify"):
            answer = lease.ask("Type the code that the shop has sent you", reply=True)
            page.get_by_label("Your code").fill(answer.text)
            page.get_by_role("button", name="Continue").click()
            did.append("typed the code that it was given")
        page.get_by_label("Your reference").fill(task)

    def act():
        reach("about to pay")
        pay(page)
        did.append("paid")

    did = []
    # Nobody wants to watch a frozen worker for the default 45 s.
    terms = {"ttl": 2, "grace": 1} if stop_at == "cart filled" else {}
    with profilelease.acquire(profile, task=task, wait=60, verify_after=verify_after, **terms) as lease:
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
            did.append(f"resumed from '{lease.resume.name}'" if lease.resume else "filled the cart")
            reach("cart filled")
            lease.once("checkout", act, check=look, prepare=open_checkout)
    return ", ".join(did if "paid" in did else [*did, "and did not pay again"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("shop_url", "profile", "task", "--stop-at"):
        parser.add_argument(name)
    parser.add_argument("--verify-after", type=float)
    arguments = parser.parse_args()
    try:
        print(place_order(**vars(arguments)))
    except Exception as error:
        print(f"{type(error).__name__}: {str(error).split('. ')[0].splitlines()[0]}")
