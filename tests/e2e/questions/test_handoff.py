"""A person takes the task's own tab."""

import json
import os
from urllib.parse import urlsplit

import pytest
import socks
from playwright.sync_api import expect
from websockets.sync.client import connect

from examples.shop import Response
from profilelease.services.context import Fleet
from profilelease.services.recovery import lapsed_leases
from tests.support.clients import tools
from tests.support.needs import need
from tests.support.network.site import Site
from tests.support.product import approvals, stores
from tests.support.product.questions import Person, answer, ask, asked, find, owner_of_link
from tests.support.product.workers import Raised, jar_values, kill, stored
from tests.support.serving import live_view
from tests.support.serving.phone import new_phone
from tests.support.serving.servers import Server, Tool
from tests.support.tiers import BASIC, LONG
from tests.support.waiting import until

SECRET = "hunter2-424242"
PAY = """
page.goto(url)
page.get_by_label("Your reference").fill(ref)
with lease.step("pay", sensitive=True):
    page.get_by_role("button", name="Pay now").click(no_wait_after=True)
"""
PAY_AND_LOOK = """
def pay():
    page.get_by_role("button", name="Pay now").click()

def look():
    page.goto(url + "/orders")
    return page.locator(".order").count() > 0
"""
ONCE = PAY_AND_LOOK + 'lease.once("pay", pay, check=look, prepare=lambda: page.goto(url + "/checkout"))'
ASKS_IN_PREPARE = f"""{PAY_AND_LOOK}
def open_checkout(robot_tests=["/robot"]):
    if robot_tests:
        page.goto(robot_tests.pop())
        page.click("input")
        lease.ask("Please pass the robot test")
    page.goto("/checkout?ref=1042")

lease.once("pay", pay, check=look, prepare=open_checkout)
"""
ORDER_ELSEWHERE = """
page.goto("/login?account=ann")
page.goto("/checkout?ref=elsewhere")
page.get_by_role("button", name="Pay now").click()
"""
TWO_ROWS = """body::before { content: ""; position: fixed; inset: 0; background: blue }
input, button { position: fixed; left: 0; top: 25px; width: 200px; height: 50px } button { top: 100px }"""
# It lets what is typed out in every way that a worker could hear of.
TELLTALE = """<form action=/next><input id=field name=code autofocus></form><script>
field.oninput = () => {
    console.log(document.title = field.value);
    window.bound?.(field.value);
    history.replaceState(null, "", `/form/${field.value}#${field.value}`);
    const headers = {"X-Text": field.value};
    fetch(`/draft/${field.value}?text=${field.value}`, {method: "POST", body: field.value, headers});
    setTimeout(() => { throw new Error(field.value) });
};
</script>"""


@pytest.fixture
def at_checkout(begin, worker):
    """Returns a function that begins, with the reference filled in and Enter about to pay."""

    def at_checkout(**terms):
        begin(**terms)
        worker.do("page.get_by_label('Your reference').fill('1042')")

    return at_checkout


def person_pays(worker, server):
    with Person(server, ask(worker)).sees("/checkout") as ann:
        ann.enter()
        ann.sees("/orders").done()
    worker.reply()


def refs(shop):
    return [order.ref for order in shop.orders()]


def recovered(name):
    def recover():
        with Fleet() as fleet:
            lapsed_leases.recover(fleet, name)
        return (incident := stores.profile(name).incident) and incident.outcome and incident

    return until(recover, "the decision")


@pytest.mark.parametrize("remote", [pytest.param(False, marks=BASIC), True])
def test_a_person_gives_the_code_in_the_workers_tab(begin, worker, shop, server, name, remote):
    shop.wants_code = True
    begin(remote=remote)
    worker.do("context.new_page(); page.set_viewport_size({'width': 900, 'height': 500})")
    worker.do("page.bring_to_front(); page.get_by_label('Your code').click()")
    worker.do(
        "routed = []; page.route('**/*', lambda route: (routed.append(route.request.url), route.continue_()))"
    )
    with Person(server, ask(worker)).sees("/verify") as ann:
        ann.enter(shop.codes["ann"])
        assert "the task has its tab back" in ann.sees("/checkout").done()
    worker.reply()

    assert worker.do("answer") == ["ann", None, [["POST", f"{shop.url}/verify", None, 303]]]
    worker.do("page.wait_for_function('innerWidth == 900 && innerHeight == 500')")
    worker.do(PAY, url=f"{shop.url}/checkout", ref="1042")
    assert f"{shop.url}/checkout" in worker.do("page.title(), routed")[1]
    worker.finish()
    assert (refs(shop), stores.profile(name).state) == (["1042"], "available")
    posts = [event.detail for event in stores.trail(name) if event.detail.get("method") == "POST"]
    assert [post.get("by") for post in posts] == ["ann", None]


@pytest.mark.parametrize("remote", [pytest.param(False, marks=BASIC), True])
def test_the_worker_cannot_pay_after_the_person(at_checkout, worker, shop, server, name, remote):
    at_checkout(remote=remote)
    person_pays(worker, server)
    worker.do(PAY, url=f"{shop.url}/checkout", ref="1042")
    worker.finish()
    assert (refs(shop), stores.profile(name).state) == (["1042"], "available")


def test_a_payment_with_other_values_is_refused_too_even_in_a_later_attempt(
    at_checkout, worker, shop, server, name
):
    at_checkout()
    person_pays(worker, server)
    worker.do("lease.checkpoint('asked')")
    worker.fail()
    worker.acquire(name, task=name).launch(shop)
    with pytest.raises(Raised, match=r"NeedsReview: .* has sent one like it"):
        worker.do(PAY, url=f"{shop.url}/checkout", ref="another")
    assert refs(shop) == ["1042"]


def test_once_looks_first_after_a_hand_off(at_checkout, worker, shop, server, name):
    at_checkout()
    person_pays(worker, server)
    worker.do(ONCE, url=shop.url)
    worker.finish()
    assert refs(shop) == ["1042"]
    assert not [event for event in stores.trail(name) if event.kind.endswith("_refused")]


@pytest.mark.parametrize("pays", [True, False])
def test_once_looks_after_a_hand_off_in_its_prepare(begin, worker, shop, server, pays):
    """The person may order in a way that the worker never would, which no refusal can match."""
    shop.routes["POST", "/express"] = shop.place_order
    shop.serve("/robot", "<form method=post action=/express><input name=ref value=express autofocus></form>")
    begin()
    worker.send("do", ASKS_IN_PREPARE, url=shop.url)
    with Person(server, asked(worker.profile)).sees("/robot") as ann:
        if pays:
            ann.enter()
            ann.sees("/orders")
        ann.done()
    worker.reply()
    worker.finish()
    assert refs(shop) == ["express" if pays else "1042"]


def test_once_looks_first_even_if_nobody_took_the_tab(at_checkout, crew, worker, shop):
    at_checkout()
    question = ask(worker)
    stores.add(own_device := f"own-{worker.profile}")
    crew.worker().acquire(own_device).launch(shop).do(ORDER_ELSEWHERE)
    answer(question)
    worker.reply()
    worker.do(ONCE, url=shop.url)
    assert refs(shop) == ["elsewhere"]


def test_a_repeatable_step_may_send_what_the_person_has(begin, worker, shop, server):
    shop.routes["POST", "/checkout/address"] = lambda request: Response("Saved")
    shop.serve("/address", "<form method=post action=/checkout/address><input name=street autofocus></form>")
    begin("/address")
    worker.do("page.click('input')")
    with Person(server, ask(worker)).sees("/address") as ann:
        ann.enter("Elm Street")
        ann.sees("/checkout/address").done()
    worker.reply()
    worker.enter("lease.step('address', repeatable=True)")
    worker.do("page.goto('/address'); page.fill('input', 'Oak Street'); page.press('input', 'Enter')")
    worker.finish()
    assert approvals.writes(shop) == ["/checkout/address"] * 2


def test_the_browsers_own_window_is_handed_over_at_once(worker, shop, server, name, monkeypatch):
    """The test cannot reach the window, so the page itself pays, once the question waits."""
    submit = "fetch('/wait').then(() => document.forms[0].submit())"
    monkeypatch.setenv("PROFILELEASE_BROWSER", need("chromium"))
    with tools.xvfb() as display:
        worker.acquire(name, task=name)
        worker.launch(shop, headless=False, env=os.environ | {"DISPLAY": display})
        worker.do("page.goto('/login?account=ann'); page.goto('/checkout?ref=1042')")
        with shop.holding("GET", "/wait"):
            worker.evaluate(f"void {submit}")
            question = ask(worker)
        until(shop.orders)
        answer(question)
        worker.reply()
        worker.do(PAY, url="/checkout", ref="1042")
        worker.finish()
    [payment] = [
        event.detail for event in stores.trail(name) if event.kind == "write" and event.detail.get("form")
    ]
    assert (refs(shop), payment["by"]) == (["1042"], "whoever was at the window")


def test_the_owner_gives_the_code_in_the_tab_from_a_phone(begin, worker, shop, server, name):
    shop.wants_code = True
    begin()
    worker.do("page.add_style_tag(content=style)", style=TWO_ROWS)
    made = server.client("reviewer", "ann").post(f"/api/v1/questions/{ask(worker).id}/link")
    with live_view.persons_browser() as browser, new_phone(browser) as phone:
        phone.page.goto(made.json()["url"])
        phone.press("See the question")
        phone.shows("00f")
        assert phone.fits()
        phone.tap(100, 50)
        phone.type(shop.codes["ann"])
        phone.tap(100, 125)
        expect(phone.address).to_have_value(f"{shop.url}/checkout")
        phone.press("Done")
        expect(phone.page.locator("#reply")).to_contain_text("This link has ended")
    worker.reply()
    worker.do(PAY, url=f"{shop.url}/checkout", ref="1042")
    worker.finish()
    assert (refs(shop), stores.profile(name).state) == (["1042"], "available")


def test_the_worker_goes_on_in_a_popup_that_the_person_has_opened(begin, worker, shop, server):
    shop.serve("/opener", "<input autofocus onkeydown=\"window.open('/checkout?ref=1042')\">")
    begin("/opener")
    worker.do("page.click('input')")
    with Person(server, ask(worker)).sees("/opener") as ann:
        ann.enter()
        ann.sees("/checkout").done()
    worker.reply()
    until(lambda: worker.do("page.title(), len(context.pages)")[1] == 2, "the popup")
    worker.do("context.pages[1].get_by_role('button', name='Pay now').click()")
    worker.finish()
    assert refs(shop) == ["1042"]


def test_the_worker_may_send_what_the_site_rejected(at_checkout, worker, shop, server):
    at_checkout()
    shop.routes["POST", "/checkout"] = lambda request: Response("Card declined", 402)
    with Person(server, ask(worker)).sees("/checkout") as ann:
        ann.enter()
        until(lambda: approvals.writes(shop))
        ann.done()
    worker.reply()
    shop.routes["POST", "/checkout"] = shop.place_order
    worker.do(PAY, url=f"{shop.url}/checkout", ref="1042")
    assert refs(shop) == ["1042"]


def test_the_worker_hears_nothing_that_is_typed_and_its_commands_wait(begin, worker, shop, server, name):
    other_site = shop.url.replace("127.0.0.1", "localhost")
    shop.routes["GET", "/form"] = lambda request: Response(TELLTALE)
    shop.routes["POST", f"/draft/{SECRET}"] = lambda request: Response()
    shop.routes["GET", "/next"] = lambda request: Response(
        f"<iframe src={other_site}/frame></iframe><script>console.log(location.search)</script>"
    )
    shop.routes["GET", "/frame"] = lambda request: Response("<p>Framed</p><script>fetch('/ran')</script>")
    begin("/form")
    worker.do("page.locator('#field').click()")
    with connect(worker.do("lease.cdp_url"), max_size=None, max_queue=None) as socket:
        heard = []

        def call(number, method, session=None, **params):
            socket.send(json.dumps({"id": number, "method": method, "params": params, "sessionId": session}))

        def reply(number):
            while not (found := [each for each in map(json.loads, heard) if each.get("id") == number]):
                heard.append(socket.recv(60))
            return found[0]["result"]

        call(1, "Target.setDiscoverTargets", discover=True)
        call(2, "Target.getTargets")
        [tab] = [each["targetId"] for each in reply(2)["targetInfos"] if each["type"] == "page"]
        call(3, "Target.attachToTarget", targetId=tab, flatten=True)
        session = reply(3)["sessionId"]
        for domain in ("Page", "Runtime", "Network", "Log", "Fetch"):
            call(4, f"{domain}.enable", session)
        call(4, "Page.startScreencast", session)
        call(4, "Target.setAutoAttach", session, autoAttach=True, waitForDebuggerOnStart=True, flatten=True)
        call(5, "Runtime.addBinding", session, name="bound")
        reply(5)

        with Person(server, ask(worker)).sees("/form") as ann:
            call(
                6,
                "Runtime.evaluate",
                session,
                expression="navigator.sendBeacon('/worker'), location.pathname",
            )
            call(7, "ProfileLease.getLease")
            assert reply(7)["hand_offs"] == 1
            heard.clear()
            ann.send("insert", text=SECRET)
            until(lambda: approvals.writes(shop))
            ann.enter()
            until(lambda: any(request.path == "/ran" for request in shop.requests), "the new frame")
            assert approvals.writes(shop) == [f"/draft/{SECRET}"]
            ann.done()
        assert reply(6)["result"]["value"] == "/next"
        call(8, "Runtime.disable", session)
        call(9, "Runtime.enable", session)  # which repeats the console's old lines
        reply(9)
    worker.reply()

    assert "Page.frameNavigated" in "".join(heard)
    # Its own later request names the page's address, which it could read anyway.
    assert [message for message in heard if SECRET in message and "/worker" not in message] == []
    assert SECRET not in repr(stores.trail(name)) + repr(worker.do("answer")) + server.errors()
    in_frame = "page.frame_locator('iframe').locator('p').text_content()"
    assert worker.do(f"{in_frame}, page.url") == ["Framed", f"{shop.url}/next?code="]
    worker.fail()
    replay = server.client("reviewer").get(f"/incidents/{recovered(name).id}").text
    assert ("/draft/{typed}" in replay, SECRET in replay) == (True, False)


def test_a_dialog_is_the_persons_to_answer(begin, worker, shop, server):
    script = "<input autofocus onkeydown=\"location = '/said?it=' + prompt('Code?')\">"
    shop.routes["GET", "/form"] = lambda request: Response(script)
    begin("/form")
    with Person(server, ask(worker)).sees("/form") as ann:
        ann.enter()
        ann.until(lambda: ann.dialog).send("answer", dialog=ann.dialog["id"], accept=True, text=SECRET)
        until(lambda: [request for request in shop.requests if request.fields.get("it") == SECRET])
        ann.done()
    worker.reply()


def test_two_people_get_one_tab_and_nobody_watches(at_checkout, worker, server, name):
    at_checkout()
    question = ask(worker)
    watch = {
        "uri": f"ws{server.url[4:]}/profiles/{name}/watch",
        "additional_headers": {"Authorization": f"Bearer {server.token('reviewer')}"},
    }
    with (
        Person(server, question).sees("/checkout"),
        Person(server, question, "ben") as ben,
        connect(**watch) as watcher,
    ):
        assert "ann has the tab" in ben.is_told()
        assert "cannot be watched" in live_view.last_word(watcher)

    def ben_gets_it():
        with Person(server, question, "ben") as ben:
            return ben.until(lambda: ben.tab or ben.last_word).tab and ben.sees("/checkout").done()

    until(ben_gets_it, "ann's place to be free")
    worker.reply()
    assert worker.do("answer.by") == "ben"


@pytest.mark.parametrize("end", ["answered", "declined", "expired"])
def test_the_link_and_the_tab_die_with_the_question(at_checkout, worker, shop, server, end):
    at_checkout()
    source = "try: lease.ask('Help', within=within)\nexcept profilelease.NoAnswer: pass"
    server.token("reviewer", "ann")
    worker.send("do", source, within=20 if end == "expired" else 600)
    link = owner, path = owner_of_link(server, question := asked(worker.profile))
    with Person(server, question, link=link).sees("/checkout") as person:
        if end != "expired":
            answer(question, decline=end == "declined")
        worker.reply()
        assert person.until(lambda: person.last_word).last_word["final"]
    with Person(server, question, link=link) as again:
        assert (again.until(lambda: again.last_word).last_word["final"], again.tab) == (True, None)
    owner.post(f"{path}/answer", data={"choice": "answer"})

    assert (owner.get(path).status_code, find(question).status) == (410, end)
    worker.do(PAY, url=f"{shop.url}/checkout", ref="1042")
    assert refs(shop) == ["1042"]


def test_read_only_holds_and_no_mark_vouches_for_a_person(at_checkout, worker, shop, server, name):
    at_checkout(read_only=True)
    with Tool(worker.do("lease.cdp_url")) as tool, Person(server, ask(worker)).sees("/checkout") as ann:
        assert tool.call("ProfileLease.checkpoint", name="early").startswith("Busy: checkpoint came while")
        ann.enter()
        until(lambda: [event for event in stores.trail(name) if event.kind == "write_refused"])
        ann.done()
    worker.reply()
    assert (worker.do("answer.writes"), approvals.writes(shop)) == ([], [])


def test_under_approval_the_owner_answers_each_held_write(at_checkout, worker, shop, server):
    at_checkout(approve="sensitive")
    link = owner, path = owner_of_link(server, question := ask(worker))
    with Person(server, question, link=link).sees("/checkout") as person:
        person.enter()
        held = approvals.asked()
        assert "Approve or deny it" in person.done()
    assert (refs(shop), find(question).status) == ([], "waiting")
    page = owner.get(path).text
    assert "<code>1042</code>" in page
    assert f'action="{path}/approvals/{held.id}"' in page

    owner.post(f"{path}/approvals/{held.id}", data={"choice": "approve"})
    owner.post(f"{path}/answer", data={"choice": "answer"})
    worker.reply()
    worker.do(PAY, url=f"{shop.url}/checkout", ref="1042")
    assert (refs(shop), approvals.find(held).by, approvals.waiting()) == (["1042"], "a link from ann", [])


def test_an_approval_after_a_hand_off_leaves_the_worker_its_viewport(at_checkout, worker, server, name):
    at_checkout(approve="sensitive")
    worker.do("page.set_viewport_size({'width': 900, 'height': 300})")
    with Person(server, ask(worker)).sees("/checkout") as ann:
        ann.done()
    worker.reply()
    worker.evaluate("void fetch('/checkout', {method: 'POST'})")
    approvals.asked()
    worker.do("page.wait_for_function('innerWidth == 900 && innerHeight == 300 && screen.width == 900')")
    worker.fail()


def test_a_links_owner_is_kept_from_the_servers_network(at_checkout, worker, shop):
    at_checkout()
    private = shop.url.replace("127.0.0.1", "localhost") + "/cart"
    with Server(allow_private=False) as strict:
        question = ask(worker)
        with Person(strict, question, link=owner_of_link(strict, question, "strict")).sees(
            "/checkout"
        ) as person:
            person.send("go", address=private)
            person.until(lambda: person.tab["problem"]).done()
    worker.reply()
    assert "/cart" not in [request.path for request in shop.requests]
    assert worker.do("page.goto(url).status", url=private) == 200


VICTIMS = {
    "worker": lambda worker: [worker.id],
    "guard": lambda worker: [worker.guard],
    "browser": lambda worker: [worker.browser],
    "all": lambda worker: worker.all_processes(),
}
KILLS = [
    pytest.param(victim, point, marks=() if (victim, point) in usual else LONG)
    for usual in [(("worker", "in the tab"), ("guard", "paying"), ("browser", "paid"), ("all", "answered"))]
    for point in ("asked", "in the tab", "paying", "paid", "answered")
    for victim in VICTIMS
]


@pytest.mark.parametrize(("victim", "point"), KILLS)
def test_a_kill_leaves_one_order_at_most_the_login_and_nobody_in_the_tab(
    at_checkout, crew, worker, shop, server, name, victim, point
):
    """The task is repeatable, so only the person's name on the payment keeps it from starting over."""
    at_checkout(repeatable=True)
    worker.do("lease.checkpoint('logged in')")
    victims, question = VICTIMS[victim](worker), ask(worker)
    if point == "asked":
        kill(*victims)
    else:
        with shop.holding("POST", "/checkout") as held, Person(server, question).sees("/checkout") as ann:
            if point != "in the tab":
                ann.enter()
                assert held.arrived.wait(60)
            if point in ("paid", "answered"):
                held.release()
                ann.sees("/orders")
            if point == "answered":
                ann.done()
            kill(*victims)
            ann.is_told()

    incident, paid = recovered(name), point not in ("asked", "in the tab")
    assert (find(question).waits, stored(name).lease) == (False, None)
    assert [write.by for write in incident.evidence.writes] == ["ann"] * paid
    assert incident.outcome == ("manual_review" if paid else "resume_pending")
    if paid:
        assert (
            server.client("reviewer")
            .post(f"/api/v1/incidents/{incident.id}/verdict", json={"verdict": "resume"})
            .is_success
        )
    again = crew.worker().acquire(name, task=name, wait=60).launch(shop)
    assert again.account() == "ann"
    again.do(ONCE, url=shop.url)
    again.finish()
    assert len(shop.orders()) == 1


def test_the_servers_death_leaves_the_question_to_another(at_checkout, worker, server):
    at_checkout()
    question = ask(worker)
    with Server() as doomed, Person(doomed, question, "doomed").sees("/checkout"):
        doomed.kill()
    with Person(server, question).sees("/checkout") as ann:
        ann.done()
    worker.reply()
    assert worker.do("answer.by, page.title()") == ["ann", "Checkout"]


def test_the_death_of_a_remote_workers_server_leaves_the_persons_payment_in_doubt(
    at_checkout, worker, shop, name
):
    with Server() as doomed:
        at_checkout(remote=doomed)
        worker.do("lease.checkpoint('logged in')")
        question = ask(worker)
        with (
            shop.holding("POST", "/checkout") as held,
            Person(doomed, question, "payer").sees("/checkout") as payer,
        ):
            payer.enter()
            assert held.arrived.wait(60)
            doomed.kill()
    incident = recovered(name)
    assert (incident.outcome, [write.by for write in incident.evidence.writes]) == (
        "manual_review",
        ["payer"],
    )
    assert (find(question).status, refs(shop)) == ("withdrawn", ["1042"])
    assert jar_values(name)


def test_the_lists_of_hosts_do_not_bind_the_person_and_hold_again_afterwards(begin, worker, shop, server):
    with Site(host="127.0.0.2") as bank:
        bank.serve("/challenge", "<p>Is this payment yours?")
        shop.serve("/pay", f"<form action={bank.url}/challenge><input autofocus></form>")
        begin(sites=["127.0.0.1"], load_from=["127.0.0.1"])
        worker.do("page.goto(url); page.click('input')", url=f"{shop.url}/pay")
        gate = urlsplit(worker.do("lease.proxy_url"))
        with Person(server, ask(worker)).sees("/pay") as ann:
            ann.enter()
            ann.sees("/challenge")
            until(lambda: any(request.path == "/challenge" for request in bank.requests), "the bank's page")
            with socks.socksocket() as other_program:
                other_program.set_proxy(socks.SOCKS5, gate.hostname, gate.port)
                with pytest.raises(socks.ProxyError):
                    other_program.connect((bank.host, bank.port))
            ann.done()
        worker.reply()
        until(lambda: worker.do("page.wait_for_timeout(1) or page.url") == "about:blank", "a blank tab")
        until(lambda: not bank._server.sockets, "the gate to drop the bank's connections")
        with pytest.raises(Raised, match="the lease needs --site"):
            worker.do("page.goto(url)", url=bank.url)
