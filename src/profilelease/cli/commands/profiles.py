"""`add`, `set`, `disable`, `enable`, `remove` and `rules`."""

import sys
from collections.abc import Callable
from typing import Any

import click

from profilelease.cli.group import PROFILE, cli, json_option, open_fleet, tell
from profilelease.core import hints


def _options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option(
            "--proxy", metavar="URL", help="Pin an HTTP, HTTPS or SOCKS5 proxy. '-' reads it from stdin."
        ),
        click.option("--account", metavar="TEXT", help="The account it holds. No two profiles share one."),
        click.option(
            "--tag", "tags", metavar="TAG", multiple=True, help="A pool that it belongs to. Repeatable."
        ),
        click.option("--browser", metavar="PATH", help="Pin a browser."),
        click.option(
            "--review-rollback/--no-review-rollback",
            default=None,
            help="Ask a person when a lost host makes site storage go back.",
        ),
        json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


def _typed(options: dict[str, Any]) -> dict[str, Any]:
    if options["proxy"] == "-":  # so that its password is in no argument list
        options["proxy"] = sys.stdin.readline(8192).strip() or "-"
    return {**options, "tags": options["tags"] or None}


def _report(fleet: Any, name: str, as_json: bool, text: str) -> None:
    from profilelease.cli.output import print_json, print_line
    from profilelease.fleet import views

    if as_json:
        print_json(views.profile_view(fleet, fleet.store.read(name)))
    else:
        print_line(text)


@cli.command()
@click.argument("name", type=PROFILE)
@click.option("--dir", "directory", metavar="PATH", help="An existing or new user data directory.")
@_options
def add(name: str, as_json: bool, **options: Any) -> None:
    """Register a profile."""
    from profilelease.cli.output import progress
    from profilelease.fleet import profiles

    fleet = open_fleet()
    fields = profiles.checked_options(fleet, name, **_typed(options))
    with progress("First snapshot") as advance:
        put_off = profiles.add(fleet, name, fields, advance)
    if put_off:
        tell(put_off)
    _report(fleet, name, as_json, f"Added {name}. To log in by hand: {hints.command('open', name)}")


@cli.command("set")
@click.argument("name", type=PROFILE)
@_options
def set_options(name: str, as_json: bool, **options: Any) -> None:
    """Change a profile. An empty value clears an option; --tag replaces all tags."""
    from profilelease.fleet import profiles

    fleet = open_fleet()
    fields = profiles.checked_options(fleet, name, **_typed(options))
    if not fields:
        raise click.UsageError("Give at least one option to change.")
    profiles.configure(fleet, name, fields)
    _report(fleet, name, as_json, f"Changed {name}.")


@cli.command()
@click.argument("name", type=PROFILE)
@json_option
def disable(name: str, as_json: bool) -> None:
    """Give a profile no new tasks. A running one goes on."""
    from profilelease.fleet import profiles

    profiles.enable(fleet := open_fleet(), name, False)
    _report(fleet, name, as_json, f"Disabled {name}.")


@cli.command()
@click.argument("name", type=PROFILE)
@json_option
def enable(name: str, as_json: bool) -> None:
    """Let a disabled profile take tasks again."""
    from profilelease.fleet import profiles

    profiles.enable(fleet := open_fleet(), name, True)
    _report(fleet, name, as_json, f"Enabled {name}.")


@cli.command()
@click.argument("name", type=PROFILE)
@json_option
def remove(name: str, as_json: bool) -> None:
    """Unregister a profile. Its files are kept."""
    from profilelease.cli.output import print_json, print_line
    from profilelease.fleet import profiles

    directory = profiles.remove(open_fleet(), name)
    if as_json:
        print_json({"name": name, "directory": str(directory)})
    else:
        print_line(f"Removed {name}. Its files stay in {directory}")


@cli.group()
def rules() -> None:
    """Mark URLs as harmless or sensitive."""


def _rule(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--profile", type=PROFILE, help="For this profile only.")(command)
    command = click.argument("pattern")(command)
    return click.argument("risk", type=click.Choice(["harmless", "sensitive"]))(command)


@rules.command("add")
@_rule
def add_rule(risk: str, pattern: str, profile: str | None) -> None:
    """Add a rule, such as: harmless 'shop.example/api/track*'. It holds from the next lease on."""
    from profilelease.core.ledger import Risk
    from profilelease.fleet import profiles

    profiles.add_rule(open_fleet(), Risk(risk), pattern, profile)


@rules.command("remove")
@_rule
def remove_rule(risk: str, pattern: str, profile: str | None) -> None:
    """Remove a rule."""
    from profilelease.core.ledger import Risk
    from profilelease.fleet import profiles

    profiles.remove_rule(open_fleet(), Risk(risk), pattern, profile)


@rules.command("list")
@json_option
def list_rules(as_json: bool) -> None:
    """List the rules."""
    from profilelease.cli.output import print_json, print_table
    from profilelease.fleet import profiles

    found = profiles.list_rules(open_fleet())
    if as_json:
        print_json(found)
    else:
        print_table(
            ("RISK", "PATTERN", "PROFILE"), [(r.risk, r.pattern, r.profile or "(all)") for r in found]
        )
