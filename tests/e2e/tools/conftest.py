import pytest


@pytest.fixture(scope="module")
def chromium(playwright):
    return playwright.chromium
