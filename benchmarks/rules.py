"""Writes in turn on a profile with 1,000 rules, against one with none."""

from functools import partial

from benchmarks.measuring import bench, interleave, show_ratio, sized
from benchmarks.sides import run
from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.rules import Rule, checked
from profilelease.services.context import Fleet
from profilelease.store import rules
from tests.support.network.site import Site
from tests.support.product import stores

RULES = sized(1000, 10)
SORTS = (  # None covers the write, so it is recorded on both profiles
    (Risk.HARMLESS, "site{n}.example/api/track*", None, None),
    (Risk.HARMLESS, "127.0.0.1/api/v{n}/items/{{id}}/seen", "POST", None),
    (Risk.SENSITIVE, "*/pay{n}/*", None, None),
    (Risk.HARMLESS, "*/echo", "POST", "heartbeat{n}"),
    (Risk.SENSITIVE, "127.0.0.1/*", None, "place{n}*"),
)

if __name__ == "__main__":
    with bench(), Site() as site:
        stores.add("many")
        stores.add("none")
        with Fleet() as fleet:
            for n in range(RULES):
                risk, pattern, method, operation = SORTS[n % len(SORTS)]
                rule = Rule(risk, pattern.format(n=n), "many", method, operation and operation.format(n=n))
                rules.put(fleet.store, checked(rule))
        runs = interleave(
            7, *(partial(run, {"profile": name}, site.url, "writes_in_turn") for name in ("many", "none"))
        )
        many, none = ([each.results[0] for each in side] for side in runs)
        show_ratio("200 writes with 1,000 rules, against none", many, none, at_most=1.3)
