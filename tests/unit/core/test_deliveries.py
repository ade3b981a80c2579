import pytest

from profilelease.core.leasing import deliveries
from profilelease.core.records import Event
from profilelease.core.states import State

APPROVED, LEFT = ("approval", {"id": "a"}), ("write", {"id": "a"})
CRASHED, RELEASED = ("quarantined", {}), ("released", {})


def answered(outcome, status=None, write="a"):
    return "answer", {"id": write, "outcome": outcome, "status": status}


@pytest.mark.parametrize(
    ("trail", "words"),
    [
        ([APPROVED], "has not left yet"),
        ([APPROVED, ("write", {"id": "b"}), answered("accepted", 200, "b")], "has not left yet"),
        ([APPROVED, LEFT], "has left, and the site has not answered yet"),
        ([APPROVED, LEFT, answered("accepted", 200), CRASHED], "left, and was accepted (answered 200)"),
        ([APPROVED, LEFT, answered("accepted", 302), answered("rejected", 302)], "it led to the login page"),
        ([APPROVED, LEFT, CRASHED], "no answer came"),
        ([APPROVED, LEFT, answered("never_sent")], "never left"),
        ([APPROVED, RELEASED], "never left"),
        ([RELEASED], None),  # the trail has been pruned
    ],
)
def test_the_trail_says_what_became_of_an_approved_write(trail, words):
    events = [Event(at=0, kind=kind, token=1, state=State.HELD, detail=detail) for kind, detail in trail]
    found = deliveries.in_trail("a", events)
    assert (words in deliveries.in_words(found)) if words else found is None
