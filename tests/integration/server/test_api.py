"""Reading and deciding over HTTP, on both databases."""

import contextlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import pytest
from websockets.sync.client import connect

from benchmarks.filling import fill
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing import progress
from profilelease.core.records import Ruling, StoredCheckpoint
from profilelease.core.recovery import verdicts
from profilelease.core.states import Verdict
from profilelease.core.writes.classes import Circumstances, classify
from profilelease.core.writes.ledger import MAX_WRITES, Risk, Step, Write
from profilelease.core.writes.requests import Request
from profilelease.core.writes.rules import Rule
from profilelease.services import access_tokens, console_views, snapshotting
from profilelease.services.context import Fleet
from profilelease.services.leasing import maintenance
from profilelease.services.rules.editing import add_rule, rules_of
from tests.support.needs import ROOT, need
from tests.support.product import histories, stores
from tests.support.product.commands import report
from tests.support.services.postgres import new_key, shared_server
from tests.support.serving.console import Console
from tests.support.serving.live_view import last_word
from tests.support.tiers import SERVERS
from tests.support.waiting import until


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=SERVERS)])
def served(request, tmp_path_factory):
    settings = {"PROFILELEASE_HOME": str(tmp_path_factory.mktemp("served")), "PROFILELEASE_KEY": new_key()}
    if request.param == "postgres":
        settings["PROFILELEASE_DATABASE"] = request.getfixturevalue("postgres_server").new_database()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        console = Console().__enter__()
    yield console, settings
    console.__exit__()


@pytest.fixture
def console(served, monkeypatch):
    for name, value in served[1].items():
        monkeypatch.setenv(name, value)
    return served[0]


@pytest.fixture
def fleet(console):
    with Fleet() as fleet:
        yield fleet


def in_review(fleet, name, **options):
    stores.add(name)
    return histories.in_review(fleet, name, **options)


def every_page(client, path, **query):
    items, after = [], ""
    while after is not None:
        page = client.get(path, params={**query, "after": after}).json()
        items, after = items + page["items"], page["next"]
    return items


def test_records_are_those_of_the_command_line_in_pages(console, fleet):
    fill(fleet, 7, 7)
    histories.in_review(fleet, "p000003")
    viewer = console.client("viewer")
    assert every_page(viewer, "/api/v1/profiles", tag="pool", limit=3) == report("list", "--tag", "pool")
    assert every_page(viewer, "/api/v1/profiles/p000003/events", limit=2)[::-1] == report("log", "p000003")


def test_plain_lists_link_to_their_next_part_and_a_task_is_found_first(console, fleet):
    stores.add("linked", tags=["Linked"])
    stores.add("link-0 too", tags=["Linked"])
    stores.add("link-0 three", tags=["linked"])
    for number in range(3):
        histories.in_review(fleet, "linked", f"link-{number}")
        fleet.store.update(
            "linked", lambda s: verdicts.resolve(s, Ruling(verdict=Verdict.DONE, by="x"), None)
        )
    viewer = console.client("viewer")
    for url, field in (
        ("profiles/linked/tasks?", "id"),
        ("incidents?profile=linked&", "task"),
        ("incidents?", "task"),
    ):
        found, after = [], ""
        while after is not None:
            page = viewer.get(f"/api/v1/{url}limit=1&after={quote(after)}").json()
            found, after = found + [each[field] for each in page["items"]], page["next"]
        assert found[:3] == ["link-2", "link-1", "link-0"]
    for query, names in (
        ({}, ["linked", "link-0 three", "link-0 too"]),
        ({"tag": "LINKED", "state": "available"}, ["linked", "link-0 three", "link-0 too"]),
        ({"tag": "linked"}, ["link-0 three"]),
    ):
        assert [
            p["name"] for p in every_page(viewer, "/api/v1/profiles", q="link-0", limit=1, **query)
        ] == names


def test_of_two_reviewers_one_decides_and_a_stale_page_decides_nothing(console, fleet):
    path = f"/incidents/{in_review(fleet, 'raced', task='order-1').id}/verdict"
    reviewers = {name: console.client("reviewer", name) for name in ("ann", "bob")}
    with ThreadPoolExecutor(2) as pool:
        replies = pool.map(lambda c: c.post(f"/api/v1{path}", json={"verdict": "retry"}), reviewers.values())
        by_status = {reply.status_code: name for reply, name in zip(replies, reviewers, strict=True)}
    assert by_status.keys() == {200, 409}
    assert stores.profile("raced").incident.verdict.by == by_status[200]

    newer = histories.in_review(fleet, "raced", "order-1")
    stale = console.signed_in("reviewer").post(path, data={"verdict": "done"}, follow_redirects=True)
    assert f"{by_status[200]} has already given" in stale.text
    assert f'href="/incidents/{newer.id}"' in stale.text
    assert stores.profile("raced").state == "manual_review"


def test_one_refusal_does_not_hold_up_the_rest(console, fleet, tmp_path):
    stores.add("lost", directory=str(tmp_path / "lost"))
    ids = [histories.in_review(fleet, "lost").id, in_review(fleet, "sound").id]
    (tmp_path / "lost").rename(tmp_path / "moved")
    reply = console.signed_in("reviewer").post(
        "/verdicts", data={"incident": ids, "verdict": "done"}, follow_redirects=True
    )
    assert "1 of 2 resolved" in reply.text
    assert "is missing" in reply.text
    assert [stores.profile(name).state for name in ("lost", "sound")] == ["manual_review", "available"]


def test_a_reviewer_can_call_only_the_incidents_own_endpoint_harmless(console, fleet):
    def mark(incident, pattern):
        path = f"/api/v1/incidents/{incident.id}/harmless"
        return console.client("reviewer").post(path, json={"pattern": pattern}).status_code

    noisy, sly = in_review(fleet, "noisy"), in_review(fleet, "sly", url="https://shop.example/*")
    endpoint = "https://shop.example/api/track"
    assert (mark(noisy, "*"), mark(sly, "https://shop.example/*")) == (400, 400)
    add_rule(fleet, Rule(Risk.SENSITIVE, endpoint))
    assert mark(noisy, endpoint) == 409
    console.client("admin").delete("/api/v1/rules", params={"risk": "sensitive", "pattern": endpoint})
    assert mark(noisy, endpoint) == 200
    for url, risk in ((f"{endpoint}?id=7", Risk.HARMLESS), (f"{endpoint}/more", Risk.PLAIN)):
        assert classify(Request("POST", url), Circumstances(rules_of(fleet, None))).risk is risk


def test_an_admin_disables_and_restores(console, fleet):
    stores.add("kept")
    with maintenance.prepared_lease(fleet, "kept") as holder:
        (file := holder.directory / "note").write_text("before")
        snapshot = snapshotting.take(holder, "by hand", clean=True).snapshot
    file.write_text("after")
    admin = console.signed_in("admin")
    assert snapshot.id in admin.get("/profiles/kept").text
    restored = admin.post("/profiles/kept/restore", data={"snapshot": snapshot.id}, follow_redirects=True)
    assert "Restored snapshot" in restored.text
    assert file.read_text() == "before"
    admin.post("/profiles/kept/enabled", data={"enabled": "False"})
    assert not stores.profile("kept").enabled
    assert admin.post("/api/v1/profiles/kept/enable").json()["enabled"]


def test_serve_recovers_a_lease_that_nobody_else_does(console, fleet):
    stores.add("left")
    # A guard that takes the lease and is gone.
    lease = (
        "from tests.support.product.histories import *; from profilelease.services.context import *; "
        "grant(Fleet(), 'left')"
    )
    subprocess.run([sys.executable, "-c", lease], cwd=ROOT, check=True)
    until(lambda: (incident := stores.profile("left").incident) and incident.outcome, "the decision")
    assert "died" in console.client("viewer").get(f"/incidents/{stores.profile('left').incident.id}").text


def test_a_timeline_spans_the_tasks_attempts_and_keeps_its_doubts_when_pruned(fleet):
    in_review(fleet, "told")
    fleet.store.update("told", lambda s: verdicts.resolve(s, Ruling(verdict=Verdict.DONE, by="x"), None))
    histories.resumable(fleet, "told", "told-2")
    token = histories.grant(fleet, "told", "told-2")

    def write(number):
        sent = Write(id=str(number), method="POST", url="https://a.example/b", risk=Risk.PLAIN, why="plain")
        histories.apply(fleet, "told", token, progress.request, sent)
        histories.apply(fleet, "told", token, progress.answer, sent.id, 200)

    write(0)
    histories.apply(fleet, "told", token, progress.checkpoint, StoredCheckpoint("later"))
    write(1)
    write(2)
    histories.apply(fleet, "told", token, progress.begin_step, Step("pay", sensitive=True))
    incident = histories.crash(fleet, "told", token)

    story = console_views.story(fleet, incident)
    assert [entry.kind + "!" * entry.doubtful * entry.times for entry in story.entries] == [
        *("granted", "checkpoint", "quarantined", "decided"),
        *("granted", "write", "checkpoint", "write!!", "step_began!", "quarantined", "decided"),
    ]
    assert story.path == ["held", "suspected_stale", "quarantined", "inspected", "manual_review"]
    fleet.store.database.commit([("DELETE FROM events WHERE profile = 'told'", ())])
    pruned = console_views.story(fleet, incident)
    assert ([(entry.kind, entry.times) for entry in pruned.entries], pruned.whole) == ([("write", 2)], False)


def test_the_timeline_of_a_crash_during_a_review_ends_with_the_verdict(fleet):
    in_review(fleet, "twice")
    second = histories.crash(fleet, "twice", histories.grant(fleet, "twice", kind=LeaseKind.WINDOW))
    fleet.store.update("twice", lambda s: verdicts.resolve(s, Ruling(verdict=Verdict.DONE, by="x"), None))
    histories.resumable(fleet, "twice", "unrelated")
    assert console_views.story(fleet, second).entries[-1].kind == "verdict"


def test_a_page_says_when_it_cannot_mark_every_doubtful_write(console, fleet):
    stores.add("chatty")
    token = histories.grant(fleet, "chatty", "chatty-1")
    for number in range(MAX_WRITES + 1):
        sent = Write(id=str(number), method="POST", url="https://a.example/b", risk=Risk.PLAIN, why="plain")
        histories.apply(fleet, "chatty", token, progress.request, sent)
        histories.apply(fleet, "chatty", token, progress.answer, sent.id, 200)
    incident = histories.crash(fleet, "chatty", token)
    assert "Too many writes" in console.client("viewer").get(f"/incidents/{incident.id}").text


@SERVERS
@pytest.mark.parametrize("served", ["postgres"], indirect=True)
def test_a_live_browser_is_one_persons_and_ends_with_their_token(console, fleet):
    def live(person, console=console):
        headers = {"Authorization": f"Bearer {console.token('reviewer', person)}"}
        url = f"{console.url.replace('http', 'ws')}/profiles/visited/live"
        return connect(url, additional_headers=headers, open_timeout=100)

    def wait_for_the_browser(socket):
        while not (isinstance(told := socket.recv(120), str) and json.loads(told)["is"] == "tabs"):
            pass

    need("chromium")
    incident = in_review(fleet, "visited")
    with live("eve") as first:
        wait_for_the_browser(first)
        with live("joe") as second:
            assert "eve has 'visited' open" in last_word(second)
        joe = console.client("reviewer", "joe")
        refused = joe.post(f"/api/v1/incidents/{incident.id}/verdict", json={"verdict": "done"})
        assert (refused.status_code, "eve in the console" in refused.json()["message"]) == (409, True)
        access_tokens.revoke(fleet, "eve")
        assert "signed out" in last_word(first)
    with (
        contextlib.ExitStack() as outlasting,
        Console() as stopping,
    ):  # a server that stops gives the lease back
        wait_for_the_browser(outlasting.enter_context(live("kim", stopping)))
    assert len(console_views.latest_incidents(fleet, "visited", "", 9).items) == 1
    assert (stores.profile("visited").state, stores.profile("visited").incident.id) == (
        "manual_review",
        incident.id,
    )


@SERVERS
@pytest.mark.parametrize("served", ["postgres"], indirect=True)
def test_an_outage_is_a_503_that_tells_a_stranger_nothing_and_passes(console):
    viewer = console.client("viewer")
    with shared_server().stopped():
        for path in ("/healthz", "/", "/metrics", "/login?code=x"):
            reply = viewer.get(path)
            assert (reply.status_code, "PostgreSQL" in reply.text) == (503, False)
    until(lambda: viewer.get("/").status_code == 200, "the console's return")


@SERVERS
@pytest.mark.timeout(400)
def test_schemathesis_finds_no_server_error(console, fleet, tmp_path):
    """Some of the names that it tries are real, so that it gets past "not found"."""
    incident = in_review(fleet, "fuzzed")
    (tmp_path / "schemathesis.toml").write_text(
        f"""[dictionaries]
        names.values = ["fuzzed"]
        incidents.values = ["{incident.id}"]
        [parameters]
        "path.name" = {{ dictionary = "names", probability = 0.5 }}
        "path.incident" = {{ dictionary = "incidents", probability = 0.5 }}"""
    )
    checks = "not_a_server_error,response_schema_conformance,status_code_conformance,content_type_conformance"
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{console.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {console.token('admin')}", "--checks", checks),
            *("--phases=coverage,fuzzing", "--max-examples=15", "--seed=1", "--suppress-health-check=all"),
            "--request-timeout=100",
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    paths = console.client("admin").get("/openapi.json").json()["paths"]
    assert f"Tested: {sum(map(len, paths.values()))}" in done.stdout, done.stdout
