"""Listing, adding, removing, learning and trying rules."""

from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Form
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from profilelease.core.writes.ledger import Risk
from profilelease.core.writes.offers import Offer, as_typed
from profilelease.core.writes.rules import Rule, checked
from profilelease.protocol.errors import InvalidInput, UnknownProfile
from profilelease.protocol.names import check_name
from profilelease.server import forms
from profilelease.server.api import routes
from profilelease.server.context import Admin, TheFleet, TheVisits
from profilelease.server.forms import Result, Text, Ticked, redirect, typed
from profilelease.server.rendering import page
from profilelease.server.visits import Learned
from profilelease.services.context import Fleet
from profilelease.services.rules import editing, learning, offers

RiskField = Annotated[Literal["harmless", "sensitive"], Form()]

router = APIRouter(include_in_schema=False)


@router.get("/rules")
def rules_page(
    request: Request, fleet: TheFleet, url: str = "", method: str = "", operation: str = "", profile: str = ""
) -> Response:
    url, method, tried, problem = typed(url), typed(method), None, ""
    if url:
        try:
            names = operation.replace(",", " ").split()
            tried = editing.try_rules(fleet, url, method, names, routes.profile_or_all(_name(fleet, profile)))
        except (InvalidInput, UnknownProfile) as error:
            problem = str(error)
    learning_result = forms.latest_with_data(request)
    return page(
        request,
        "rules",
        400 if problem else 200,
        rules=editing.list_rules(fleet),
        learning=learning_result,
        learned=_still_offered(fleet, learning_result),
        suggestions=offers.suggest(fleet, None),
        trial={"url": url, "method": method, "operation": operation, "profile": profile},
        tried=tried,
        problem=problem,
        seconds=learning.DEFAULT_SECONDS,
        max_seconds=learning.MAX_SECONDS,
    )


def _still_offered(fleet: Fleet, result: Result | None) -> list[Offer]:
    if not (result and isinstance(result.data, Learned)):
        return []
    known = editing.rules_of(fleet, None)
    return [offer for offer in result.data.offers if offer.rule not in known]


def _name(fleet: Fleet, text: str) -> str:
    """A typed name is trimmed, unless a profile is really called so."""
    is_exact = (
        text != typed(text)
        and text.isprintable()
        and not fleet.store.read(text, or_blank=True).profile.removed
    )
    return text if is_exact else typed(text)


def _rule(risk: str, pattern: str, profile: str, method: str, operation: str) -> Rule:
    return Rule(Risk(risk), pattern, routes.profile_or_all(profile), method or None, operation or None)


def _add(fleet: Fleet, rules: Sequence[Rule], author: str, confirmed: str) -> Result:
    rules = [checked(rule) for rule in rules]
    notices = editing.add_rules(fleet, rules, author, confirmed)
    text = f"In force from the next lease on: {'; '.join(map(as_typed, rules))}."
    return Result(" ".join([text, *notices]), "warn" if notices else "good")


@router.post("/rules")
def add_rule(
    request: Request,
    me: Admin,
    fleet: TheFleet,
    risk: RiskField,
    pattern: Text,
    profile: Text = "",
    method: Text = "",
    operation: Text = "",
    confirmed: Text = "",
) -> Response:
    rule = _rule(risk, typed(pattern), _name(fleet, profile), typed(method), typed(operation))
    return redirect(request, _add(fleet, [rule], me.name, confirmed))


@router.post("/rules/remove")
def remove_rule(
    request: Request,
    _: Admin,
    fleet: TheFleet,
    risk: RiskField,
    pattern: Text,
    profile: Text = "",
    method: Text = "",
    operation: Text = "",
) -> Response:
    editing.remove_rule(fleet, rule := _rule(risk, pattern, profile, method, operation))
    return redirect(request, Result(f"Removed the rule: {as_typed(rule)}."))


@router.post("/rules/offers")
def accept_offers(
    request: Request, me: Admin, fleet: TheFleet, offer: Ticked = None, confirmed: Text = ""
) -> Response:
    """Each is a pattern, and then a method and an operation if it has them, with spaces between."""
    chosen = [each.split() for each in offer or ()]
    if not chosen or any(len(words) not in (1, 3) for words in chosen):
        raise InvalidInput("Tick the rules to add, then try again.")
    rules = [Rule(Risk.HARMLESS, pattern, None, *scope) for pattern, *scope in chosen]
    return redirect(request, _add(fleet, rules, me.name, confirmed))


@router.post("/rules/learn")
async def learn_rules(
    request: Request,
    me: Admin,
    fleet: TheFleet,
    visits: TheVisits,
    profile: Text,
    urls: Text,
    seconds: Annotated[float, Form()] = learning.DEFAULT_SECONDS,
) -> Response:
    name = check_name("profile name", await run_in_threadpool(_name, fleet, profile))
    learned = await visits.learn(fleet, name, urls.split(), seconds, me.name)
    return redirect(request, Result("Watched the pages. No rule has been added yet.", data=learned))
