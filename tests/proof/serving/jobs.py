"""What remote workers do in these runs, and the shop's verdict on it. They drive bare CDP, which is light."""

import contextlib
import os
import signal
import sys
import threading
from collections import Counter

from websockets.sync.client import connect

import profilelease
from tests.proof.chaos import judge
from tests.proof.chaos.worker import Page
from tests.support.product import stores
from tests.support.waiting import until

ASK = """
async function ask(path, options) {
  const answer = await fetch(path, options)
  if (!answer.ok) throw Error(`${path} gave ${answer.status}`)
  return answer.text()
}"""


@contextlib.contextmanager
def open_page(lease, shop_url):
    with connect(lease.cdp_url, proxy=None, close_timeout=1) as connection:
        page = Page(connection)
        assert not page.call("Page.navigate", url=f"{shop_url}/upload").get("errorText")
        until(lambda: page.run("document.forms.length"), "the page")
        page.run(ASK)
        yield page


def log_in(name, shop_url):
    with profilelease.acquire(name, wait=120) as lease, open_page(lease, shop_url) as page:
        page.get(f"/login?account={name}&cookie=session")


def order(lease, page, after_paying=lambda: None):
    """It sets no checkpoint, so a task that is cut off anywhere after its cart goes to review."""

    def pay():
        page.post("/checkout", f"ref={lease.task}")
        after_paying()

    assert f'id="account">{lease.profile}<' in page.get("/account"), "the login is lost"
    lease.once("pay", pay, check=lambda: f"<td>{lease.task}<" in page.get("/orders"), within=1)


def buy(name, task, shop_url, **options):
    with profilelease.acquire(name, task=task, **options) as lease, open_page(lease, shop_url) as page:
        if not lease.doubt:
            page.post("/cart", "item=Hand grinder")
        order(lease, page)


class Buyers:
    """While the block lasts, a thread for each profile pays back to back. No task is delivered twice."""

    def __init__(self, names, shop, *, wait):
        self.done, self.errors, self._wait = [], [], wait
        self._names, self._shop, self._stop = names, shop, threading.Event()
        self._threads = [threading.Thread(target=self._work, args=[name], daemon=True) for name in names]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join(300)
            assert not thread.is_alive()

    def wait_for(self, count):
        """That many more tasks."""
        goal = len(self.done) + count
        until(lambda: self.errors or len(self.done) >= goal, "tasks", timeout_s=600)
        assert self.errors == []

    def _work(self, name):
        try:
            log_in(name, self._shop.url)
            while not self._stop.is_set():
                buy(name, task := f"{name}-{os.urandom(4).hex()}", self._shop.url, wait=self._wait)
                self.done.append(task)
        except Exception as error:
            self.errors.append(error)

    def assert_all_is_well(self):
        assert self.errors == []
        assert problems(self._shop, self._names, self.done) == []
        assert Counter(order.ref for order in self._shop.orders()) == Counter(self.done)


def problems(shop, names, done):
    """Apart from the reviews, by the shop's own record."""
    return [
        *judge.duplicate_orders(shop),
        *judge.missing_orders(shop, done),
        *(f"{each.ref} was ordered by {each.account}" for each in shop.orders() if each.account not in names),
        *(f"the login of {name} is lost" for name in names if not shop.logged_in(name)),
        *(f"{name} is {state}" for name in names if (state := stores.profile(name).state) != "available"),
    ]


if __name__ == "__main__":  # a worker that is killed when the shop has its order
    name, task, shop_url = sys.argv[1:]
    options = {"task": task, "wait": 120, "verify_after": 0, "grace": 2}
    with profilelease.acquire(name, **options) as lease, open_page(lease, shop_url) as page:
        order(lease, page, lambda: os.kill(os.getpid(), signal.SIGKILL))
