"""The replay of a real task: what a killed guard leaves, how a person goes through it, and what a clean end leaves."""

import contextlib
from pathlib import Path

from playwright.sync_api import expect

from tests.support.product import stores
from tests.support.product.workers import Raised, decided, frames_on_disk, kill
from tests.support.serving.console_pages import misfits, sign_in
from tests.support.tiers import BASIC
from tests.support.waiting import until

CARD = "4242-hunter2"
PAY = "<body bgcolor=lime><form method=post action=/checkout><input name=ref><button>Pay</button></form>"
COLOUR = """async (image) => {
    await image.decode();
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(image, -300, -300);
    return [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3).map((part) => +(part > 127)).join("");
}"""


def open_until_shown(worker, url):
    def is_shown():  # a busy machine misses some
        worker.do("page.title()")
        return any(frame.url == url for frame in frames_on_disk(worker))

    worker.do("page.goto(url)", url=url)
    until(is_shown, "its frame")


@BASIC
def test_a_killed_guard_leaves_a_replay_that_opens_at_the_payment(begin, worker, shop, console, new_page):
    begin()
    open_until_shown(worker, shop.serve("/red", "<body bgcolor=red>"))
    open_until_shown(worker, shop.serve("/green", PAY))
    worker.do("page.fill('input', card)", card=CARD)
    worker.enter("lease.step('pay', sensitive=True)")
    with shop.holding("POST", "/checkout") as payment:
        worker.do("page.click('button', no_wait_after=True)")
        until(payment.arrived.is_set)
        kill(worker.guard)
        with contextlib.suppress(Raised):
            worker.finish()
    incident = decided("shop-1")

    answer = console.client("viewer").get(f"/api/v1/incidents/{incident.id}/replay")
    replay = answer.json()
    assert [each["doing"] for each in replay["actions"]][-3:] == ["open", "type", "click"]
    assert replay["frames"][replay["opens_at"] - 1]["url"] == f"{shop.url}/green"
    assert not list(Path(stores.profile("shop-1").directory).glob(".profilelease/frame-*"))

    page = new_page(viewport={"width": 360, "height": 740}, has_touch=True)
    sign_in(page, console, f"/incidents/{incident.id}")
    picture, caption = page.locator("#replay figure img:visible"), page.locator("figcaption:visible")
    expect(caption).to_contain_text("In doubt")
    assert picture.evaluate(COLOUR) == "010"
    rows = page.locator(".timeline > li:is(.action, .doubtful) strong").all_inner_texts()
    assert rows[-4:] == ["Typed", "Step began", "Clicked", "POST"]
    assert CARD not in page.content() + answer.text
    assert misfits(page) == []

    red = max(frame["number"] for frame in replay["frames"] if frame["url"].endswith("/red"))
    page.locator(".timeline").get_by_role("link", name=f"Frame {red}", exact=True).tap()
    expect(picture).to_be_in_viewport()
    assert picture.evaluate(COLOUR) == "100"
    expect(page.locator(".in-frame").first).to_contain_text(f"Frame {red}")
    page.keyboard.press("ArrowRight")
    expect(caption).to_contain_text(f"Frame {red + 1} of")
    page.locator("#replay label").first.tap()
    expect(caption).to_contain_text("Frame 1 of")


def test_the_closing_of_a_second_browser_adds_nothing_to_what_its_worker_did(begin, worker, shop, console):
    begin()
    worker.do("context.close()")
    worker.launch(shop)
    for path in ("/one", "/two", "/three"):
        worker.do("page = context.new_page(); page.goto(url)", url=shop.serve(path, "A tab"))
    worker.do("page.mouse.click(1, 1)")
    kill(worker.id)
    incident = decided("shop-1")

    replay = console.client("viewer").get(f"/api/v1/incidents/{incident.id}/replay").json()
    assert replay["actions"][-1]["doing"] == "click"
    assert incident.evidence.last_url == f"{shop.url}/three"


@BASIC
def test_a_clean_end_leaves_nothing(begin, worker, shop):
    begin()
    open_until_shown(worker, shop.serve("/green", PAY))
    worker.finish()

    left = Path(stores.profile("shop-1").directory, ".profilelease").glob("*.age*")
    assert {path.name for path in left} <= {"jar.age"}
