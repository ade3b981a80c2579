"""`retryable`, against the table in the API's reference."""

import json
import pickle
import re

import pytest

import profilelease
from profilelease.protocol import errors, wire
from tests.support.needs import ROOT

TABLE = re.findall(r"^\| `(\w+)` \| `(True|False)` \|", (ROOT / "docs/reference/api.md").read_text(), re.M)
DOCUMENTED = {name: value == "True" for name, value in TABLE}
KINDS = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, Exception)]


@pytest.mark.parametrize("kind", KINDS)
def test_an_error_says_what_the_docs_say_wherever_it_arrives(kind):
    error = kind("No.", profile="a", task="t")
    sent = json.loads(wire.encode(wire.failure(error)))
    with pytest.raises(kind) as received:
        wire.raise_if_failed(sent)

    seen = [error.retryable, sent["retryable"], received.value.retryable]
    assert [*seen, pickle.loads(pickle.dumps(error)).retryable] == [DOCUMENTED[kind.__name__]] * 4


def test_an_error_that_differs_from_its_class_still_does_after_pickling():
    error = profilelease.NeedsReview("No.")
    error.retryable = True
    assert pickle.loads(pickle.dumps(error)).retryable


def test_the_codes_are_those_of_the_docs():
    rows = re.findall(r"^\| `(\w+)` \| `\w+` \| (\d+) \|", (ROOT / "docs/reference/api.md").read_text(), re.M)
    assert {name: int(code) for name, code in rows} == {kind.__name__: kind.code for kind in KINDS}
