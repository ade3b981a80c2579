"""The worker of a case. It clicks, and does not look at what came of it unless it uses `once`.

Its `world` has `acquire`, `connect`, which gives a function that makes CDP calls, and `reach`, by which it tells the
runner where it is and learns the site's `Progress`. Its `ask` plays a person's part while the lease waits for them.
"""

import contextlib
import time

from profilelease import AlreadyDone, NeedsLogin, NeedsReview, ProfileLeaseError
from tests.proof.generated.site import LATE_S, ORDER_PAGE, ORDERS_PAGE, SHOP

PROFILE, TASK = "shop-1", "order-1"
VERIFY_AFTER_S = 2 * LATE_S
CHECK_S = 3
PAUSE_S = 0.3
PERSON = "the owner"
READY = """new Promise(go => document.readyState == "loading" ? addEventListener("DOMContentLoaded", go) : go())
    .then(() => window.ready)"""


class BrowserFailed(Exception):
    pass


class Tab:
    def __init__(self, call, target=None):
        self._call = call
        self.target = target or call("Target.createTarget", {"url": "about:blank"})
        self._session = call("Target.attachToTarget", self.target | {"flatten": True})["sessionId"]
        self.send("Page.enable")  # as every tool does

    def send(self, method, **params):
        return self._call(method, params, self._session)

    def open(self, url):
        """Returns how many orders the page shows. It never guesses, so the check is a true one."""
        for _ in range(5):
            if "errorText" not in (shown := self.send("Page.navigate", url=url)):
                shown = self.send("Runtime.evaluate", expression=READY, awaitPromise=True)["result"]
                if "value" in shown:
                    return shown["value"]
        raise BrowserFailed(f"{url} does not open: {shown}")

    def click(self):
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, x=9, y=9, button="left", clickCount=1)


class Job:
    def __init__(self, case, world, call):
        self._case, self._world, self._call = case, world, call
        self._lease = self._tab = self._other_tab = None
        self._has_asked = False

    def run(self, lease):
        self._lease = lease
        if self._case.marks == "none":
            self.open()
            self.order()
        elif self._case.marks == "step":
            self._in_steps(lease)
        elif hasattr(lease, "once"):
            lease.once("order", self.order, check=self.is_ordered, prepare=self.open, within=CHECK_S)
        else:  # so that the generator can be run against a release from before `once`
            if lease.doubt:
                lease.resolve(went_through=self.is_ordered())
            self._in_steps(lease)
        self._world.reach("marked")

    def _in_steps(self, lease):
        if not lease.finished("order"):
            with lease.step("open", repeatable=True):
                self.open()
            with lease.step("order", sensitive=True):
                self.order()

    def open(self):
        self._tab = Tab(self._call)
        self._tab.open(ORDER_PAGE)
        if self._case.hand_off != "none" and self._lease.attempt == 1 and not self._has_asked:
            self._has_asked = True
            self._world.ask(self._lease, self._as_the_person)
            self._tab.open(ORDER_PAGE)
        self._world.reach("opened")

    def _as_the_person(self, call):
        """Returns whether they answer, or leave the question to run out."""
        if self._case.person_orders:
            self._try(Tab(call, self._tab.target), by_person=True)
        return self._case.hand_off != "person_orders_and_goes"

    def is_ordered(self):
        self._other_tab = self._other_tab or Tab(self._call)
        return self._other_tab.open(ORDERS_PAGE) > 0

    def order(self):
        retry = self._case.retry
        tries = self._try(self._tab)
        if retry not in ("nobody", "page") and self._sees_failure(tries):
            if retry == "reload":
                self._tab.send("Page.reload")
            elif retry == "reopen":
                self._tab.open(ORDER_PAGE)
            if self._sees_failure(tries):  # loading the page may have sent the order
                self._try(self._tab)
        self._world.reach("acted")

    def _try(self, tab, *, by_person=False):
        """Returns how often the site had been tried before."""
        case, tries = self._case, self._world.reach("clicking").tries
        if case.is_typed:
            tab.send("Input.insertText", text="7")
        else:
            tab.click()
        self._world.reach("clicked")
        if case.send == "leaving" and (
            by_person or case.marks != "none"
        ):  # or the step would not hold its write
            tab.send("Page.navigate", url=f"{SHOP}/elsewhere")
        if case.after_click == "waits":
            self._wait_for_try(tries)
        return tries

    def _wait_for_try(self, tries):
        for _ in range(10):
            was_tried = self._world.reach("waiting").tries > tries
            time.sleep(PAUSE_S)
            if was_tried:
                return

    def _sees_failure(self, tries):
        self._wait_for_try(tries)
        progress = self._world.reach("waiting")
        return progress.tries > tries and progress.failed


def deliver(case, world):
    """One delivery of the task. Returns what its queue learns, and the error if there was one."""
    verify_after = VERIFY_AFTER_S if case.marks == "once" else None
    granted = False
    try:
        with world.acquire(PROFILE, task=TASK, wait=60, verify_after=verify_after) as lease:
            granted = True
            with world.connect(lease) as call:
                Job(case, world, call).run(lease)
    except AlreadyDone:
        return "done", ""
    except (ProfileLeaseError, BrowserFailed) as error:
        refused = "logged out" if isinstance(error, NeedsLogin) else "review"
        told = refused if isinstance(error, NeedsReview) and not granted else "failed"
        return told, " ".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
    return "done", ""


def browse(case, world, **options):
    """A later lease, which only opens the site."""
    with (
        contextlib.suppress(ProfileLeaseError),  # its page's noise may fail it
        world.acquire(PROFILE, wait=60, **options) as lease,
        world.connect(lease) as call,
    ):
        Tab(call).open(ORDERS_PAGE)
        time.sleep(PAUSE_S)
    return "browsed", ""
