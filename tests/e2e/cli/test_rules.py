"""From a needless review to its cure, as a user types it. The shop judges what happened."""

import os
import pty
import re
import shlex
import subprocess

import pytest

from profilelease.core.leasing import progress
from profilelease.core.writes.ledger import MAX_WRITES, Risk, Write
from profilelease.core.writes.rules import Rule
from profilelease.services.context import Fleet
from profilelease.store import rules
from tests.support.needs import need
from tests.support.network.scripts import post, post_fields, socket_says
from tests.support.product import histories, stores
from tests.support.product.commands import PROFILELEASE, cli, report
from tests.support.product.workers import Raised, decided, kill
from tests.support.serving.console import Console
from tests.support.tiers import BASIC
from tests.support.waiting import until

BEAT, REPLY = post_fields("/ajax", action="heartbeat"), post_fields("/ajax", action="reply")
NOISY = f"""<script>
    setInterval(() => document.hidden || !document.hasFocus() || {BEAT}, 200);
    {post("/echo", "some text")};
    {post("/graphql", '{"query": "{ me { name } }"}')};
    {socket_says("hello")};
    onpagehide = () => navigator.sendBeacon('/ajax', new URLSearchParams({{action: 'unlock'}}));
</script>"""


def start(crew, blog, task, **terms):
    worker = crew.worker().acquire("blog", task=task, **terms).launch(blog)
    worker.do("page.goto('/')")
    return worker


def crash(worker):
    kill(worker.id)
    until(lambda: (found := stores.profile("blog").incident) and found.token == worker.token, "its incident")
    return decided("blog")


def printed_commands():
    return [
        shlex.split(line) for line in re.findall(r"^    profilelease (.*)", cli("show", "blog").stdout, re.M)
    ]


def cure_as_show_says(incident, blog):
    commands = printed_commands()
    assert [words[0] for words in commands] == ["rules", "resolve"]
    for words in commands:
        cli(*words)


def cure_as_a_released_client_does(incident, blog):
    with Console() as console:
        reviewer, path = console.client("reviewer"), f"/api/v1/incidents/{incident.id}"
        made = reviewer.post(f"{path}/harmless", json={"pattern": f"{blog.url}/ajax"}).json()
        assert (made["risk"], made["pattern"], made["profile"]) == ("harmless", f"{blog.url}/ajax", None)
        reviewer.post(f"{path}/verdict", json={"verdict": "retry"}).raise_for_status()


@pytest.mark.parametrize("cure", [cure_as_show_says, cure_as_a_released_client_does])
def test_excusing_the_heartbeat_leaves_a_comment_on_its_url_in_doubt(crew, blog, cure):
    (worker := start(crew, blog, "reply-1")).evaluate(BEAT)
    incident = crash(worker)
    assert (
        "/ajax (heartbeat): it was accepted (answered 200), an ordinary write" in cli("show", "blog").stdout
    )
    cure(incident, blog)
    assert [rule["matched_at"] for rule in report("rules", "list")] == [None]

    (worker := start(crew, blog, "reply-1")).evaluate(BEAT)
    until(lambda: report("rules", "list")[0]["matched_at"], "the rule's match")
    assert crash(worker).outcome == "retry"
    assert "/ajax (heartbeat): excused: a harmless rule; times=1" in cli("log", "blog").stdout

    worker = start(crew, blog, "reply-1")
    worker.evaluate(BEAT), worker.evaluate(REPLY)
    crash(worker)
    refusal = ""
    try:
        start(crew, blog, "reply-1").evaluate(REPLY)
    except Raised as error:
        refusal = str(error)
    assert sum(request.fields.get("action") == "reply" for request in blog.requests) == 1
    assert refusal.startswith("NeedsReview")


def test_show_names_no_verdict_while_another_doubt_remains():
    stores.add("blog")
    with Fleet() as fleet:
        histories.in_review(fleet, "blog")
    assert [words[0] for words in printed_commands()] == ["rules"]


def test_show_names_no_verdict_if_the_evidence_may_have_dropped_a_real_write():
    stores.add("blog")
    with Fleet() as fleet:
        token = histories.grant(fleet, "blog", "reply-1")
        for number, path in enumerate(["reply", *["beat"] * MAX_WRITES]):
            url = f"https://blog.example/{path}"
            write = Write(id=str(number), method="POST", url=url, risk=Risk.PLAIN, why="", status=200)
            histories.apply(fleet, "blog", token, progress.request, write)
        histories.crash(fleet, "blog", token)
    assert [words[:4] for words in printed_commands()] == [["rules", "add", "harmless", url]]


@pytest.mark.parametrize("browser", ["chromium", "chromium-headless-shell"])
def test_learn_offers_what_pages_send_and_yes_takes_those_with_no_warning(blog, browser, monkeypatch):
    monkeypatch.setenv("PROFILELEASE_BROWSER", need(browser))
    with Fleet() as fleet:
        incident = histories.in_review(fleet, "blog")
    pages = [blog.serve("/noisy", NOISY), f"{blog.url}/missing", f"{blog.url}/cart"]
    done = cli("rules", "learn", "blog", *pages, "--seconds", 8, "--yes")
    assert f"{blog.url}/missing did not load: the site answered 404" in done.stderr
    assert "/noisy" not in done.stderr
    assert "Added 2 of 4." in done.stdout
    assert [(rule["pattern"], rule["method"], rule["operation"]) for rule in report("rules", "list")] == [
        (f"{blog.url}/ajax", "POST", "heartbeat"),
        (f"{blog.url}/ajax", "POST", "unlock"),
    ]
    after = stores.profile("blog")
    assert (after.state, after.incident.id) == ("manual_review", incident.id)

    left = report("rules", "learn", "blog", pages[0], "--seconds", 5)
    assert {offer["pattern"] for offer in left} == {f"{blog.url}/echo", blog.url.replace("http", "wss")}
    assert all(offer["warnings"] and not offer["added"] for offer in left)


@BASIC
def test_learn_asks_on_a_terminal(blog):
    page = blog.serve("/noisy", f"<script>confirm('Sure?') && {REPLY}; {BEAT}; {post('/echo')}</script>")
    typist, terminal = pty.openpty()
    os.write(typist, b"y\nn\n")
    command = [*PROFILELEASE, "rules", "learn", "blog", page, "--seconds", "4"]
    done = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=150)
    os.close(typist), os.close(terminal)
    assert "Added 1 of 2." in done.stdout, done.stderr
    assert [rule["operation"] for rule in report("rules", "list")] == ["heartbeat"]


@BASIC
@pytest.mark.parametrize("words", [["file:///etc/passwd"], ["http://127.0.0.1:9/", "--seconds", "nan"]])
def test_learn_refuses_bad_input_before_it_takes_a_lease(words):
    stores.add("blog")
    cli("rules", "learn", "blog", *words, code=2)
    assert stores.profile("blog").token == 0


@BASIC
def test_suggest_counts_reviews_and_warns_of_a_steps_own_write(crew, blog):
    (worker := start(crew, blog, "read-1")).evaluate(f"setTimeout(() => {BEAT}, 3000); null")
    until(lambda: any(request.path == "/ajax" for request in blog.requests), "the heartbeat")
    crash(worker)
    cli("resolve", "blog", "--as", "cancel")
    (worker := start(crew, blog, "reply-1", verify_after=30)).evaluate(BEAT)
    worker.do("lease.checkpoint('read')")
    worker.enter("lease.step('reply', sensitive=True)")
    worker.evaluate(REPLY)
    crash(worker)

    beat, reply = found = report("rules", "suggest")
    counts = ("operation", "reviews", "times", "outside_steps")
    assert [[offer[key] for key in counts] for offer in found] == [["heartbeat", 1, 2, 2], ["reply", 1, 1, 0]]
    assert beat["unprompted"] >= 1
    assert beat["warnings"] == []
    assert "real write" in reply["warnings"][0]
    assert printed_commands() == []
    assert all(
        "expected to come back and verify" in cli(*words).stdout for words in (["show", "blog"], ["review"])
    )

    cli(*shlex.split(beat["command"])[1:])
    assert report("rules", "suggest", "blog") == [reply]


@BASIC
def test_rules_test_names_the_rule_that_wins():
    stores.add("blog")
    cli("rules", "add", "harmless", "blog.example/*", "--yes")
    cli("rules", "add", "harmless", "/ajax", "--method", "post", "--operation", "heartbeat")
    cli("rules", "add", "sensitive", "/post", "--method", "GET", "--operation", "trash", "--profile", "blog")
    assert "every WebSocket to chat.example" in cli("rules", "add", "harmless", "wss://chat.example/a").stderr

    def classes(*words):
        found = report("rules", "test", *words)
        outside, inside = found["outside_steps"], found["in_sensitive_step"]
        return outside["risk"], inside["risk"], *(rule["pattern"] for rule in outside["rules"])

    trash = ("https://blog.example/post?action=trash", "--method", "GET")
    assert classes("https://blog.example/ajax", "--operation", "heartbeat") == (
        "harmless",
        "harmless",
        "/ajax",
    )
    assert classes("https://Blog.example:443/ajax") == ("harmless", "sensitive", "blog.example/*")
    assert classes(*trash) == (None, None)
    assert classes(*trash, "--profile", "blog") == ("sensitive", "sensitive", "/post")
    assert classes("wss://chat.example/b") == ("harmless", "sensitive", "wss://chat.example/a")
    assert classes("wss://blog.example/") == ("unwatched", "sensitive")
    for url in ("/ajax", "https://[x/", "https://blog.example:port/"):
        cli("rules", "test", url, code=2)


def test_a_rule_that_would_be_refused_today_can_still_be_removed():
    assert "--operation heartbeat" in cli("rules", "add", "harmless", "*action=heartbeat*", code=2).stderr
    with Fleet() as fleet:
        rules.put(fleet.store, Rule(Risk.HARMLESS, "*action=heartbeat*"))
    cli("rules", "remove", "harmless", "*action=heartbeat*")
    assert report("rules", "list") == []
