"""The matcher agrees with the plain regular expression, which is too slow to use."""

import re

from hypothesis import example, given, settings
from hypothesis import strategies as st

from profilelease.core.writes.secrets import MASKED_KEY
from profilelease.core.writes.wildcards import KEY, UUID, fits

IDS = ["1", "22", "123e4567-e89b-12d3-a456-426614174000", "a1b2c3d4e5f6", "{secret:0123abcd}"]
PLAIN = ["/", "-", "1", "a", "é"]
# Pieces of a pattern, each with text that may or may not fit it.
PIECES = st.one_of(
    st.sampled_from(PLAIN).map(lambda piece: (piece, piece)),
    st.tuples(st.sampled_from(["*", "{id}", "{id}", ""]), st.sampled_from([*IDS, *PLAIN, ""])),
)


@settings(max_examples=1000, deadline=None, derandomize=True)
@given(st.lists(PIECES, max_size=6))
@example([("*", ""), ("{id}", "1"), ("*", ""), ("1", "1")])
@example([("/", "/"), ("{id}", IDS[3]), ("/", "/"), ("{id}", IDS[2])])
def test_it_agrees_with_the_regular_expression(pieces):
    pattern, text = ("".join(piece[side] for piece in pieces) for side in (0, 1))
    meanings = {"*": ".*", "{id}": rf"(?:{UUID}|{KEY}|{MASKED_KEY}|\d+)"}
    expression = "".join(meanings.get(piece, re.escape(piece)) for piece, _ in pieces)
    assert fits(pattern, text) == bool(re.fullmatch(expression, text))
