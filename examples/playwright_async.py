"""Places orders side by side from one event loop, each on a free profile of a pool.

python examples/playwright_async.py http://127.0.0.1:8000 shoppers order-1 order-2 order-3
"""

import asyncio
import sys

from playwright.async_api import async_playwright

import profilelease.aio


async def place_order(playwright, shop_url, tag, order_id):
    async def pay():
        await page.goto(f"{shop_url}/checkout")
        await page.get_by_label("Your reference").fill(order_id)
        await page.get_by_role("button", name="Pay now").click()
        await page.wait_for_url("**/orders")

    async def order_exists():
        await page.goto(f"{shop_url}/orders")
        await page.get_by_text("Logged in as").wait_for()  # a guest sees no order either
        return await page.get_by_role("cell", name=order_id, exact=True).count() > 0

    async with profilelease.aio.acquire(tag=tag, task=order_id, wait=300) as lease:
        browser = await playwright.chromium.launch_persistent_context(**lease.playwright_options)
        page = await browser.new_page()
        await lease.once("checkout", pay, check=order_exists)


async def main(shop_url, tag, *order_ids):
    async with async_playwright() as playwright:
        orders = [place_order(playwright, shop_url, tag, order_id) for order_id in order_ids]
        # One order's failure must not cancel the others in the middle of paying.
        errors = await asyncio.gather(*orders, return_exceptions=True)
    for order_id, error in zip(order_ids, errors, strict=True):
        print(f"{order_id}: {error!r}" if error else f"{order_id}: placed")
    return any(error and not isinstance(error, profilelease.AlreadyDone) for error in errors)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
