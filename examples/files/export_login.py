"""Logs in to the example shop with plain Playwright, and saves the login for `profilelease add --cookies`.

python examples/shop.py &
user_agent=$(python examples/files/export_login.py ann state.json)
profilelease add shop-1 --cookies state.json --user-agent "$user_agent" && rm state.json
"""

import argparse
import shutil

from playwright.sync_api import sync_playwright

parser = argparse.ArgumentParser(description="Save a login to the example shop.")
parser.add_argument("account")
parser.add_argument("file")
parser.add_argument("--shop", default="http://127.0.0.1:8000", metavar="URL")
args = parser.parse_args()

with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(f"{args.shop}/login")
    page.get_by_label("Account").fill(args.account)
    page.get_by_role("button", name="Log in").click()
    page.locator("#account").wait_for()
    page.evaluate("localStorage.currency = 'EUR'")  # as a site's own script would
    page.context.storage_state(path=args.file, indexed_db=True)
    print(page.evaluate("navigator.userAgent"))  # a site may bind the login to it
