"""A light worker: it reads jobs as lines of JSON, and says what became of each. It drives bare CDP."""

import itertools
import json
import sys
import time
from contextlib import contextmanager, suppress

from websockets.sync.client import connect

import profilelease

READING_S = 1.6  # longer than the time within which a login may be lost
COUNTING_S = 1.0

# The page polls, so a browser left running is heard.
SCRIPT = """
async function ask(path, options) {
  const answer = await fetch(path, {headers: {Authorization: localStorage.bearer ?? ""}, ...options})
  if (!answer.ok) throw Error(`${path} gave ${answer.status}`)
  return answer.text()
}
async function refresh(account) {
  localStorage.bearer = await ask("/bearer/refresh") || await ask(`/bearer/login?account=${account}`)
}
setInterval(() => ask("/echo").catch(() => {}), 300)
new Promise(loaded => document.readyState == "loading" ? addEventListener("DOMContentLoaded", loaded) : loaded())
  .then(() => ask(`/echo?protocol=${performance.getEntriesByType("navigation")[0].nextHopProtocol}`))
"""


class Page:
    def __init__(self, connection):
        self._connection, self._ids, self._session = connection, itertools.count(1), {}
        tabs = [each for each in self.call("Target.getTargets")["targetInfos"] if each["type"] == "page"]
        tab = tabs[0] if tabs else self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", targetId=tab["targetId"], flatten=True)

    def call(self, method, **params):
        number = next(self._ids)
        self._connection.send(json.dumps({"id": number, "method": method, "params": params, **self._session}))
        while (reply := json.loads(self._connection.recv(30))).get("id") != number:
            if reply.get("method") == "Inspector.targetCrashed":
                raise RuntimeError("the page crashed")
        return reply["result"]

    def run(self, script):
        result = self.call("Runtime.evaluate", expression=script, awaitPromise=True)
        if "exceptionDetails" in result:
            raise RuntimeError(result["result"].get("description"))
        return result["result"].get("value")

    def get(self, path):
        return self.run(f"ask({path!r})")

    def post(self, path, body):
        self.run(f"ask({path!r}, {{method: 'POST', body: {body!r}}})")


@contextmanager
def open_page(lease, shop):
    """The shop knows the lease by its user agent."""
    with connect(lease.cdp_url, proxy=None, close_timeout=1) as connection:
        page = Page(connection)
        page.call("Emulation.setUserAgentOverride", userAgent=f"who/{lease.profile}:{lease.token}")
        if failure := page.call("Page.navigate", url=shop).get("errorText"):
            raise RuntimeError(failure)
        page.run(SCRIPT)
        yield page


def visit(lease, page, cookie, **_):
    if "Logged in as" not in page.get("/account"):
        page.get(f"/login?account={lease.profile}&cookie={cookie}")
    page.run(f"refresh({lease.profile!r})")
    page.get("/echo")  # shows the shop that the new cookie and bearer token have arrived


def checkpoint(lease, name):
    began = time.monotonic()
    lease.checkpoint(name)
    print("checkpoint", began, flush=True)


def orders(lease, page, cookie, tasks):
    """`tasks` says of each, in turn, how it marks its payment."""
    for task, style in tasks.items():
        if task != lease.task:
            began = time.monotonic()
            print("switching", flush=True)
            with suppress(profilelease.AlreadyDone):
                lease.next_task(task)
            print("checkpoint", began, flush=True)
        if lease.task:
            order(lease, page, cookie, style)


def order(lease, page, cookie, style):
    visit(lease, page, cookie)
    time.sleep(READING_S)
    if lease.resume is None:
        page.post("/cart", "item=Hand grinder")
        visit(lease, page, cookie)  # so that only the checkpoint can have saved these logins
        checkpoint(lease, "cart-filled")
        time.sleep(0.3)
    if not (lease.finished("pay") or (lease.resume and lease.resume.name == "paid")):
        pay(lease, page, style)
        checkpoint(lease, "paid")


def pay(lease, page, style):
    """It does not look at what came of it, except where that is left to it: a 4xx outside a sensitive step."""
    ref = f"ref={lease.task}"

    def click():
        address = page.get(f"/payment-address?{ref}&style={style}")
        return page.run(f"fetch({address!r}, {{method: 'POST', body: {ref!r}}}).then(r => r.status, () => 0)")

    if style == "once":
        lease.once("pay", click, check=lambda: page.get(f"/ordered?{ref}") == "yes", within=1)
    elif style == "a step":
        with lease.step("pay", sensitive=True):
            click()
    elif 400 <= click() < 500:
        raise RuntimeError("the payment was rejected")


def count(lease, page):
    value = int(page.get("/counter"))
    time.sleep(COUNTING_S)
    page.post("/counter", f"value={value + 1}")


def main():
    for line in sys.stdin:
        name, shop, options, details = json.loads(line)
        try:
            with profilelease.acquire(**options) as lease:
                print("token", lease.token, flush=True)
                with open_page(lease, shop) as page:
                    {"visit": visit, "orders": orders, "count": count}[name](lease, page, **details)
                ending = time.monotonic()
        except Exception as error:
            print(f"{type(error).__name__}: {error}"[:300].replace("\n", " "), file=sys.stderr, flush=True)
            verifies = isinstance(error, profilelease.NeedsReview) and error.retryable
            print("InDoubt" if verifies else type(error).__name__, flush=True)
        else:
            print("checkpoint", ending, flush=True)
            print("done", flush=True)


if __name__ == "__main__":
    main()
