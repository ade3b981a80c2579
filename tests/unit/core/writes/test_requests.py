import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profilelease.core.decision import decide
from profilelease.core.records import Evidence
from profilelease.core.writes import ledger, operations
from profilelease.core.writes.classes import Circumstances, classify, describe, is_write
from profilelease.core.writes.ledger import Ledger, Risk, Step, Write
from profilelease.core.writes.operations import Body
from profilelease.core.writes.outcomes import of_answer
from profilelease.core.writes.requests import Request, redact
from profilelease.core.writes.rules import Rule, checked, matches
from profilelease.protocol.errors import InvalidInput

SITE = "https://shop.example"
EXCUSED = [Rule(Risk.HARMLESS, "*")]
PAYING = [Step("pay", sensitive=True)]
FORM, JSON = "application/x-www-form-urlencoded", "application/json"
HEARTBEAT = [Rule(Risk.HARMLESS, "/ajax", method="POST", operation="heartbeat")]
TRASH = [Rule(Risk.SENSITIVE, "*", operation="trash")]
ANALYTICS = "https://www.google-analytics.com/g/collect?v=2"


def graphql(*queries):
    calls = [{"query": query, "variables": {}} for query in queries]
    return json.dumps(calls if len(calls) > 1 else calls[0]).encode()


def request(path, body=b"", kind=FORM, method="POST", headers=(), whole=True, **more):
    url = path if "://" in path else SITE + path
    content = operations.read(url, {"content-type": kind, **dict(headers)}, Body(body, whole))
    return Request(method, url, content, **more)


def risk_of(path, **facts):
    around = {name: facts.pop(name) for name in Circumstances._fields if name in facts}
    return classify(request(path, **facts), Circumstances(**around)).risk


def multipart(*parts):
    lines = [
        f"--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n" for name, value in parts
    ]
    return {"body": "".join([*lines, "--b--\r\n"]).encode(), "kind": "multipart/form-data; boundary=b"}


@pytest.mark.parametrize(
    ("path", "facts", "risk"),
    [
        ("/cart", {}, "plain"),
        ("/track", {"steps": PAYING, "rules": EXCUSED, "beacon": True}, "sensitive"),
        ("/checkout", {"rules": EXCUSED}, "harmless"),
        ("/cart", {"rules": [*EXCUSED, Rule(Risk.SENSITIVE, "/cart")], "repeatable": True}, "sensitive"),
        ("/checkout", {"repeatable": True}, "harmless"),
        ("/checkout", {"steps": [Step("search", repeatable=True), Step("inner")]}, "harmless"),
        ("/checkout", {"beacon": True}, "sensitive"),
        ("/api/placeOrder", {}, "sensitive"),
        ("/account/change_password", {}, "sensitive"),
        ("/index.php?action=pay", {}, "sensitive"),
        ("/display/border", {}, "plain"),
        ("/track", {"beacon": True}, "harmless"),
        ("/graphql", {"body": graphql("query Cart { cart { id } }")}, "harmless"),
        ("/graphql", {"body": graphql("{ me }", "{ you }")}, "harmless"),
        ("/graphql", {"body": graphql("{ me }", "mutation { buy }")}, "plain"),
        ("/graphql", {"body": graphql("query A { me } mutation B { buy }")}, "plain"),
        ("/graphql", {"body": graphql("# history\nquery { mutation { at } }")}, "harmless"),
        ("/graphql", {"body": graphql("fragment F on Me { id }")}, "plain"),
        ("/graphql", {"body": b'{"operationName": "OrderDetails", "query": "query OrderDetails { a }"}'}, "harmless"),
        ("/graphql", {"body": b'{"query": "{ a }", "query": "mutation { b }"}'}, "plain"),
        ("/sql", {"body": graphql("{call purge(7)}")}, "plain"),
        ("/sql", {"body": graphql("{call purge}")}, "plain"),
        ("/sql", {"body": graphql("{ CALL purge(days: 7) }")}, "plain"),
        ("/graphql", {"body": graphql("{ call { id } calls }")}, "harmless"),
        ("/api", {"body": b'{"query": "{ stale }", "delete": true}'}, "plain"),
        ("/api?action=delete", {"body": graphql("{ stale }")}, "plain"),
        ("/search", {"body": graphql("red shoes")}, "plain"),
        ("/graphql", {"body": b"[]"}, "plain"),
        ("/graphql", {"body": b"\xff\x00"}, "plain"),
        # Words, and the verbs that only read.
        ("/items?order=asc&sortOrder=desc&filter=orders", {}, "plain"),
        ("/items?order=1042", {}, "sensitive"),
        ("/orders/search", {}, "plain"),
        ("/api/GetOrders", {}, "plain"),
        ("/api/getOrCreateOrder", {}, "sensitive"),
        ("/search/checkout", {}, "sensitive"),
        ("/orders/list", {"method": "DELETE"}, "sensitive"),
        ("/orders/search", {"body": b"action=delete"}, "sensitive"),
        ("/orders", {"body": b"action=search"}, "plain"),
        ("/checkout/preview/", {"body": b"action=place_order"}, "sensitive"),
        ("/rpc", {"body": b'[{"method": "orders.list"}, {"method": "orders.create"}]'}, "sensitive"),
        # What outranks a sensitive step.
        (ANALYTICS, {"steps": PAYING}, "harmless"),
        (ANALYTICS, {"rules": [Rule(Risk.SENSITIVE, "*")]}, "sensitive"),
        ("/g/collect", {}, "plain"),
        ("/ajax", {"body": b"action=heartbeat", "rules": HEARTBEAT, "steps": PAYING}, "harmless"),
        # A rule covers no more than it names.
        ("/ajax", {"body": b"action=reply", "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b"action=heartbeat", "method": "PUT", "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b"action=heartbeat&action=reply", "rules": HEARTBEAT}, "plain"),
        ("/ajax?action=heartbeat", {"body": b"action=reply", "rules": HEARTBEAT}, "plain"),
        ("/ajax?action=heartbeat", {"body": b"a" * 300_000, "rules": HEARTBEAT}, "plain"),
        ("/ajax?action=heartbeat", {"whole": False, "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b'[{"action": "heartbeat"}, {"id": 7}]', "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b'{"action": "heartbeat", "batch": [{"action": "reply"}]}', "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b"action=heartbeat&do=" + b"x" * 200, "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b"n=1", "rules": [Rule(Risk.HARMLESS, "/ajax", operation="-")]}, "harmless"),
        ("/ajax", {"body": b"action=reply", "rules": [Rule(Risk.HARMLESS, "/ajax", operation="-")]}, "plain"),
        ("/ajax", {"body": b"action=a&action=b", "rules": [Rule(Risk.SENSITIVE, "*", operation="b")]}, "sensitive"),
        ("/ajax?op=heartbeat", {"body": b'[{"type": "ping"}, {"type": "send"}]', "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b"action=heartbeat&calls[1][text]=a", "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b'action=heartbeat&calls=[{"action":"reply"}]', "rules": HEARTBEAT}, "plain"),
        ("/ajax", {"body": b'{"action": "heartbeat", "calls": {"a": {}}}', "rules": HEARTBEAT}, "plain"),
        ("/ajax?a=checkout", {"rules": [Rule(Risk.HARMLESS, "/ajax", operation="-")]}, "sensitive"),
        ("/ajax", {"body": graphql("mutation { a }"), "rules": [Rule(Risk.HARMLESS, "/ajax", operation="-")]}, "plain"),
        # What may be an operation can make a write sensitive, though it is not kept. An event only reports.
        ("/a?action=trash", {"body": b"a" * 300_000, "rules": [*EXCUSED, *TRASH]}, "sensitive"),
        ("/a", {"body": b'{"type": "purchase", "method": "card"}', "beacon": True}, "sensitive"),
        ("/a", {"body": b"action=Place+order", "beacon": True}, "sensitive"),
        ("/a", {"body": b'{"event": "checkout_viewed"}', "beacon": True}, "harmless"),
        # Nothing done since the checkpoint.
        ("/ping", {"idle": True}, "harmless"),
        ("/ping", {"idle": True, "form": True}, "plain"),
        ("/pay", {"idle": True}, "sensitive"),
    ],
)  # fmt: skip
def test_a_write_is_classed_by_the_first_row_that_holds(path, facts, risk):
    assert risk_of(path, **facts) == risk


@pytest.mark.parametrize(
    ("pattern", "websocket", "around", "risk"),
    [
        ("wss://chat.example", True, {}, "harmless"),
        ("ws://chat.example:443/socket*", True, {}, "harmless"),
        ("wss://*.example/*", True, {}, "harmless"),
        ("wss://chat.example:8443", True, {}, "unwatched"),
        ("wss://chat.example", False, {}, "unwatched"),
        ("wss://chat.example", True, {"steps": PAYING}, "unwatched"),
        ("*", True, {}, "unwatched"),
        ("/none", True, {"idle": True}, "harmless"),
        ("/none", False, {"idle": True}, "unwatched"),
    ],
)
def test_only_a_websocket_rule_covers_a_websocket(pattern, websocket, around, risk):
    traffic = Request("CONNECT", "chat.example:443", websocket=websocket)
    assert describe(traffic, Circumstances([Rule(Risk.HARMLESS, pattern)], **around)).risk == risk


def test_a_websocket_rule_covers_nothing_else():
    assert risk_of("/cart", rules=[Rule(Risk.HARMLESS, "wss://*")]) == "plain"


def test_only_a_rule_that_names_get_makes_a_link_a_write():
    trash = request("/post.php?post=7&action=trash", method="GET")
    assert is_write(trash, [Rule(Risk.SENSITIVE, "/post.php", method="GET", operation="trash")])
    assert not is_write(trash, [Rule(Risk.SENSITIVE, "/post.php", method="GET", operation="edit")])
    assert not is_write(trash, [Rule(Risk.SENSITIVE, "*")])


@pytest.mark.parametrize(
    ("path", "facts", "named", "unnamed"),
    [
        ("/a", {"body": b"action=heartbeat&password=hunter2"}, ("heartbeat",), False),
        ("/a", multipart(("action", "unlock"), ("do; filename=f", "text")) | {"whole": False}, ("unlock",), False),
        ("/?rest_route=%2Fposts%2F7", {"headers": {"x-http-method-override": "PUT"}}, ("/posts/7", "PUT"), False),
        ("/a", {"body": b'{"requests": [{"method": "a"}, {"method": "b"}]}', "kind": "text/plain"}, ("a", "b"), False),
        ("/a", {"body": b"action[]=a&user[action]=b"}, ("a",), False),
        ("/a", multipart(('a; filename*0="a"; filename*="b"', "c"), ("do", "it")), ("it",), False),
        ("/a", {"body": json.dumps([{"do": "it"}] * 1001).encode()}, (), True),
        ("/a", {"body": b'{"type": "ping"}', "kind": JSON}, ("ping",), False),
        ("/a", {"body": b"action=save&type=post"}, ("save",), False),
        ("/a", {"body": b'{"operationName": null}', "kind": JSON}, (), False),
        ("/a", {"body": b"action=ann@example.com"}, (), True),
        ("/a", {"body": b"method=4111111111111111"}, (), True),
        ("/a", {"body": b"action=sk_4eC39HqLyjWDarjtT1zdp7dc"}, (), True),
        ("/a", {"body": b'{"action": {"name": "a"}}', "kind": JSON}, (), True),
        ("/a?action=a", {"body": b'{"action": "a"', "kind": JSON}, (), True),
        ("/a?action=a", {"body": b"[" * 100_000, "kind": JSON}, (), True),
        ("/a", {"body": b'{"action": "a", "x": ' + b"[" * 40 + b"]" * 40 + b"}", "kind": JSON}, (), True),
        ("/a", {"body": b"action=a" + b"&x=1" * 6000}, (), True),
        ("/a", {"body": b"--b\r\nbroken", "kind": "multipart/form-data; boundary=b"}, (), True),
    ],
)  # fmt: skip
def test_an_operation_is_a_name_and_never_another_value(path, facts, named, unnamed):
    content = request(path, **facts).content
    assert (content.operations, content.unnamed) == (named, unnamed)


@settings(derandomize=True, deadline=None)
@given(st.binary(), st.sampled_from([FORM, JSON, "text/plain", "multipart/form-data; boundary=b"]), st.text())
def test_any_body_can_be_classed(body, kind, query):
    write = describe(request(f"/a?{query}", body, kind), Circumstances(HEARTBEAT))
    assert all(map(operations.is_name, write.operations))


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ({"pattern": "*action=heartbeat*"}, "--operation heartbeat"),
        ({"pattern": "shop.example"}, "Write: shop.example/*"),
        ({"pattern": "https://Shop.Example:443/a"}, "Write: https://shop.example/a"),
        ({"pattern": "*.Shop.example/*"}, "Write: *.shop.example/*"),
        ({"pattern": "shop.example:443/a"}, "Write: shop.example/a"),
        ({"pattern": "wss://"}, "no host"),
        ({"pattern": "/a#top"}, "Write: /a"),
        ({"pattern": "/café"}, "Write: /caf%C3%A9"),
        ({"pattern": "ftp://shop.example/a"}, "https://"),
        ({"pattern": "wss://shop.example", "method": "POST"}, "Leave out the method"),
        ({"pattern": "/a", "method": "get"}, "sensitive rule with GET"),
        ({"pattern": "/a", "method": "PO ST"}, "such as POST"),
        ({"pattern": "/a", "operation": "action=heartbeat"}, "value alone"),
    ],
)
def test_a_rule_that_could_never_match_is_refused_with_the_form_that_would(rule, advice):
    with pytest.raises(InvalidInput, match="could never match") as refused:
        checked(Rule(Risk.HARMLESS, **rule))
    assert advice in str(refused.value)


@pytest.mark.parametrize(
    "pattern",
    ["*", "/a", "*/Track*", "*Track*", "/a?action=b*", "wss://chat.example", "http://127.0.0.1:8000/a/{id}"],
)
def test_a_sound_rule_is_kept_as_it_was_typed(pattern):
    assert checked(Rule(Risk.HARMLESS, pattern)).pattern == pattern


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("7", True),
        ("0c6f5a1e-8d3b-4f7a-9c2e-1b5d7e9f0a23", True),
        ("7/delete", False),
        ("all", False),
        ("ab12" * 16, True),
    ],
)
def test_an_id_stands_for_one_number_or_random_name(path, expected):
    assert matches("/sessions/{id}", f"{SITE}/sessions/{path}") is expected


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*/api/track*", True),
        ("https://shop.example:8443/api/track", True),
        ("shop.example/api/*", True),
        ("/api/track", True),
        ("/api/track?kind=*", True),
        ("/api/trac?", False),
        ("/api/trac[k]", False),
        ("/api", False),
        ("other.example/*", False),
    ],
)
def test_only_the_star_is_special_in_a_pattern(pattern, expected):
    assert matches(pattern, "https://shop.example:8443/api/track?kind=view") is expected


@pytest.mark.parametrize(
    ("url", "kept"),
    [
        ("https://me:secret@shop.example/a?token=secret&b=2#secret", "https://shop.example/a?token=&b="),
        ("https://shop.example/a;jsessionid=secret/b?secret", "https://shop.example/a/b"),
        ("https://shop.example/a?c2VjcmV0==", "https://shop.example/a"),
        ("data:text/html,secret", "data:"),
        ("about:blank", "about:blank"),
        ("https://shop.example/\x1b[2J", "https://shop.example/\\x1b[2J"),
    ],
)
def test_a_url_keeps_no_secret(url, kept):
    assert redact(url) == kept


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("wwwwafc"), st.sampled_from(list(Risk)[:3]), st.integers(0, 30))))
def test_trimming_the_ledger_never_changes_a_decision(moves):
    def outcomes(limit):
        book, open_ids, seen = Ledger(), [], []
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ledger, "MAX_WRITES", limit)
            for number, (move, risk, pick) in enumerate(moves):
                if move == "w":
                    book = ledger.record(
                        book, Write(id=str(number), method="POST", url="u", risk=risk, why="")
                    )
                    open_ids += [] if risk is Risk.UNWATCHED else [str(number)]
                elif move == "c":
                    book = ledger.checkpoint(book)
                elif open_ids:
                    status = 200 if move == "a" else (None, 403, 504)[pick % 3]
                    book = ledger.answer(book, open_ids.pop(pick % len(open_ids)), status, of_answer(status))
                seen += [decide(Evidence(writes=book.writes, done=done)).outcome for done in (False, True)]
        return seen

    assert outcomes(2) == outcomes(10_000)
