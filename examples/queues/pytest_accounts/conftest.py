"""Any number of pytest-xdist workers share a few logged-in accounts, one test on each at a time.

pytest -n 4 examples/queues/pytest_accounts
"""

import os

import pytest
from playwright.sync_api import sync_playwright

import profilelease


@pytest.fixture(scope="session")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture
def lease():
    with profilelease.acquire(tag="test-accounts", wait=600) as lease:
        yield lease


@pytest.fixture
def page(playwright, lease):
    shop_url = os.environ.get("SHOP_URL", "http://127.0.0.1:8000")
    with playwright.chromium.launch_persistent_context(
        **lease.playwright_options, base_url=shop_url
    ) as context:
        yield context.new_page()
