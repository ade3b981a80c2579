"""What `wire` lets through, and the words in which it refuses the rest."""

import json
from typing import Annotated, Any, Literal, NamedTuple

import pytest

from profilelease import Checkpoint, InvalidInput
from profilelease.protocol import results, wire


class Order(NamedTuple):
    item: str
    buyer: Annotated[str | None, "Give a name, or null."]
    count: int = 1
    price: float = 0
    gift: bool = False
    speed: Literal["slow", "fast"] | None = None
    within: Annotated[float, wire.Seconds(1, 60)] = 10
    stops: tuple[Checkpoint, ...] = ()
    extra: Any = None


LEAST = {"item": "tea", "buyer": None}


def test_a_record_arrives_as_it_was_sent():
    order = Order("tea", "Ann", 2, 3.5, True, "fast", 5, (Checkpoint("a", {"n": [1]}),), {"any": "thing"})
    sent = json.loads(wire.encode(order))
    assert sent["stops"] == [{"name": "a", "data": {"n": [1]}}]
    assert wire.load(Order, sent) == order


def test_a_tuple_in_a_users_data_stays_a_list():
    assert json.loads(wire.encode(Checkpoint("a", Checkpoint("b", 1))))["data"] == ["b", 1]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ([], "order takes an object, not list"),
        ({"buyer": None}, "order needs `item`"),
        ({"item": "tea"}, "order needs `buyer`. Give a name, or null."),
        (LEAST | {"gi\x1bft": True}, "order has no parameter 'gi\\x1bft'. It takes: item, buyer, count,"),
        (LEAST | {"item": None}, "`item` must be text"),
        (LEAST | {"count": True}, "`count` must be a whole number"),
        (LEAST | {"price": "3"}, "`price` must be a number"),
        (LEAST | {"gift": 1}, "`gift` must be true or false"),
        (LEAST | {"speed": ["fast"]}, "Give 'slow' or 'fast'"),
        (LEAST | {"within": float("nan")}, "within is nan. Give a number of seconds from 1 to 60"),
        (LEAST | {"stops": "a"}, "`stops` must be a list"),
        (LEAST | {"stops": [{"name": "a", "date": 1}]}, "`stops` has no parameter 'date'"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(given, said):
    with pytest.raises(InvalidInput) as refusal:
        wire.load(Order, given, "order")
    assert said in str(refusal.value)


def test_a_reply_from_a_newer_sender_may_have_more_keys():
    given = LEAST | {"new": 1, "stops": [{"name": "a", "new": 2}]}
    assert wire.load(Order, given, reply=True) == Order("tea", None, stops=(Checkpoint("a"),))


def test_a_remote_worker_of_the_release_before_can_read_its_replies():
    """It passes these three to its own records as keywords, so one more field would make it raise TypeError."""
    assert results.Checkpoint._fields == ("name", "data")
    assert results.SentWrite._fields == ("method", "url", "operation", "status")
    assert results.Denial._fields == ("id", "method", "url", "operation", "status", "by", "note")
    assert {"error", "message", "profile", "task", "checkpoint"} <= set(results.Failure._fields)
