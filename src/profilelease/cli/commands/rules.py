"""`rules` and its subcommands."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from profilelease.cli.group import PROFILE, cli, confirming, json_option, open_fleet, tell
from profilelease.cli.output import local_time, print_json, print_line, print_table
from profilelease.host.machine import user_name

if TYPE_CHECKING:
    from profilelease.core.writes.rules import Rule
    from profilelease.services.rules.offers import Hosts


@cli.group()
def rules() -> None:
    """Say which writes are harmless, and which are sensitive."""


def _rule_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.argument("risk", type=click.Choice(["harmless", "sensitive"])),
        click.argument("pattern"),
        click.option(
            "--method", metavar="M", help="Only this method. With sensitive, GET makes a link a write."
        ),
        click.option(
            "--operation", metavar="NAME", help="Only this operation; '-' for writes that have none."
        ),
        click.option("--profile", type=PROFILE, help="For this profile only."),
    )
    for option in reversed(options):
        command = option(command)
    return command


def _rule(risk: str, **fields: Any) -> "Rule":
    from profilelease.core.writes.ledger import Risk
    from profilelease.core.writes.rules import Rule

    return Rule(Risk(risk), **fields)


@rules.command("add")
@_rule_options
@click.option(
    "--yes", is_flag=True, help="Do not ask, even if it replaces a sensitive rule or could hide a payment."
)
def add(yes: bool, **fields: Any) -> None:
    """Add a rule, such as: harmless 'shop.example/api/track*'. It holds from the next lease on."""
    from profilelease.services.rules.editing import add_rule

    for notice in confirming(partial(add_rule, open_fleet(), _rule(**fields), user_name()), yes):
        tell(notice)


@rules.command("remove")
@_rule_options
def remove(**fields: Any) -> None:
    """Remove a rule. Give it as it was added."""
    from profilelease.services.rules.editing import remove_rule

    remove_rule(open_fleet(), _rule(**fields))


@rules.command("list")
@json_option
def list_all(as_json: bool) -> None:
    """List the rules, and when each last matched."""
    from profilelease.services.rules.editing import list_rules

    found = list_rules(open_fleet())
    if as_json:
        return print_json(found)
    rows = [
        (
            r.risk,
            r.pattern,
            r.profile or "(all)",
            r.method or "(any)",
            r.operation or "(any)",
            local_time(r.matched_at) if r.matched_at else "never",
            r.author,
        )
        for r in found
    ]
    return print_table(
        ("RISK", "PATTERN", "PROFILE", "METHOD", "OPERATION", "LAST MATCHED", "ADDED BY"), rows
    )


@rules.command("test")
@click.argument("url")
@click.option("--method", metavar="M", help="Its method. The default is POST.")
@click.option(
    "--operation", "names", metavar="NAME", multiple=True, help="Its operation. Repeat it for a batch."
)
@click.option("--profile", type=PROFILE, help="Apply this profile's own rules too.")
@json_option
def test(url: str, method: str | None, names: tuple[str, ...], profile: str | None, as_json: bool) -> None:
    """Say which class such a write gets, and why. Nothing is sent."""
    from profilelease.core.writes.offers import as_typed
    from profilelease.services.rules.editing import try_rules

    result = try_rules(open_fleet(), url, method, names, profile)
    if as_json:
        return print_json(result)
    print_line(result.write, bold=True)
    rows: list[tuple[str, str]] = []
    for where, found in (
        ("outside steps", result.outside_steps),
        ("in a sensitive step", result.in_sensitive_step),
    ):
        rows.append((where, f"{found.risk}: {found.why}" if found.risk else found.why))
        rows += [("", f"rule: {as_typed(rule)}") for rule in found.rules]
    return print_table((), rows, indent="  ")


@rules.command("suggest")
@click.argument("name", type=PROFILE, required=False)
@json_option
def suggest(name: str | None, as_json: bool) -> None:
    """List the writes behind the most reviews, each with the command that would excuse it."""
    from profilelease.cli.report import print_offer
    from profilelease.services.rules import offers

    found = offers.suggest(open_fleet(), name)
    if as_json:
        return print_json(found)
    if not found:
        return print_line("No recent write needs a rule that could be offered.")
    print_line("Add a rule only if sending that write again does no harm.")
    for offer in found:
        print_line()
        print_offer(offer)
        print_line(
            f"    reviews: {offer.reviews:,}; seen: {offer.times:,}; outside sensitive steps: "
            f"{offer.outside_steps:,}; without an action: {offer.unprompted:,}"
        )
    return None


@rules.command("learn")
@click.argument("name", type=PROFILE)
@click.argument("urls", metavar="URL...", nargs=-1, required=True)
@click.option("--seconds", type=float, default=70, show_default=True, help="How long the pages stay open.")
@click.option("--yes", is_flag=True, help="Add the rules that carry no warning, without asking.")
@json_option
def learn(name: str, urls: tuple[str, ...], seconds: float, yes: bool, as_json: bool) -> None:
    """Open pages, do nothing, offer rules for what they send by themselves, and print the hosts that they need.

    Do not give it a page that acts as it loads, such as an unsubscribe link.
    """
    from msgspec.structs import replace

    from profilelease.cli.report import print_offer
    from profilelease.services.rules import offers
    from profilelease.services.rules.editing import add_rule

    fleet = open_fleet()
    token = _watch_pages(name, urls, seconds)
    found = offers.of_lease(fleet, name, token)
    for line in _about_hosts(offers.hosts_of_lease(fleet, name, token)):
        (tell if as_json else print_line)(line)
    asks = not (yes or as_json) and sys.stdin.isatty()
    for place, offer in enumerate(found):
        if not as_json:
            print_offer(offer, f", seen: {offer.times:,}")
        if click.confirm("    Is it harmless to send this again?") if asks else yes and not offer.warnings:
            for notice in add_rule(fleet, offer.rule, user_name()):
                tell(notice)
            found[place] = replace(offer, added=True)
    if as_json:
        return print_json(found)
    if not found:
        return print_line("The pages sent nothing that needs a rule.")
    added = sum(offer.added for offer in found)
    rest = " To add another, run its command." if added < len(found) else ""
    return print_line(f"Added {added} of {len(found)}.{rest}")


def _about_hosts(hosts: "Hosts") -> Iterator[str]:
    import shlex

    if not hosts.sites:
        return
    # Any --load-from shuts out the other hosts, even one that only names a site again.
    flags = [("--site", hosts.sites), ("--load-from", hosts.load_from or hosts.sites[:1])]
    yield f"These pages need: {shlex.join(word for flag, listed in flags for host in listed for word in (flag, host))}"
    if hosts.third_parties:
        yield f"They also write to {', '.join(hosts.third_parties)}. Add a --site for one that is more than a tag."
    if hosts.public_suffixes:
        yield f"They also use {', '.join(hosts.public_suffixes)}, which no list can name: anyone can have a site there."


def _watch_pages(name: str, urls: tuple[str, ...], seconds: float) -> int:
    """Returns the token of the lease under which they were open."""
    from profilelease.client.local import Hold
    from profilelease.core.kinds import LeaseKind
    from profilelease.services.rules import learning

    learning.check(urls, seconds)
    with Hold(LeaseKind.LEARN, name, "rules learn") as held:
        tell(f"Watching what the pages send for {seconds:g} s.")
        for notice in learning.watch_pages(held.lease.cdp_url, urls, seconds):
            tell(notice)
    held.check_ending()
    if held.notice:
        tell(held.notice)
    return held.lease.token
