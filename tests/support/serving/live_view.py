"""The live browser's panel, as a person uses it in a Playwright page."""

import contextlib
import json

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need
from tests.support.waiting import until

PATIENCE_MS = 90_000
PHONE = {"width": 375, "height": 667}
# The colour of a point of the picture, to the nearest 16th: JPEG is not exact.
COLOUR = """(() => {
    const [r, g, b] = document.getElementById("screen").getContext("2d").getImageData(5, 5, 1, 1).data;
    return [r, g, b].map((value) => Math.round(value / 17).toString(16)).join("");
})()"""


@contextlib.contextmanager
def persons_browser():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium-headless-shell"))


@contextlib.contextmanager
def new_page(browser, **options):
    """It fails the test on a script's error, or on a breach of the content policy."""
    faults = []
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.on("weberror", lambda event: faults.append(event.error))
        context.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        yield context.new_page()
    assert faults == []


def sign_in(page, url, token):
    page.goto(url)
    give_token(page, token)


def give_token(page, token):
    page.get_by_label("Access token").fill(token)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()


def last_word(socket):
    """What the console says as it closes a live browser's WebSocket."""
    return json.loads([message for message in socket if isinstance(message, str)][-1])["text"]


class LiveView:
    def __init__(self, page):
        self.page = page
        self.address = page.get_by_label("Address", exact=True)
        self.state, self.detail = page.locator("#browser-state"), page.locator("#browser-detail")
        self.curtain, self.dialog = page.locator("#curtain"), page.locator("#question")
        self.tabs = page.get_by_label("Tab", exact=True)

    def go(self, url):
        self.address.fill(url)
        self.address.press("Enter")

    def browse(self, url, colour):
        self.go(url)
        self.shows(colour)

    def shows(self, colour):
        def drawn():
            assert self.state.text_content() != "Closed", self.curtain.text_content()
            return self.page.evaluate(COLOUR) == colour

        until(drawn, f"the colour {colour} in the live view")
        expect(self.state).to_have_text("Live")
        expect(self.curtain).to_be_hidden()

    def click(self, **options):
        self.page.locator("#screen").click(position={"x": 50, "y": 50}, **options)

    def close(self):
        self.page.locator("#close-browser").click()

    def fits(self):
        """Is every part of the panel inside the window's width?"""
        return self.page.evaluate(
            """[...document.querySelectorAll("#browser *")].every((part) => {
                const { left, right } = part.getBoundingClientRect();
                return left >= 0 && right <= innerWidth;
            }) && document.documentElement.scrollWidth <= innerWidth"""
        )
