"""A remote worker, its network or its server fails in the middle of a task, as the shop sees it."""

import contextlib
import time

import pytest

from tests.support.network.scripts import post
from tests.support.product import stores
from tests.support.product.workers import Crew, Raised, Worker, session, stored
from tests.support.serving.https_servers import HttpsServer, Laptop
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(400)

BRIEF = {"ttl": 8, "grace": 3}
PAY = "lease.step('pay', sensitive=True)"
CHATTER = "void setInterval(() => fetch('/counter'), 100)"
OPEN = """
context = playwright.chromium.connect_over_cdp(lease.cdp_url, timeout=90_000).contexts[0]
context.set_default_timeout(90_000)
page = context.new_page()
(cdp := context.new_cdp_session(page)).send("Emulation.setUserAgentOverride", {"userAgent": f"who/{who}"})
page.goto(url)
"""


class RemoteWorker(Worker):
    """One on a laptop of its own."""

    def __init__(self, crew, laptop):
        super().__init__(crew, laptop.prefix)
        self.laptop = laptop
        crew.workers.append(self)
        self.start_playwright()

    def ask_for(self, server, name, **terms):
        """Without waiting for the `reply`."""
        self.do("os.environ.update(settings)", settings=server.settings(name))
        terms = {"task": name, "wait": 100, "verify_after": 0} | terms
        self.send("enter", "profilelease.acquire(wanted, **terms)", "lease", wanted=name, terms=terms)

    def is_granted(self, name):
        self.reply()
        self._depth += 1
        self.guard = stored(name).lease.owner.guard
        self._crew.guards.append(self.guard)


@contextlib.contextmanager
def worker_of(server):
    with Crew() as crew, Laptop(server) as laptop:
        yield RemoteWorker(crew, laptop)


@pytest.fixture
def old(server):
    with worker_of(server) as worker:
        yield worker


@pytest.fixture(scope="module")
def _spare(_shared):
    with worker_of(_shared[1]) as worker:
        yield worker


@pytest.fixture
def new(_spare):
    """No process of this one is ever hurt, so it serves every test."""
    yield _spare
    _spare.laptop.reconnect()
    _spare.fail()


def begin(worker, server, name, shop, **terms):
    """It logs in with a session cookie, which the shop then rotates. An older one would end the login."""
    worker.ask_for(server, name, **terms)
    worker.is_granted(name)
    worker.do(OPEN, who="old", url=f"{shop.url}/login?account=ann&cookie=session")
    worker.do("lease.checkpoint('cart'); page.goto(url)", url=f"{shop.url}/account")
    worker.evaluate(CHATTER)


@contextlib.contextmanager
def paying(worker, shop):
    """The shop has the order, and keeps its answer back."""
    worker.enter(PAY)
    with shop.holding("POST", "/checkout") as order:
        worker.evaluate(f"void (window.paid = {post('/checkout')})")
        assert order.arrived.wait(60)
        yield


def take_over(new, name, shop, *, in_doubt):
    """The second delivery of the task, up to its last step."""
    new.is_granted(name)
    assert new.do("lease.resume.name, bool(lease.doubt)") == ["cart", in_doubt]
    new.do(OPEN, who="new", url=f"{shop.url}/orders")
    if in_doubt:
        new.do("lease.resolve(went_through=page.locator('.order').count() > 0)")
    if not new.do("lease.finished('pay')"):
        new.enter(PAY)
        new.evaluate(post("/checkout"))
        new.leave()


def is_refused(old):
    """It knows nothing of the fault, and goes on to pay. The shop tells whether it could."""
    old.do("try: page.evaluate(script)\nexcept Exception: pass", script=post("/checkout"))
    with pytest.raises(Raised, match="LeaseLost"):
        old.finish()


def assert_all_is_well(old, new, name, shop, *, payer):
    new.do("page.goto(url)", url=f"{shop.url}/account")
    assert new.evaluate("window.account?.textContent") == "ann"
    new.finish()
    assert [(order.account, order.who) for order in shop.orders()] == [("ann", payer)]
    times = {who: [each.time for each in shop.requests if each.who == who] for who in ("old", "new")}
    assert max(times["old"]) < min(times["new"])
    assert stores.profile(name).state == "available"
    until(lambda: not session(old.guard) and not session(new.guard), "the end of the guards and browsers")


@contextlib.contextmanager
def killed(worker, server):
    worker.laptop.kill_programs()
    yield


@contextlib.contextmanager
def frozen(worker, server):
    worker.laptop.freeze()
    yield
    worker.laptop.wake()


@contextlib.contextmanager
def cut_off(worker, server):
    worker.laptop.cut_off(server.port)
    yield
    worker.laptop.reconnect()


@contextlib.contextmanager
def server_killed(worker, server):
    with server.killed():
        until(lambda: '"status":502' in server.caddys_log(), "Caddy's complaint, which must hold no secret")
        until(lambda: not session(worker.guard), "the guard to end its lease with no server")
    yield


CAUSES = {
    # If its heartbeat is answered between the laptop's freeze and the kill, there is no request left to hang up.
    killed: ["worker_crashed", "heartbeat_stopped"],
    frozen: ["heartbeat_stopped"],
    cut_off: ["heartbeat_stopped"],
    server_killed: ["worker_crashed"],
}


@pytest.mark.parametrize("moment", ["before paying", "while paying"])
@pytest.mark.parametrize("fault", CAUSES)
def test_the_next_worker_goes_on_logged_in_alone_and_orders_once(fault, moment, server, name, old, new, shop):
    in_doubt = moment == "while paying"
    begin(old, server, name, shop, **BRIEF)
    new.ask_for(server, name)
    with paying(old, shop) if in_doubt else contextlib.nullcontext(), fault(old, server):
        take_over(new, name, shop, in_doubt=in_doubt)
    assert stores.profile(name).incident.cause in CAUSES[fault]
    if fault is not killed:
        is_refused(old)
        assert "refused" in [event.kind for event in stores.trail(name)]
    assert_all_is_well(old, new, name, shop, payer="old" if in_doubt else "new")


@pytest.mark.usefixtures("postgres", "quick_browser")
def test_a_second_server_on_postgres_takes_over_from_a_killed_one(shop, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp
    monkeypatch.setenv("PROFILELEASE_SNAPSHOTS", str(folder("snapshots")))
    stores.add(name := "shop-1")
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(HttpsServer(folder("first")))
        monkeypatch.setenv("PROFILELEASE_HOME", str(folder("home")))
        second = stack.enter_context(HttpsServer(folder("second")))
        old, new = (stack.enter_context(worker_of(each)) for each in (first, second))
        begin(old, first, name, shop, **BRIEF)
        new.ask_for(second, name)
        with paying(old, shop):
            first.server.kill()
            take_over(new, name, shop, in_doubt=True)
        is_refused(old)  # its server stays dead, so nobody enters that in the trail
        assert_all_is_well(old, new, name, shop, payer="old")


@contextlib.contextmanager
def caddy_restarted(worker, server):
    with server.without_caddy():
        yield


@contextlib.contextmanager
def moved_to_another_network(worker, server):
    """Its connections are lost without a word to either end, and new ones work."""
    worker.laptop.cut_off(*worker.laptop.connections())
    yield


@pytest.mark.parametrize("blip", [cut_off, caddy_restarted, moved_to_another_network])
def test_a_blip_fails_no_task_and_runs_no_command_twice(blip, server, name, new, shop):
    begin(worker := new, server, name, shop, ttl=10, grace=10)
    with paying(worker, shop), blip(worker, server):
        worker.send("do", "page.evaluate('paid.then(() => window.runs = (window.runs ?? 0) + 1)')")
        time.sleep(2)  # the length of the blip
    assert (worker.reply(), worker.evaluate("runs")) == (1, 1)
    worker.finish()
    assert [order.account for order in shop.orders()] == ["ann"]
    assert stores.profile(name).incident is None


def test_a_tool_can_connect_during_a_blip(server, name, new, shop):
    new.ask_for(server, name)
    new.is_granted(name)
    with server.without_caddy():
        new.send("do", OPEN, who="new", url=f"{shop.url}/checkout")
        time.sleep(2)  # the length of the blip
    new.reply()
    new.finish()
    assert shop.requests[0].path == "/checkout"
