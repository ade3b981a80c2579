"""Metrics, alert rules and the webhook."""

import json
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from examples.shop import Response
from profilelease.core.leasing import leases
from profilelease.core.records import Ruling
from profilelease.core.recovery import verdicts
from profilelease.core.states import Verdict
from profilelease.protocol.errors import InvalidInput, LeaseLost
from profilelease.services import webhooks
from profilelease.services.context import Fleet
from profilelease.store import tallies
from tests.support.needs import ROOT, need
from tests.support.product import histories, stores
from tests.support.product.commands import PROFILELEASE, cli
from tests.support.serving.console import Console
from tests.support.waiting import until


@pytest.fixture
def hook(shop, monkeypatch):
    """The shop as the webhook's receiver. It answers with `hook.status`."""
    shop.status = 204
    shop.routes["POST", "/hook"] = lambda request: Response("", shop.status, {"Location": "/"})
    monkeypatch.setenv("PROFILELEASE_WEBHOOK", f"{shop.url}/hook?key=url-secret")
    return shop


def in_review(fleet, name, **options):
    stores.add(name)
    return histories.in_review(fleet, name, **options)


def documented_verifier():
    names = {}
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/guides/operations.md").read_text(), re.DOTALL)[1],
        names,
    )
    return names["verify"]


def test_serve_sends_a_signed_webhook_and_reports_the_fleet(database, hook):
    with Fleet() as fleet, Console() as console:
        first = in_review(fleet, "shop-1", step="<!channel>")
        until(lambda: tallies.read(fleet.store)["webhook"], "the delivery")
        (request,) = hook.requests
        secret = webhooks.secret(fleet)
        in_review(fleet, "shop-2")
        stores.add("shop-3")
        histories.resumable(fleet, "shop-3", "a")
        with pytest.raises(LeaseLost):
            histories.apply(fleet, "shop-1", first.token, leases.heartbeat)
        console.client("reviewer").post(f"/api/v1/incidents/{first.id}/verdict", json={"verdict": "done"})
        text = console.client("viewer").get("/metrics").text

    event = documented_verifier()(secret, request.headers, request.body)
    assert (event["type"], event["data"]["id"]) == ("profile.needs_review", first.id)
    assert event["url"] == f"{console.url}/incidents/{first.id}"
    assert "&lt;!channel&gt;" in event["text"]
    with pytest.raises(ValueError, match="signature"):
        documented_verifier()(secret, request.headers, request.body + b" ")

    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    value = {(each.name.removeprefix("profilelease_"), *each.labels.values()): each.value for each in samples}
    assert [value["profiles", state] for state in ("available", "held", "manual_review")] == [1, 0, 1]
    assert value["incidents_total", "worker_crashed", "manual_review"] == 2
    assert value["incidents_total", "flagged", "retry"] == 0
    assert value["refused_writes_total",] == value["open_reviews",] == value["review_seconds_count",] == 1
    assert value["decision_seconds_bucket", "300"] == 3
    assert 0 < value["oldest_review_age_seconds",] < 300
    assert "shop-" not in text
    subprocess.run([need("promtool"), "check", "metrics"], input=text, text=True, check=True)
    alerted_on = set(re.findall(r"profilelease_\w+", (ROOT / "examples/alerts.yml").read_text()))
    assert alerted_on <= {each.name for each in samples}


def test_the_example_alerts_fire_in_trouble_and_only_then():
    subprocess.run([need("promtool"), "check", "rules", ROOT / "examples/alerts.yml"], check=True)
    subprocess.run(
        [need("promtool"), "test", "rules", ROOT / "tests/integration/server/alerts_test.yml"], check=True
    )


@pytest.mark.parametrize("status", [500, 302])
def test_retries_wait_and_are_bounded(hook, status):
    now, told, hook.status = [0.0], [], status
    with Fleet(clock=lambda: now[0]) as fleet:
        incident = in_review(fleet, "shop-1")
        for pause_s in (*webhooks.PAUSES_S, 1e9):
            assert webhooks.send_next(fleet, told.append)
            now[0] += pause_s - 1
            assert not webhooks.send_next(fleet, told.append)
            now[0] += 1
        assert not webhooks.send_next(fleet, told.append)
        assert tallies.read(fleet.store)["webhook"] == {"failed": 8, "abandoned": 1}
    assert [request.headers["Webhook-Id"] for request in hook.requests] == [incident.id] * 9
    assert told[-1].endswith(f"it answered {status}. That was the last attempt.")
    assert "url-secret" not in "".join(told)


def test_a_receiver_that_hangs_is_given_up_on(hook, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_S", 0.2)
    with Fleet() as fleet, hook.holding("POST", "/hook"):
        in_review(fleet, "shop-1")
        assert webhooks.send_next(fleet, print)
        assert tallies.read(fleet.store)["webhook"] == {"failed": 1}


def test_racing_senders_send_each_open_review_once(database, hook):
    start = threading.Barrier(4)

    def send_all(_):
        with Fleet() as own:
            start.wait(60)
            while webhooks.send_next(own, print):
                pass

    with Fleet() as fleet:
        opened = [in_review(fleet, f"shop-{number}").id for number in range(8)]
        fleet.store.update(
            "shop-0", lambda s: verdicts.resolve(s, Ruling(verdict=Verdict.DONE, by="x"), None)
        )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send_all, range(4)))
    assert sorted(request.headers["Webhook-Id"] for request in hook.requests) == sorted(opened[1:])


def test_recover_watch_sends_what_happened_before_it_started(hook):
    with Fleet() as fleet:
        in_review(fleet, "shop-1")
    with subprocess.Popen([*PROFILELEASE, "recover", "--watch"]) as watch:
        try:
            request = until(lambda: hook.requests and hook.requests[0].body and hook.requests[0])
        finally:
            watch.terminate()
    documented_verifier()(cli("webhook-secret").stdout.strip(), request.headers, request.body)
    assert json.loads(request.body)["url"] is None


@pytest.mark.parametrize(
    "url", ["hooks.example/a", "file:///a", "http://a:b@c/", "http://a:b/", "http://a/ b"]
)
def test_an_unusable_webhook_is_refused(url):
    with pytest.raises(InvalidInput, match="PROFILELEASE_WEBHOOK"):
        webhooks.check_url(url)
