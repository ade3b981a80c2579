"""Offers of rules: for an incident, for what one lease sent, and for the recent trail."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from profilelease.core import decision
from profilelease.core.kinds import Purpose
from profilelease.core.records import Event, Incident
from profilelease.core.recovery import timeline
from profilelease.core.site_limits import Need, fewest
from profilelease.core.sites import is_public_suffix, site_of
from profilelease.core.states import Outcome, Verdict
from profilelease.core.writes import offers
from profilelease.core.writes.ledger import MAX_WRITES, Excuse, Risk, Write
from profilelease.core.writes.offers import Offer, Sighting
from profilelease.core.writes.refusals import Refusal
from profilelease.core.writes.rules import NO_OPERATION, Rule, RuleIndex
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.services.context import Fleet
from profilelease.services.rules.editing import add_rule, overlap_notices
from profilelease.store import console_queries, queries, rules

MAX_INCIDENTS = 200
MAX_PROFILES = 20
MAX_EVENTS = 20_000  # of all the profiles together
MAX_OFFERS = 100

_NEED_NO_RULE = (Excuse.RULE, Excuse.TELEMETRY, Excuse.GRAPHQL_QUERY)  # not even under read_only
_VERDICT_FOR = {
    Outcome.AVAILABLE: Verdict.DONE,
    Outcome.RETRY: Verdict.RETRY,
    Outcome.RESUME_PENDING: Verdict.RESUME,
}


class Cure(NamedTuple):
    offers: list[Offer]
    verdict: Verdict | None  # what would have been decided with those rules, if not a review


class Hosts(NamedTuple):
    """What pages have used."""

    sites: list[str]
    load_from: list[str]
    third_parties: list[str]  # that got writes or WebSockets
    public_suffixes: list[str]  # which no list can name


class Marking(NamedTuple):
    """What "Mark harmless" would do for one write."""

    rules: list[Rule]  # empty if rules cover the write already, or if it is beaten
    warnings: list[str]
    beaten_by: list[Rule]
    exceptions: list[str]  # sensitive rules that win for another query or profile
    on_every_profile: bool  # do rules cover it there already?


class AddedRules(Rule, frozen=True, kw_only=True):
    """The first rule, and under `rules` all of them."""

    rules: list[Rule]
    warnings: list[str]
    notices: list[str]  # about the sensitive rules that win over them for some writes


def cure(fleet: Fleet, incident: Incident) -> Cure:
    known, evidence = rules.read(fleet.store, incident.profile), incident.evidence
    seen = [Sighting(w, incident.profile, wanted=offers.is_ordinary(w)) for w in evidence.writes]
    near = partial(offers.near, index=RuleIndex(known), profile=incident.profile)
    left = tuple(
        w for w in evidence.writes if not offers.is_ordinary(w) or offers.missing(w, near(w), {}) is None
    )
    without = decision.decide(replace(evidence, writes=left, reached_network=True)).outcome
    # A full ledger has dropped writes, and nobody has seen whether those are noise.
    told = len(left) < len(evidence.writes) < MAX_WRITES
    return Cure(offers.offers(seen, known), _VERDICT_FOR.get(without) if told else None)


def marks(fleet: Fleet, incident: Incident, entries: Sequence[timeline.Entry]) -> dict[Write, Marking]:
    """For each write of a timeline that can be marked harmless, what that would do."""
    if not (writes := {entry.markable for entry in entries if entry.markable}):
        return {}
    every, found = rules.read(fleet.store), {}
    index, sensitive = RuleIndex(every), [rule for rule in every if rule.risk is Risk.SENSITIVE]
    seen = [Sighting(write, incident.profile) for write in incident.evidence.writes]
    warnings = {offer.rule: offer.warnings for offer in offers.offers(seen, every)}
    open_ids = offers.varying(incident.evidence.writes)
    for write in writes:
        if narrowest := offers.narrowest(write, open_ids):
            known = offers.near(write, index, incident.profile)
            shared = [rule for rule in known if rule.profile is None]
            missing = offers.missing(write, known, open_ids) or []
            found[write] = Marking(
                rules=missing,
                warnings=list(dict.fromkeys(text for rule in missing for text in warnings[rule])),
                beaten_by=offers.beaten_by(write, known),
                exceptions=[text for rule in narrowest for text in overlap_notices(rule, sensitive)],
                on_every_profile=offers.missing(write, shared, open_ids) == [],
            )
    return found


def call_harmless(
    fleet: Fleet,
    incident: Incident,
    pattern: str,
    method: str | None,
    operation: str | None,
    author: str,
    *,
    profile_only: bool,
) -> AddedRules:
    """Add the narrowest rules for the incident's ordinary writes to one endpoint."""
    open_ids = offers.varying(incident.evidence.writes)

    def is_meant(write: Write) -> bool:
        patterns = [rule.pattern for rule in offers.narrowest(write, open_ids)]
        return (
            bool(patterns)
            and pattern in (offers.endpoint(write), *patterns)
            and method in (None, write.method)
            and operation in (None, write.operation or NO_OPERATION)
        )

    meant = list(filter(is_meant, incident.evidence.writes))
    writes = list(filter(offers.is_ordinary, meant))
    if not writes:
        raise InvalidInput(
            "The incident has no such plain write that a narrow rule could cover. An admin can add any rule."
        )
    known = rules.read(fleet.store, incident.profile)
    if winners := [rule for write in writes for rule in offers.beaten_by(write, known)]:
        raise ProfileLeaseError(
            f"The rule “{offers.as_typed(winners[0])}” wins over any harmless one. An admin can remove it."
        )
    profile = incident.profile if profile_only else None
    covering = (rule for write in writes for rule in offers.narrowest(write, open_ids))
    made = list(dict.fromkeys(replace(rule, profile=profile) for rule in covering))
    notices = [text for rule in made if rule not in known for text in add_rule(fleet, rule, author)]
    warnings = offers.warnings(meant)
    return AddedRules(**msgspec.structs.asdict(made[0]), rules=made, warnings=warnings, notices=notices)


def for_held_write(fleet: Fleet, write: Write, profile: str) -> Marking | None:
    """What "Harmless, do not ask again" would do. None for a write that takes more than a reviewer's word."""
    known = rules.read(fleet.store, profile)
    if not offers.is_ordinary(write) or offers.beaten_by(write, known):
        return None
    made = [replace(rule, profile=profile) for rule in offers.narrowest(write)]
    if offers.exactly_excusing(write, known):
        return Marking([], [], [], [], on_every_profile=False)
    exceptions = [text for rule in made for text in overlap_notices(rule, known)]
    return Marking(made, offers.warnings([write]), [], exceptions, on_every_profile=False) if made else None


def of_lease(fleet: Fleet, name: str, token: int) -> list[Offer]:
    """For a lease that only opened pages, so that each of its writes came by itself."""
    seen = []
    for event in _latest_events(fleet, name, MAX_EVENTS):
        if event.token < token:
            break
        if event.token == token and (write := timeline.write_of(event)):
            wanted = write.excuse not in _NEED_NO_RULE
            seen.append(
                Sighting(replace(write, unprompted=True), name, timeline.times_of(event), wanted=wanted)
            )
    return offers.offers(seen, rules.read(fleet.store, name))[:MAX_OFFERS]


def hosts_of_lease(fleet: Fleet, name: str, token: int) -> Hosts:
    """For a lease that only opened pages."""
    used: dict[str, set[str]] = {Need.ACT: set(), Need.LOAD: set()}
    written = set()
    for event in takewhile(lambda each: each.token >= token, _latest_events(fleet, name, MAX_EVENTS)):
        if event.token == token and event.kind == "host_used":
            used[event.detail["flag"]].add(event.detail["host"])
        elif event.token == token and (write := timeline.write_of(event)) and write.host:
            written.add(write.host)
    of_pages = set(map(site_of, used[Need.ACT]))
    suffixes = set(filter(is_public_suffix, used[Need.ACT] | used[Need.LOAD]))
    sites = fewest((used[Need.ACT] | {host for host in written if site_of(host) in of_pages}) - suffixes)
    return Hosts(
        sites,
        fewest(used[Need.LOAD] - suffixes, besides=sites),
        fewest(written, besides=sites),
        sorted(suffixes),
    )


def suggest(fleet: Fleet, name: str | None) -> list[Offer]:
    """Without a name, it reads the trails of the profiles with the latest incidents."""
    store = fleet.store
    if name:
        store.read(name)
    incidents = console_queries.latest_incidents(store, name, MAX_INCIDENTS)
    others = [name] if name else [s.profile.name for s in queries.page_of_profiles(store, limit=MAX_PROFILES)]
    names = list(dict.fromkeys([*(incident.profile for incident in incidents), *others]))[:MAX_PROFILES]
    seen = [
        sighting
        for each in names
        for sighting in _sent_by_tasks(each, list(_latest_events(fleet, each, MAX_EVENTS // len(names))))
    ]
    counted = {each.write.id for each in seen}
    for incident in incidents:
        if incident.outcome is Outcome.MANUAL_REVIEW:
            for write in incident.evidence.writes:
                seen.append(Sighting(write, incident.profile, int(write.id not in counted), incident.id))
                counted.add(write.id)
    return offers.offers(seen, rules.read(store, name))[:MAX_OFFERS]


def _sent_by_tasks(name: str, events: Sequence[Event]) -> Iterator[Sighting]:
    """A visit is left out: a person's clicks in a window cannot be told from the page's own doing."""
    tasks = {e.token for e in events if e.kind == "granted" and e.detail.get("purpose") == Purpose.TASK}
    tasks |= {e.token for e in events if e.kind == "next_task"}
    for event in events:
        if event.token in tasks and (write := timeline.write_of(event)):
            doubted = event.kind == "write" and not offers.in_sensitive_step(write)
            refused = event.detail.get("refusal") in (Refusal.READ_ONLY, Refusal.CANNOT_ASK)
            yield Sighting(write, name, timeline.times_of(event), wanted=doubted or refused)


def _latest_events(fleet: Fleet, name: str, limit: int) -> Iterator[Event]:
    """Newest first."""
    place = console_queries.END_OF_TRAIL
    while limit and (
        page := console_queries.events_before(fleet.store, name, place, min(limit, queries.PAGE))
    ):
        yield from (event for _, event in page)
        place, limit = page[-1][0], limit - len(page)
