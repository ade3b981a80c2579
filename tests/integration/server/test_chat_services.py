"""The webhook's URL is a chat service's. Each is imitated from its documentation: what it refuses, and shows."""

import html
import json
import re

import pytest

from examples.shop import Response
from profilelease.services import webhooks
from profilelease.services.context import Fleet
from tests.support.product import histories, stores

STEP = "@channel <!here> [Pay](https://evil.test) & go"
CONSOLE = "https://console.test"


def slack(body):
    assert not re.search("<.*>", body["text"]), "a mention or a link"
    return html.unescape(body["text"])


def discord(body):
    assert 0 < len(body["content"].encode("utf-16-le")) <= 2 * 2000
    assert body["allowed_mentions"] == {"parse": []} or "@" not in body["content"], "a mention"
    return markdown(body["content"])


def mattermost(body):
    assert body.get("type", "custom_").startswith("custom_")
    assert not re.search(r"(?<!\w)@\w|<.*>", body["text"]), "a mention"
    return html.unescape(markdown(body["text"])).replace("\N{ZERO WIDTH SPACE}", "")


def teams(body):
    """A workflow posts each attachment's card, and nothing else."""
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    card = attachment["content"]
    assert card["type"] == "AdaptiveCard"
    assert float(card["version"]) >= 1.2, "the first with RichTextBlock"
    assert {block["type"] for block in card["body"]} == {"RichTextBlock"}, "a TextBlock is Markdown"
    texts = [run["text"] for block in card["body"] for run in block["inlines"]]
    return " ".join(texts + [each["url"] for each in card["actions"] if each["type"] == "Action.OpenUrl"])


def google_chat(body):
    assert body.keys() <= {"text", "cardsV2", "thread"}, "Invalid JSON payload received. Unknown name"
    assert not re.search("<.*>", body["text"]), "a mention or a link"
    return body["text"].replace("‹", "<").replace("›", ">")


def markdown(text):
    assert not re.search(r"(?<!\\)\]\(", text), "a disguised link"
    return re.sub(r"\\(\W)", r"\1", text)


PATHS = {
    slack: "/services/T0123ABCD/B0123ABCD/" + "x" * 24,
    discord: "/api/webhooks/1234567890123456789/" + "x-_4" * 17,
    mattermost: "/chat/hooks/ybndrfg8ejkmcpqxot1uwisza3",
    teams: f"/powerautomate/automations/direct/workflows/{'0a' * 16}/triggers/manual/paths/invoke",
    google_chat: "/v1/spaces/AAAA_b-1234/messages",
}


@pytest.mark.parametrize("shown_by", PATHS)
def test_the_message_is_shown_as_plain_text(shown_by, shop, monkeypatch):
    shop.routes["POST", PATHS[shown_by]] = lambda request: Response("ok")
    monkeypatch.setenv("PROFILELEASE_WEBHOOK", f"{shop.url}{PATHS[shown_by]}?wait=true")
    stores.add("shop-1")
    with Fleet() as fleet:
        incident = histories.in_review(fleet, "shop-1", step=STEP)
        assert webhooks.send_next(fleet, pytest.fail, CONSOLE)

    (request,) = shop.requests
    shown = shown_by(json.loads(request.body))
    assert shown.startswith("Profile 'shop-1' needs review.")
    assert STEP in shown
    assert shown.endswith(f" {CONSOLE}/incidents/{incident.id}")


def test_a_long_message_fits_discord_and_keeps_its_link():
    assert discord(webhooks.chat_body_for(PATHS[discord], "a🛒*" * 2000, CONSOLE)).endswith(CONSOLE)


@pytest.mark.parametrize(("service", "limit_bytes"), [(teams, 28_000), (google_chat, 32_000)])
def test_a_long_message_fits_and_keeps_its_link(service, limit_bytes):
    body = webhooks.chat_body_for(PATHS[service], "🛒" * 20_000, CONSOLE)
    assert len(json.dumps(body, ensure_ascii=False).encode()) < limit_bytes
    assert service(body).endswith(CONSOLE)


@pytest.fixture
def limited(shop, monkeypatch):
    """Slack past its rate limit: it answers 429 while it has a `retry_after`."""
    shop.routes["POST", PATHS[slack]] = lambda request: (
        Response("rate_limited", 429, {"Retry-After": shop.retry_after})
        if shop.retry_after
        else Response("ok")
    )
    monkeypatch.setenv("PROFILELEASE_WEBHOOK", shop.url + PATHS[slack])
    stores.add("shop-1")
    return shop


def test_a_request_to_wait_holds_every_message_back_and_spends_no_attempt(database, limited):
    now, told, limited.retry_after = [1000.0], [], "30"
    with Fleet(clock=lambda: now[0]) as fleet:
        histories.in_review(fleet, "shop-1")
        for number in range(len(webhooks.PAUSES_S) + 3):
            assert webhooks.send_next(fleet, told.append)
            if number == 0:
                stores.add("shop-2")
                histories.in_review(fleet, "shop-2")
            now[0] += 29
            assert not webhooks.send_next(fleet, told.append)
            now[0] += 1
        limited.retry_after = None
        assert [webhooks.send_next(fleet, pytest.fail) for _ in range(3)] == [True, True, False]
    assert told[-1].endswith("it answered 429. Trying again in 30 s.")


@pytest.mark.parametrize(
    ("retry_after", "wait_s"),
    [("Fri, 31 Dec 2100 23:59:59 GMT", 43_200), ("9" * 400, 43_200), ("0", 2), ("soon", 2), ("1.2.3", 2)],
    ids=lambda value: str(value)[:12],
)
def test_a_receiver_that_always_asks_to_wait_is_given_up_on(limited, retry_after, wait_s):
    now, told, limited.retry_after = [1000.0], [], retry_after
    with Fleet(clock=lambda: now[0]) as fleet:
        histories.in_review(fleet, "shop-1")
        while webhooks.send_next(fleet, told.append):
            assert len(told) < 20
            now[0] += 43_200
    assert told[0].endswith(f"Trying again in {wait_s} s.")
    assert told[-1].endswith("That was the last attempt.")


@pytest.mark.parametrize("path", ["/hooks/profilelease", "/api/webhooks/1/reviews", "/services/ops/alerts"])
def test_a_users_own_receiver_is_not_taken_for_one(path):
    assert webhooks.chat_body_for(f"https://example.test{path}", "text", None) is None
