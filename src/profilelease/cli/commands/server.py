"""`serve`, its access tokens, and the webhook's secret."""

from importlib.util import find_spec

import click

from profilelease.cli.group import cli, json_option, load_from_option, open_fleet, site_option, tell
from profilelease.cli.output import local_time, print_json, print_line, print_table
from profilelease.host import machine
from profilelease.protocol.errors import ProfileLeaseError

_WEB_EXTRA = ("fastapi", "jinja2", "prometheus_client", "python_multipart", "uvicorn")


@cli.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8470, show_default=True, help="0 takes a free one."
)
@click.option(
    "--url",
    "urls",
    metavar="URL",
    multiple=True,
    help="Where people reach it, if by another name. Links use the first.",
)
@click.option(
    "--max-browsers",
    type=click.IntRange(1, 10_000),
    default=8,
    show_default=True,
    metavar="N",
    help="How many remote leases to hold at once.",
)
@click.option(
    "--allow-private",
    is_flag=True,
    help="Let remote leases and login links reach loopback and private addresses.",
)
@click.option(
    "--drain",
    type=float,
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="How long remote tasks get to finish when the server is stopped.",
)
@click.option("--name", default="", help="Begins its leases' ids, so that a balancer can route by it.")
def serve(
    host: str,
    port: int,
    urls: tuple[str, ...],
    max_browsers: int,
    allow_private: bool,
    drain: float,
    name: str,
) -> None:
    """Run the console, the API and the metrics, and lease to remote workers. Also recovers lapsed leases."""
    if not all(map(find_spec, _WEB_EXTRA)):
        raise ProfileLeaseError(f"The console needs the `web` extra. Run: {machine.install_command('web')}")
    from profilelease.server import app

    app.serve(
        open_fleet(),
        host,
        port,
        urls,
        click.echo,
        tell,
        allow_private=allow_private,
        max_browsers=max_browsers,
        drain_s=drain,
        name=name,
    )


@cli.group()
def token() -> None:
    """Access tokens for the console and the API."""


@token.command()
@click.argument("name")
@click.option("--role", type=click.Choice(["viewer", "reviewer", "admin", "worker"]), required=True)
@click.option(
    "--profile", "profiles", metavar="NAME", multiple=True, help="A profile that a worker may lease."
)
@click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="A worker may lease any profile with this tag."
)
@site_option
@load_from_option
def create(name: str, role: str, **scope: tuple[str, ...]) -> None:
    """Print a new token, this once. Verdicts are recorded under its NAME.

    \b
    viewer    Reads everything.
    reviewer  Also gives verdicts, approves writes, uses the live browser and makes login links.
    admin     Also restores, disables, enables and edits rules.
    worker    Leases the profiles given, from any machine, and does nothing else.
    """
    from profilelease.core.access import Role
    from profilelease.services import access_tokens

    fleet = open_fleet()
    secret = access_tokens.create(fleet, name, Role(role), **scope)
    click.echo(secret)
    made = access_tokens.by_secret(fleet, secret)
    for part in access_tokens.unmatched(fleet, made) if made else ():
        tell(f"No profile has {part} yet. The token will cover one that gets it.")


@token.command("list")
@json_option
def list_tokens(as_json: bool) -> None:
    """List the tokens, without their secrets."""
    from profilelease.services import access_tokens

    found = access_tokens.list_tokens(open_fleet())
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (
                t.name,
                t.role,
                local_time(t.created_at),
                ", ".join([*t.profiles, *(f"tag {tag}" for tag in t.tags)]),
                ", ".join([*t.sites, *(f"load from {host}" for host in t.load_from)]),
            )
            for t in found
        ]
        print_table(("NAME", "ROLE", "CREATED", "MAY LEASE", "ONLY ON"), rows)
    else:
        print_line("No tokens. Next: profilelease token create NAME --role reviewer")


@token.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End a token and its leases, and sign out every browser that used it."""
    from profilelease.services import access_tokens

    access_tokens.revoke(open_fleet(), name)
    print_line(f"Revoked {name}.")


@cli.command("webhook-secret")
def webhook_secret() -> None:
    """Print the secret with which a receiver checks the webhook's signatures."""
    from profilelease.services import webhooks

    click.echo(webhooks.secret(open_fleet()))
