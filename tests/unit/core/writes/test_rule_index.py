from itertools import product

import pytest

from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.operations import Content
from profilelease.core.writes.requests import UNWATCHED, Request
from profilelease.core.writes.rules import Rule, RuleIndex, matching

KEY, OTHER_KEY = "a8Fk3LmQ9zX2pW7vB4nR6tY1", "Zq7Wm2Xc9Vb4Nk8Lp3Rt5Hj6"
PATTERNS = (
    "*", "shop.example/*", "https://shop.example:8443/*", "/cart", "*/cart?a=*", "/items/{id}/seen", "*track*",
    f"/reset/{KEY}", f"shop.example/token/{KEY}/*", "other.example/cart", "wss://shop.example",
)  # fmt: skip
URLS = (
    "https://shop.example/cart", "https://shop.example:8443/cart;v=1?a=1", "http://x.example/items/7/seen",
    f"https://shop.example/reset/{OTHER_KEY}", f"https://shop.example/token/{OTHER_KEY}/a", "https://a.example/?track",
)  # fmt: skip
CONTENTS = (
    Content(), Content(unnamed=True), Content(("beat",)), Content(("beat", "save7")), Content(hints=("pay",)),
)  # fmt: skip
RULES = [
    Rule(risk, pattern, None, method, operation)
    for risk, pattern, method, operation in product(
        (Risk.HARMLESS, Risk.SENSITIVE), PATTERNS, (None, "POST"), (None, "-", "beat", "save{id}", "p*")
    )
]
REQUESTS = [Request("POST", url, content) for url, content in product(URLS, CONTENTS)]


@pytest.mark.parametrize("risk", [Risk.HARMLESS, Risk.SENSITIVE])
def test_it_leaves_out_no_rule_that_matches(risk):
    for rules in (RULES, [rule for rule in RULES if rule.operation]):
        index = RuleIndex(rules)
        for request in (*REQUESTS, Request(UNWATCHED, "shop.example:443", websocket=True)):
            assert matching(risk, index.near(request), request) == matching(risk, rules, request)


def test_it_leaves_out_those_of_other_addresses_and_operations():
    rules = [Rule(Risk.HARMLESS, f"shop.example/page{n}/*") for n in range(500)]
    rules += [Rule(Risk.SENSITIVE, "shop.example/*", operation=f"do{n}now") for n in range(500)]
    request = Request("POST", "https://shop.example/page7/a", Content(("do9now",)))
    assert RuleIndex(rules).near(request) == [rules[7], rules[509]]
