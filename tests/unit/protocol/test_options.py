"""Every way to give an option comes from `LeaseOptions`."""

import inspect

import pytest

import profilelease
import profilelease.aio
from profilelease.cli.commands.run import run
from profilelease.client.api import takes
from profilelease.core.site_limits import Limit
from profilelease.core.terms import Approve, Terms
from profilelease.protocol import wire
from profilelease.protocol.options import DEFAULTS, Acquire, LeaseOptions
from profilelease.protocol.results import Grant, Summary
from profilelease.server.leases import requests

CHANGED = LeaseOptions("p", "pool", "t", None, 1, 2, None, 4, True, True, 5, "all", 6)
GIVEN = {name: value for name, value in CHANGED._asdict().items() if value != getattr(DEFAULTS, name)}


def by_flags(*words):
    given = run.make_context("run", [*words, "--", "true"]).params
    return LeaseOptions(**{name: value for name, value in given.items() if name != "command"})


def test_arguments_flags_a_body_and_a_query_give_the_same_options():
    flags = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in GIVEN.items()
        if name != "profile"
    ]
    query = "&".join(f"{name}={'true' if value is True else value}" for name, value in GIVEN.items())

    assert takes(LeaseOptions)(lambda options: options)(**GIVEN) == CHANGED
    assert by_flags("p", *flags) == CHANGED
    assert requests.checked(GIVEN).options == requests.checked(requests.from_query(query)).options == CHANGED


def test_each_way_gives_the_same_lists_of_hosts():
    limits = (Limit("lease", ("a.example", "b.example"), ("cdn.example",)),)
    ways = (
        by_flags("--site", "a.example", "--site", "B.example", "--load-from", "cdn.example"),
        requests.checked({"sites": ["a.example", "b.example"], "load_from": "cdn.example"}).options,
        requests.checked(requests.from_query("sites=a.example,b.example&load_from=cdn.example")).options,
    )
    assert [Terms.of(Acquire(options)).limits for options in ways] == [limits] * 3
    # A variable that is not set must not lift the limit.
    assert requests.checked(requests.from_query("sites=null")).options.sites == ("null",)
    for nothing in ([], {}, 7, [None]):
        with pytest.raises(profilelease.InvalidInput, match="a list of one or more hosts"):
            requests.checked({"sites": nothing})


def test_each_way_has_the_same_defaults_and_they_pass_their_checks():
    assert (
        by_flags() == requests.checked({}).options == wire.load(LeaseOptions, wire.dump(DEFAULTS)) == DEFAULTS
    )
    assert Terms.of(Acquire(DEFAULTS)) == Terms()
    assert by_flags("--headed") == by_flags("--no-headless") == LeaseOptions(headless=False)


def test_the_stored_terms_follow_the_request():
    assert Terms.of(Acquire(CHANGED, outsider=True)) == Terms(
        1, 2, None, 4, True, True, 5, outsider=True, approve=Approve.ALL, approve_within_s=6
    )


@pytest.mark.parametrize("acquire", [profilelease.acquire, profilelease.aio.acquire])
def test_acquire_takes_what_its_signature_shows(acquire):
    shown = inspect.signature(acquire).parameters
    assert tuple(shown) == LeaseOptions._fields
    assert str(shown["wait"]) == "wait: float | None = 0"
    with pytest.raises(TypeError, match="read_onyl"):
        acquire("p", read_onyl=True)
    with pytest.raises(TypeError, match="positional"):
        acquire("p", "pool")


def test_a_grant_holds_a_summary():
    assert Summary.__annotations__.items() <= Grant.__annotations__.items()
