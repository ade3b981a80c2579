"""`profilelease check`, with the example's login command, judged by what the site saw."""

import contextlib
import itertools
import json
import os
import subprocess
import sys

import pytest

from examples.shop import Response
from profilelease import Busy
from profilelease.core.logins.login_status import PAUSES_S
from profilelease.host.process import identify
from profilelease.logins.keeper import check_login
from profilelease.services.context import Fleet
from profilelease.services.leasing.waiting import TURN_S
from profilelease.store import waiters
from profilelease.store.rows import LOGIN_NOTICE
from tests.support.needs import ROOT
from tests.support.network.second_factor import KEY, PASSWORD, require_second_factor
from tests.support.product import stores
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.product.workers import Raised, decided, kill, stored
from tests.support.tiers import BASIC
from tests.support.waiting import until

pytestmark = pytest.mark.usefixtures("quick_browser")


@pytest.fixture
def accounts(shop, tmp_path, monkeypatch):
    """Adds profiles that have a check and no login yet. Returns the command that logs them in."""
    require_second_factor(shop)
    monkeypatch.setenv("SHOP_URL", shop.url)

    def add(*names, password=PASSWORD):
        for name in names:
            stores.add(name, tags=["buyers"], check_url=f"{shop.url}/account", logged_in="#account")
        file = tmp_path / "accounts.json"
        file.write_text(json.dumps({n: {"account": n, "password": password, "totp": KEY} for n in names}))
        return ["--", sys.executable, ROOT / "examples/queues/log_in.py", file]

    return add


@contextlib.contextmanager
def watching(*arguments):
    process = subprocess.Popen([*PROFILELEASE, "check", *map(str, arguments)])
    try:
        yield process
        process.terminate()
        assert process.wait(90) == 0
    finally:
        process.kill()
        process.wait()


def seen(shop, method, path):
    return [request for request in shop.requests if (request.method, request.path) == (method, path)]


def end_logins(shop, *accounts):
    for login in list(shop._logins.values()):
        login.ended |= login.account in accounts


def say_logged_out(name):
    cli("run", name, "--", *PROFILELEASE, "logged-out", "a login form", code=77)


@BASIC
def test_it_logs_in_with_a_second_factor_and_stores_neither_secrets_nor_command(accounts, shop, home):
    command = accounts("ann")
    (result,) = json.loads(cli("check", "--json", *command).stdout)

    assert (result["profile"], result["status"], result["repaired"]) == ("ann", "ok", True)
    assert seen(shop, "GET", "/account")[-1].user == "ann"
    kept = b"".join(file.read_bytes() for file in (*home.glob("store.db*"), home / "guard.log"))
    assert b"/login/code" in kept
    assert [text for text in (PASSWORD, KEY, "log_in.py") if text.encode() in kept] == []


@BASIC
def test_a_wrong_password_is_tried_three_times_and_then_a_person_is_told(accounts, shop):
    command = accounts("ann", password="wrong")
    with watching("--every", 3600, *command):
        until(
            lambda: (login := stored("ann").login).attempts == 3 and not login.attempt_pending, timeout_s=150
        )

    assert "3 attempts" in cli("check", "ann", *command, code=77).stdout
    first, _, third = seen(shop, "POST", "/login")
    assert third.time - first.time > PAUSES_S[1]
    assert "ann" in cli("review").stdout
    assert stored("ann").incident is None
    with Fleet() as fleet:
        notices = fleet.store.database.query("SELECT incident FROM outbox")
    assert [notice.startswith(LOGIN_NOTICE) for (notice,) in notices] == [True, True]  # found, and given up


def test_a_slow_site_logs_nobody_out_and_holds_up_no_other_profile(accounts, shop):
    command = accounts("ann")
    stores.add("bob", check_url=shop.serve("/quick", "<p id=me>"), logged_in="#me")
    with shop.holding("GET", "/account"):
        results = json.loads(cli("check", "--json", *command, code=1).stdout)

    assert [(each["profile"], each["status"]) for each in results] == [("bob", "ok"), ("ann", "unknown")]
    assert seen(shop, "GET", "/login") == []
    cli("run", "ann", "--", "true")


def test_no_password_goes_to_a_site_in_trouble(accounts, shop):
    command = accounts("ann")
    say_logged_out("ann")
    shop.routes["GET", "/account"] = lambda request: Response("", 503)
    cli("check", *command, code=77)

    assert seen(shop, "GET", "/account")
    assert (seen(shop, "GET", "/login"), stored("ann").login.attempts) == ([], 0)


def test_two_processes_do_not_check_twice(shop):
    for name in ("ann", "bob"):
        stores.add(name, check_url=shop.serve(f"/{name}", "<p id=me>"), logged_in="#me")
    with watching("--every", 8), watching("--every", 8):
        until(lambda: all(len(seen(shop, "GET", path)) >= 3 for path in ("/ann", "/bob")), timeout_s=150)

    for path in ("/ann", "/bob"):
        assert min(b.time - a.time for a, b in itertools.pairwise(seen(shop, "GET", path))) >= 8


def test_a_profile_that_is_busy_or_has_no_check_is_said_to_be(accounts, worker, shop):
    accounts("ann")
    stores.add("bob")
    worker.acquire("ann")
    said = cli("check", "ann", "bob", code=1).stdout

    assert "ann: unknown. Profile 'ann' is held by" in said
    assert "bob: unknown. It has no check" in said
    assert shop.requests == []


@pytest.mark.parametrize("wants", [waiters.for_profile("ann"), waiters.for_tag("buyers")])
def test_a_check_never_goes_ahead_of_a_waiting_task(shop, monkeypatch, wants):
    stores.add("ann", tags=["buyers"], check_url=shop.serve("/ann", "<p id=me>"), logged_in="#me")
    monkeypatch.setattr(waiters, "PLACE_KEPT_S", 3600)
    with Fleet() as fleet:  # a real task would take the free profile at once
        until(lambda: fleet.store.now() > stored("ann").rested_at + TURN_S)  # by now any task could go ahead
        now = fleet.store.now()
        waiters.stand(fleet.store, "a task", wants, identify(os.getpid()), now, now)
        with pytest.raises(Busy):
            check_login("ann")
        assert shop.requests == []
        waiters.leave(fleet.store, "a task")
    assert check_login("ann").status == "ok"


@pytest.mark.parametrize("state", ["resume_pending", "manual_review"])
def test_a_repair_leaves_the_state_as_it_was(accounts, worker, shop, state):
    command = accounts("ann")
    worker.acquire("ann", task="order-1").do("lease.checkpoint('cart')")
    if state == "manual_review":
        worker.enter("lease.step('pay', sensitive=True)")
    worker.fail()
    before = stored("ann")
    cli("check", *command)

    after = stored("ann")
    assert (after.state, after.task, after.incident) == (state, "order-1", before.incident)
    assert seen(shop, "GET", "/account")[-1].user == "ann"


def test_without_a_check_the_commands_exit_code_decides():
    for name in ("ann", "bob"):
        stores.add(name)
        say_logged_out(name)
    command = ["--", "sh", "-c", 'echo noise; [ "$PROFILELEASE_PROFILE" = ann ]']
    results = json.loads(cli("check", "--json", *command, code=77).stdout)

    assert {each["profile"]: each["repaired"] for each in results} == {"ann": True, "bob": False}
    cli("run", "ann", "--", "true")
    cli("run", "bob", "--", "true", code=77)


def test_a_stop_ends_the_command_and_its_lease_with_no_incident(tmp_path):
    stores.add("ann")
    say_logged_out("ann")
    incident = stored("ann").incident
    with watching("--every", 3600, "--", "sh", "-c", f"touch {tmp_path}/began; exec sleep 120"):
        until((tmp_path / "began").exists)

    profile = stored("ann")
    assert (profile.state, profile.incident, profile.login.attempts) == ("available", incident, 1)


def test_a_command_that_hangs_is_ended_and_counts_as_an_attempt():
    stores.add("ann")
    say_logged_out("ann")
    impatient = "from profilelease.logins import command as c; c.MAX_LOGIN_COMMAND_S = 2; c.main()"
    polite = ["sh", "-c", "trap 'exit 0' TERM; sleep 150 & wait"]
    told = subprocess.check_output([sys.executable, "-c", impatient, "ann", *polite], timeout=100)

    assert b"took over 2 s" in told
    profile = stored("ann")
    assert (profile.state, profile.login.logged_out, profile.login.attempts) == ("available", True, 1)
    kinds = [event.kind for event in stores.trail("ann")]
    assert "quarantined" not in kinds[kinds.index("login_attempt") :]


def test_the_hints_work_for_a_name_that_starts_with_a_dash():
    def hinted(done, **words):
        hint = done.stdout.rpartition("Next: profilelease ")[2]
        return [words.get(word, word) for word in hint.split()]

    stores.add("-ann")
    cli(*hinted(cli("check", "--", "-ann", code=1), URL="https://shop.example/me"))
    assert stored("-ann").options.has_check
    run = hinted(cli("show", "--", "-ann"), COMMAND="printenv")
    assert cli(*run, "PROFILELEASE_PROFILE").stdout == "-ann\n"


def test_a_restore_lets_the_next_task_try_a_profile_that_has_no_check(used):
    stores.add("ann", directory=str(used))
    say_logged_out("ann")
    cli("restore", "ann", report("snapshots", "ann")[-1]["id"])
    assert stored("ann").login.status == "unknown"


@BASIC
def test_the_options_are_set_cleared_and_imported():
    assert "--check-url with --logged-in" in cli("add", "ann", "--logged-in", "#me", code=2).stderr
    rows = "name,check_url,logged_in,login_url,min_gap\nann,https://shop.example/me,#me,/login*,2.5\n"
    for _ in range(2):
        cli("import", "-", input=rows)
    cli("set", "ann", "--logged-in", ".me")
    options = stored("ann").options
    assert (options.has_check, options.logged_in, options.login_url, options.min_gap_s) == (
        True,
        ".me",
        "/login*",
        2.5,
    )
    cli("set", "ann", "--check-url", "", "--login-url", "", "--min-gap", "")
    assert stored("ann").options == type(options)()


def pay(worker, shop, order):
    """Leads a worker up to the click. False if an earlier attempt has paid."""
    worker.acquire(tag="buyers", task=order, wait=30, verify_after=0).launch(shop)
    worker.do("page.goto('/orders')\nif not page.locator('#account').count(): lease.logged_out('a guest')")
    worker.do(
        "if lease.doubt: lease.resolve(page.get_by_role('cell', name=lease.task, exact=True).count() > 0)"
    )
    if worker.do("lease.finished('pay')"):
        return False
    worker.do("page.goto(f'/checkout?ref={lease.task}')")
    worker.enter("lease.step('pay', sensitive=True)")
    worker.send("do", "page.click('button'); page.wait_for_url('**/orders')")
    return True


def deliver(worker, shop, order):
    if pay(worker, shop, order):
        worker.reply()
    worker.finish()
    return True


def as_a_queue_would(attempt, *arguments):
    def succeeds():
        try:
            return attempt(*arguments)
        except Raised as error:
            if not str(error).startswith(("NeedsLogin", "Busy")):
                raise

    until(succeeds, timeout_s=120)


@pytest.mark.timeout(420)
def test_a_pool_does_every_task_once_with_no_person_while_logins_end(accounts, crew, worker, shop):
    names, orders = ("ann", "bob", "cat", "dan"), [f"order-{n}" for n in range(12)]
    with watching("--tag", "buyers", "--every", 3600, *accounts(*names)):
        for order in orders:
            if order == "order-4":
                end_logins(shop, *names)
            if order == "order-8":  # the worst case: paid, killed, and logged out before it can look
                with shop.holding("POST", "/checkout") as payment:
                    doomed = crew.worker()
                    as_a_queue_would(pay, doomed, shop, order)
                    assert payment.arrived.wait(60)
                    kill(doomed.id)
                    until(lambda d=doomed: decided(d.profile).outcome == "manual_review")
                end_logins(shop, doomed.profile)
            as_a_queue_would(deliver, worker, shop, order)
        until(lambda: all(stored(name).free for name in names))

    assert [order.ref for order in shop.orders()] == orders
    assert all(request.user for request in seen(shop, "POST", "/checkout"))
    assert len(seen(shop, "POST", "/login/code")) > len(names)
