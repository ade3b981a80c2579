"""Which sensitive rule is named as winning over a harmless one."""

import pytest

from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.rules import Rule, opposed

TRACK = "https://shop.example/api/track"


@pytest.mark.parametrize(
    ("harmless", "sensitive", "overlap"),
    [
        ([TRACK], ["*/api/*"], True),
        ([TRACK], ["/api/track"], True),
        ([TRACK], ["*/track?id=7*"], True),
        (["shop.example/*"], ["shop.example/pay"], True),
        (["https://shop.example/carts/{id}"], ["*/carts/*"], True),
        (["wss://chat.example"], ["wss://*.example"], True),
        ([TRACK, "a"], [TRACK], True),
        ([TRACK, None, "POST", "order_ping"], [TRACK, None, None, "order*"], True),
        ([TRACK], ["*/pay*"], False),
        ([TRACK], ["bank.example/*"], False),
        ([TRACK, "a"], [TRACK, "b"], False),
        ([TRACK, None, "POST"], [TRACK, None, "PUT"], False),
        ([TRACK], [TRACK, None, "GET"], False),
        ([TRACK, None, "POST", "-"], [TRACK, None, None, "*"], False),
        ([TRACK, None, "POST", "ping"], [TRACK, None, None, "order*"], False),
        (["wss://shop.example"], ["*"], False),
        (["[old*"], ["https://[::1/x"], False),
    ],
)
def test_rules_overlap_only_where_one_write_could_match_both(harmless, sensitive, overlap):
    one, other = Rule(Risk.HARMLESS, *harmless), Rule(Risk.SENSITIVE, *sensitive)
    assert opposed(one, [one, other]) == [other] * overlap
    assert opposed(other, [one, other]) == [one] * overlap
