"""`once` refuses bad arguments before it sends any mark."""

import pytest

from profilelease import InvalidInput, Lease


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"check": True}, "a function as its check"),
        ({"prepare": "fill the cart"}, "a function as its prepare"),
        ({"within": -1}, "within is -1. Give a number of seconds from 0 to 86400."),
        ({"within": True}, "within is True."),
    ],
)
def test_a_bad_argument_is_refused_by_name(given, told):
    no_lease = None  # so any mark would raise another error
    with pytest.raises(InvalidInput, match=told):
        Lease.once(no_lease, "pay", print, **{"check": bool} | given)
