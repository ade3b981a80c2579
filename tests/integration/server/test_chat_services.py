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


def markdown(text):
    assert not re.search(r"(?<!\\)\]\(", text), "a disguised link"
    return re.sub(r"\\(\W)", r"\1", text)


PATHS = {
    slack: "/services/T0123ABCD/B0123ABCD/" + "x" * 24,
    discord: "/api/webhooks/1234567890123456789/" + "x-_4" * 17,
    mattermost: "/chat/hooks/ybndrfg8ejkmcpqxot1uwisza3",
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


@pytest.mark.parametrize("path", ["/hooks/profilelease", "/api/webhooks/1/reviews", "/services/ops/alerts"])
def test_a_users_own_receiver_is_not_taken_for_one(path):
    assert webhooks.chat_body_for(f"https://example.test{path}", "text", None) is None
