import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from profilelease.core import ledger
from profilelease.core.decision import decide
from profilelease.core.ledger import Ledger, Risk, Step, Write
from profilelease.core.records import Evidence
from profilelease.core.requests import Request, Rule, classify, matches, redact
from profilelease.core.timeline import harmless_pattern

SITE = "https://shop.example"
EXCUSED = [Rule(Risk.HARMLESS, "*")]


def graphql(*queries):
    operations = [{"query": query, "variables": {}} for query in queries]
    return json.dumps(operations if len(operations) > 1 else operations[0]).encode()


@pytest.mark.parametrize(
    ("path", "circumstances", "risk"),
    [
        ("/cart", {}, "plain"),
        ("/track", {"steps": [Step("pay", sensitive=True)], "rules": EXCUSED, "beacon": True}, "sensitive"),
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
        ("/search", {"body": graphql("red shoes")}, "plain"),
        ("/graphql", {"body": b"[]"}, "plain"),
        ("/graphql", {"body": b"\xff\x00"}, "plain"),
    ],
)
def test_a_write_is_classed_by_the_first_row_that_holds(path, circumstances, risk):
    assert classify(Request(SITE + path, **circumstances)).risk == risk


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


@pytest.mark.parametrize("path", ["/track", "/track?id=7", "/a;v=1/track;jsessionid=9", "/" + "long" * 200])
def test_the_rule_offered_for_a_write_matches_it(path):
    write = Write(id="w", method="POST", url=redact(SITE + path), risk=Risk.PLAIN, why="")
    pattern = harmless_pattern(write)
    assert pattern is None if "long" in path else matches(pattern, SITE + path)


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
                    book = ledger.answer(
                        book, open_ids.pop(pick % len(open_ids)), 200 if move == "a" else None
                    )
                seen += [decide(Evidence(writes=book.writes, done=done)).outcome for done in (False, True)]
        return seen

    assert outcomes(2) == outcomes(10_000)
