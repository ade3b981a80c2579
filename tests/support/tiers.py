"""Which run a test belongs to. tests/README.md gives the rules in words."""

import dis
import functools
import inspect
from itertools import pairwise

import pytest

from tests.support import needs

TIERS = ("basic", "servers", "long")
BASIC, SERVERS, LONG = map(pytest.mark.tier, TIERS)
# Their tests take seconds or minutes each, so only those that are marked are basic.
_SLOW_FOLDERS = ("e2e", "proof")


def tier_of(item):
    marked = [mark.args[0] for mark in item.iter_markers("tier")]
    if unknown := set(marked) - set(TIERS):
        raise pytest.UsageError(f"{item.nodeid} names the tier {unknown.pop()!r}. There are {TIERS}.")
    slow = any(item.path.is_relative_to(needs.ROOT / "tests" / folder) for folder in _SLOW_FOLDERS)
    tier = max(marked, key=TIERS.index, default="servers" if slow else "basic")
    if tier != "basic":
        return tier
    fixtures = [each.func for named in item._fixtureinfo.name2fixturedefs.values() for each in named]
    return "servers" if needs_more_than_chromium(item.function, *fixtures) else "basic"


def needs_more_than_chromium(*functions):
    """Whether they, or any of the tests' own code that they name, can ask `needs` for something else.

    It misses what is reached only through a variable. Such a need fails the test when it is asked for.
    """
    seen, ahead = set(), list(filter(None, map(_ours, functions)))
    while ahead:
        if (each := ahead.pop()) not in seen:
            seen.add(each)
            if _is_a_need(each):
                return True
            ahead += _named_by(each)
    return False


def _ours(thing):
    """The function or class behind a decorator or a partial, if the tests define it."""
    if isinstance(thing, functools.partial):
        thing = thing.func
    thing = inspect.unwrap(thing) if callable(thing) else None
    is_code = inspect.isfunction(thing) or inspect.isclass(thing)
    return thing if is_code and thing.__module__.startswith("tests.") and thing is not needs.need else None


@functools.cache
def _is_a_need(thing):
    return thing.__name__.startswith("need_") or any(
        called.argval == "need" and given.opname == "LOAD_CONST" and given.argval not in needs.BASIC_PROGRAMS
        for code in _code_of(thing)
        if "need" in code.co_names
        for called, given in pairwise(dis.get_instructions(code))
    )


@functools.cache
def _named_by(thing):
    if inspect.isclass(thing):
        found = [*thing.__bases__, *vars(thing).values()]
    else:
        names = {name for code in _code_of(thing) for name in code.co_names}
        found = [thing.__globals__.get(name) for name in names]
        found += [vars(module).get(name) for module in filter(inspect.ismodule, found) for name in names]
    return list(filter(None, map(_ours, found)))


def _code_of(thing):
    """With that of its inner functions and comprehensions."""
    found = [thing.__code__] if inspect.isfunction(thing) else []
    for code in found:
        found += filter(inspect.iscode, code.co_consts)
    return found
