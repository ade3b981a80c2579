"""The login command of the unattended run. A profile has the name of its user."""

import sys

from playwright.sync_api import sync_playwright

import profilelease
from tests.proof.apps.worker import PATIENCE_MS, imported

# As if a person had logged in: no other browser of the run would send this by itself.
USER_AGENT = "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36"


def main(application, url):
    lease = profilelease.current()
    with sync_playwright() as playwright:
        context = playwright.chromium.launch_persistent_context(
            **lease.playwright_options, base_url=url, user_agent=USER_AGENT
        )
        context.set_default_timeout(PATIENCE_MS)
        imported(application)().log_in(context.pages[0], lease.profile)


if __name__ == "__main__":
    main(*sys.argv[1:])
