"""What a person does and sees on the console's pages, in Playwright."""

from tests.support.serving.live_view import give_token

# A card hides what overflows it, so the page's own width proves nothing.
_MISFITS = """() => [...document.querySelectorAll("body *")].filter((element) => {
    const box = element.getBoundingClientRect();
    const frame = element.parentElement.closest(".card, .top nav, html").getBoundingClientRect();
    const cut = element.matches("button, .button, .badge, h2, td") && element.scrollWidth > element.clientWidth + 1;
    return box.width && element.checkVisibility() && (cut || box.right > frame.right + 1 || box.left < frame.left - 1);
}).map((element) => element.outerHTML.slice(0, 120))"""


def misfits(page):
    """The elements that stick out of their card or of the window, or cut their own text."""
    return page.evaluate(_MISFITS)


def enter_token(page, console, role="reviewer"):
    give_token(page, console.token(role, "on-call"))


def sign_in(page, console, path="/", role="reviewer"):
    page.goto(path)
    enter_token(page, console, role)


def press(within, name):
    within.get_by_role("button", name=name).click()
