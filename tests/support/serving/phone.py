"""A phone in a Playwright page: a touch screen, and a keyboard that composes words as Android's does."""

import contextlib

from tests.support.serving import live_view
from tests.support.serving.live_view import LiveView

_UNIDENTIFIED = {
    "key": "Unidentified",
    "windowsVirtualKeyCode": 229,
}  # all that such a keyboard says of a key
_FOLLOW_WORDS = """for (const [event, composing] of [["compositionstart", true], ["compositionend", false]])
    addEventListener(event, () => { window.composing = composing }, true)"""


@contextlib.contextmanager
def new_phone(browser):
    options = {"viewport": live_view.PHONE, "is_mobile": True, "has_touch": True, "device_scale_factor": 2}
    with live_view.new_page(browser, **options) as page:
        page.add_init_script(_FOLLOW_WORDS)
        yield Phone(page)


class Phone(LiveView):
    def __init__(self, page):
        super().__init__(page)
        self._cdp, self._word = page.context.new_cdp_session(page), ""

    def tap(self, x, y):
        """A point of the live picture."""
        self.page.locator("#screen").tap(position={"x": x, "y": y})

    def slide(self, *points):
        """A finger goes down on the first point of the live picture, and is lifted from the last."""
        self.page.locator("#screen").scroll_into_view_if_needed()
        box = self.page.locator("#screen").bounding_box()
        for number, (x, y) in enumerate(points):
            self._touch("touchMove" if number else "touchStart", {"x": box["x"] + x, "y": box["y"] + y})
        self._touch("touchEnd")

    def press(self, button):
        self.page.get_by_role("button", name=button, exact=True).tap()

    def has_keyboard(self):
        return self.page.evaluate("document.activeElement.id") == "keys"

    def type(self, text):
        """A word stays open until a space, or until the page ends it. `\\b` is Backspace."""
        for character in text:
            word = self._word if self.page.evaluate("window.composing") else ""
            erases = character == "\b" and not word
            commands = ["deleteBackward"] * erases
            self._cdp.send(
                "Input.dispatchKeyEvent", {"type": "rawKeyDown", "commands": commands, **_UNIDENTIFIED}
            )
            if character == " ":
                self._cdp.send("Input.insertText", {"text": f"{word} "})
            elif not erases:
                self._compose(word[:-1] if character == "\b" else word + character)
            self._cdp.send("Input.dispatchKeyEvent", {"type": "keyUp", **_UNIDENTIFIED})

    def take_suggestion(self, text):
        """In place of the open word."""
        self._cdp.send("Input.insertText", {"text": text})

    def _touch(self, kind, *points):
        self._cdp.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    def _compose(self, word):
        self._word = word
        caret = {"selectionStart": len(word), "selectionEnd": len(word)}
        self._cdp.send("Input.imeSetComposition", {"text": word, **caret})
