"""An offer covers the write that was seen, and as little else as a rule can."""

import json
import shlex

import pytest
from msgspec.structs import replace

from profilelease.core.writes import operations
from profilelease.core.writes.classes import Circumstances, classify, describe
from profilelease.core.writes.ledger import Risk, Step, Write
from profilelease.core.writes.offers import Sighting, offers
from profilelease.core.writes.requests import UNWATCHED, Request
from profilelease.core.writes.rules import Rule
from profilelease.core.writes.secrets import masked_path

SITE = "https://shop.example"
UUID, OTHER_UUID = "0b9f6c1e-7d2a-4c55-9a31-5e8d2f7a4b60", "ffffffff-7d2a-4c55-9a31-5e8d2f7a4b60"
KEY = "x7Qm_2kVZp-9aBCd4E"
PAYING = (Step("pay", sensitive=True),)
SOCKET = Request(UNWATCHED, "chat.example:443", websocket=True)


def request(path, body=None, method="POST", **flags):
    data = body if isinstance(body, bytes) else json.dumps(body).encode() if body else b""
    return Request(method, SITE + path, operations.read(SITE + path, {}, operations.Body(data)), **flags)


BEAT = request("/ajax", {"action": "heartbeat"})
BATCH = request("/ajax", [{"action": "heartbeat"}, {"action": "poll"}])


def seen(sent, steps=(), **more):
    return Sighting(describe(sent, Circumstances(steps=steps)), "shop-1", **more)


def offered(sent, known=(), steps=()):
    return offers([seen(sent, steps)], known)


def is_excused(sent, found):
    return classify(sent, Circumstances([offer.rule for offer in found])).risk is Risk.HARMLESS


@pytest.mark.parametrize(
    ("sent", "alike", "other"),
    [
        (BEAT, request("/ajax?t=2", {"action": "heartbeat", "n": 2}), request("/ajax", {"action": "reply"})),
        (BEAT, BEAT, BEAT._replace(method="DELETE")),
        (BEAT, BEAT, BATCH),
        (BATCH, BEAT, request("/ajax", [{"action": "heartbeat"}, {"action": "reply"}])),
        (request("/track?id=7"), request("/track"), request("/track", {"action": "reply"})),
        (request("/track"), request("/track"), request("/track/more")),
        (request("/a;v=1/track;jsessionid=9"), request("/a/track"), request("/b/track")),
        (request(f"/view/{UUID}"), request(f"/view/{OTHER_UUID}"), request(f"/view/{UUID}/delete")),
        (request("/posts/7"), request("/posts/7"), request("/posts/8")),
        (request("/track?" + "key=1&" * 200), request("/track"), request("/tracks")),
        (SOCKET, SOCKET, SOCKET._replace(websocket=False)),
        (SOCKET, SOCKET, SOCKET._replace(url="chat.example:8443")),
        (SOCKET._replace(url="::1:80"), SOCKET._replace(url="::1:80"), SOCKET._replace(url="::2:80")),
    ],
)
def test_an_offer_excuses_that_write_and_not_its_neighbour(sent, alike, other):
    found = offered(sent)
    assert [is_excused(each, found) for each in (sent, alike, other)] == [True, True, False]


@pytest.mark.parametrize(
    "sent",
    [
        request("/*"),
        request("/{id}"),
        request("/" + "long" * 200),
        request("/ajax", [{"action": "heartbeat"}, {"text": "a reply"}]),
        request("/ajax", b"x" * 300_000),
        request("/ajax/action=reply"),
        request("/trash", method="GET"),
        SOCKET._replace(websocket=False),
        SOCKET._replace(url="*:443"),
    ],
)
def test_nothing_is_offered_where_no_narrow_rule_is_true(sent):
    assert offered(sent) == []


def test_a_record_from_before_operations_gets_no_rule_that_covers_one():
    def old(path):
        write = Write(id="w", method="POST", url=SITE + path, risk=Risk.PLAIN, why="an ordinary write")
        return offers([Sighting(write, "shop-1")], ())

    assert [offer.operation for offer in old("/ajax")] == ["-"]
    assert not is_excused(request("/ajax", {"action": "reply"}), old("/ajax"))
    assert old("/index.php?rest_route=&_locale=") == []


@pytest.mark.parametrize(
    ("sent", "steps", "words"),
    [
        (SOCKET, (), "WebSocket"),
        (request("/rpc", b"\x08\x01"), (), "neither a form nor JSON"),
        (request("/checkout/ping"), (), "sensitive word"),
        (request("/ajax", {"action": "pay"}), (), "sensitive word"),
        (request("/ajax?next=checkout"), (), "sensitive word"),
        (request("/comment", form=True), (), "form submission"),
        (request("/graphql", {"documentId": "a1"}), (), "GraphQL"),
        (BEAT, PAYING, "inside a sensitive step"),
    ],
)
def test_a_rule_that_could_hide_an_action_has_a_warning(sent, steps, words):
    ((warning,),) = [offer.warnings for offer in offered(sent, steps=steps)]
    assert words in warning


def test_what_rules_decide_already_is_not_offered():
    beat = Rule(Risk.HARMLESS, "/ajax", operation="heartbeat")
    assert [offer.operation for offer in offered(BATCH, [beat])] == ["poll"]
    assert offered(BEAT, [Rule(Risk.HARMLESS, "/ajax")]) == []
    assert offered(BATCH, [Rule(Risk.SENSITIVE, "*", operation="poll")]) == []
    assert offered(SOCKET, steps=PAYING) == []
    assert offered(BEAT, [Rule(Risk.HARMLESS, "/ajax")], PAYING), "a broad rule does not count in a step"
    assert offered(BEAT, [replace(beat, profile="shop-2")])


def test_sightings_add_up_and_reviews_come_first():
    idle = seen(BEAT, times=40)
    idle = idle._replace(write=replace(idle.write, unprompted=True))
    track = [seen(request("/track"), review=incident) for incident in "aab"]
    unwanted = [seen(BEAT, PAYING, wanted=False), seen(request("/cart"), wanted=False)]
    first, second = offers([idle, *track, *unwanted], ())
    assert (first.pattern, first.reviews, first.times, first.warnings) == (f"{SITE}/track", 2, 3, [])
    assert (second.times, second.outside_steps, second.unprompted, len(second.warnings)) == (41, 40, 40, 1)


def by_itself(sighting):
    return sighting._replace(write=replace(sighting.write, unprompted=True))


def patterns(sightings):
    return [offer.pattern.removeprefix(SITE) for offer in offers(sightings, ())]


@pytest.mark.parametrize("ids", [("4821907", "77"), (KEY, "5d41402abc4b2a76b9719d91"), ("7", KEY)])
def test_ids_that_vary_or_came_by_themselves_give_one_offer(ids):
    first, second = (seen(request(f"/api/2/state/{each}/save")) for each in ids)
    assert patterns([first, first]) == [f"/api/2/state/{ids[0]}/save"]
    assert patterns([by_itself(first)]) == ["/api/{id}/state/{id}/save"]
    (offer,) = found = offers([first, second], ())
    assert (offer.pattern, offer.times) == (SITE + "/api/2/state/{id}/save", 2)
    excused = [is_excused(request(f"/api/2/state/{each}/save"), found) for each in (*ids, "9", "all", "9/x")]
    assert excused == [True, True, True, False, False]


def test_ids_of_another_method_or_operation_do_not_open_one():
    beat = by_itself(seen(request("/posts/8", {"action": "heartbeat"})))
    others = [seen(request("/posts/7")), seen(request("/posts/9", method="DELETE"))]
    assert sorted(patterns([beat, *others])) == ["/posts/7", "/posts/9", "/posts/{id}"]


@pytest.mark.parametrize(
    "name",
    [
        "addToCartV2", "createB2BAccount", "getV2Invoices", "oauth2authorize", "DELETE_ALL_ITEMS", "send-2fa-code",
        "exportHTMLPage", "v1beta1", "batchUpdate", "ab12" * 16, f"{KEY}:publish", f"{KEY}%2Fpublish",
    ],
)  # fmt: skip
def test_a_name_is_no_id(name):
    named, keyed = (request(f"/state/{each}", method="PUT") for each in (name, KEY))
    assert patterns([by_itself(seen(named))]) == [masked_path(f"/state/{name}")]
    assert not is_excused(named, offers([by_itself(seen(keyed))], ()))


def test_a_key_that_may_name_a_function_stays():
    calls = [f"/rpc/{KEY}", f"/rpc/{KEY}2/"]
    assert sorted(patterns([by_itself(seen(request(each))) for each in calls])) == calls


@pytest.mark.parametrize("method", ["PUT", "PATCH", "DELETE"])
def test_a_change_that_only_ever_followed_an_action_has_a_warning(method):
    saved = seen(request("/contents/notes", method=method))
    ((warning,),) = [offer.warnings for offer in offers([saved, saved], ())]
    assert f"a {method} that only ever followed an action" in warning
    assert [offer.warnings for offer in offers([saved, by_itself(saved)], ())] == [[]]


@pytest.mark.parametrize(
    ("query", "sensitive"),
    [
        ("dl=https%3A%2F%2Fshop.example%2Fcheckout", False),
        ("dl=HTTP%253A%252F%252Fshop.example%252Fcheckout", False),
        ("next=https://shop.example/orders?step=pay", False),
        ("dl=https%3A%2F%2Fshop.example%2F&do=pay", True),
        ("checkout=https%3A%2F%2Fshop.example%2F", True),
        ("route=%2Fstore%2Fcheckout", True),
    ],
)
def test_a_sensitive_word_does_not_count_in_a_value_that_is_a_url(query, sensitive):
    assert (seen(request(f"/collect?{query}")).write.risk is Risk.SENSITIVE) is sensitive


def test_the_command_is_safe_to_paste():
    (offer,) = offered(request("/it's$(x)&y|z", {"action": "$HOME"}))
    words = [SITE + "/it's$(x)&y|z", "--method", "POST", "--operation", "$HOME"]
    assert shlex.split(offer.command) == ["profilelease", "rules", "add", "harmless", *words]
    assert offer.command.endswith("'$HOME'")
