"""`add`, `import`, `set`, `disable`, `enable` and `remove`."""

import sys
from collections.abc import Callable
from typing import Any, BinaryIO

import click

from profilelease.cli.group import PROFILE, cli, json_option, load_from_option, open_fleet, site_option, tell
from profilelease.cli.output import print_json, print_line, print_table, progress
from profilelease.core import hints
from profilelease.host.machine import user_name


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
        click.option("--check-url", metavar="URL", help="A page that shows whether it is logged in."),
        click.option("--logged-in", metavar="CSS", help="An element that this page has only when logged in."),
        click.option(
            "--logged-in-text", metavar="TEXT", help="Text that it must show too: the account's name."
        ),
        click.option(
            "--login-url", metavar="PATTERN", help="A task that fails on this page found it logged out."
        ),
        click.option("--min-gap", metavar="SECONDS", help="How long it rests after each task."),
        click.option(
            "--approve",
            metavar="sensitive|all|none",
            help="Writes that wait for a person, whatever a task asks.",
        ),
        click.option(
            "--user-agent", metavar="TEXT", help="The User-Agent of the browser that its cookies came from."
        ),
        site_option,
        load_from_option,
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
    from profilelease.services import views

    if as_json:
        print_json(views.profile_view(fleet, fleet.store.read(name)))
    else:
        print_line(text)


@cli.command()
@click.argument("name", type=PROFILE)
@click.option("--dir", "directory", metavar="PATH", help="An existing or new user data directory.")
@click.option(
    "--cookies",
    type=click.File("rb"),
    metavar="FILE",
    help="Start from a Playwright storage_state file, a JSON array of cookies or a cookies.txt.",
)
@_options
def add(name: str, cookies: BinaryIO | None, as_json: bool, **options: Any) -> None:
    """Register a profile."""
    from profilelease.services.profiles import registration

    fleet = open_fleet()
    fields = registration.checked_options(fleet, name, **_typed(options))
    if cookies:
        _add_with_cookies(fleet, name, fields, cookies, as_json)
        return
    with progress("First snapshot") as advance:
        notice = registration.add(fleet, name, fields, advance)
    if notice:
        tell(notice)
    _report(fleet, name, as_json, f"Added {name}. To log in by hand: {hints.command('open', name)}")


def _add_with_cookies(
    fleet: Any, name: str, fields: dict[str, object], file: BinaryIO, as_json: bool
) -> None:
    import time

    from profilelease.core.parsers import cookie_files
    from profilelease.guard import import_login
    from profilelease.services.profiles import registration

    login = cookie_files.parse_cookie_file(file.read(cookie_files.MAX_FILE_BYTES + 1), time.time())
    imported = import_login.add_with_login(fleet, name, fields, login)
    notices = [*login.problems, *imported.problems, *cookie_files.bound_to_a_machine(login)]
    if not fields.get("user_agent"):
        notices.append(
            "A site may bind a login to the browser and the machine that it came from, and end it elsewhere. "
            f"Before the first lease, give that browser's User-Agent: {hints.command('set', name, '--user-agent TEXT')}"
        )
    for notice in filter(None, [*notices, registration.first_snapshot(fleet, name)]):
        tell(notice)
    nouns = {"database": "IndexedDB database", "file": "private file"}
    *first, last = (
        _count(len(imported.cookies), "cookie"),
        _count(imported.items, "localStorage item"),
        *(_count(number, nouns[kind]) for kind, number in imported.stored.items()),
    )
    _report(fleet, name, as_json, f"Added {name} with {', '.join(first)} and {last}.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@cli.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Check the file and show the result, but register nothing.")
@json_option
def import_profiles(file: BinaryIO, dry_run: bool, as_json: bool) -> None:
    """Register the profiles of a CSV file, all or none.

    Its columns are name, dir, proxy, account, tags, browser, check_url, logged_in, logged_in_text,
    login_url, min_gap and approve; only name is required. Relative paths start at the file's folder. Rows that
    are registered already are left alone. '-' reads stdin.
    """
    import os

    from profilelease.core.parsers import profile_csv
    from profilelease.services.profiles import csv_import

    rows = profile_csv.parse_profiles(file.read(profile_csv.MAX_FILE_BYTES + 1))
    is_stream = not os.path.isfile(file.name) or file.name.startswith(("/dev/stdin", "/dev/fd/"))
    folder = os.getcwd() if is_stream else os.path.dirname(os.path.abspath(file.name))
    with progress("First snapshots") as advance:
        entries = csv_import.import_rows(
            open_fleet(), rows, folder, dry_run=dry_run, progress=advance, tell=tell
        )
    if as_json:
        print_json(entries)
        return
    new = [entry for entry in entries if entry.new]
    if dry_run and new:
        print_table(
            ("ROW", "NAME", "ACCOUNT", "TAGS", "PROXY", "DIRECTORY"),
            [(e.row, e.name, e.account, ",".join(e.tags), e.proxy_id, e.directory) for e in new],
        )
    known = f" Already registered: {len(entries) - len(new):,}." if len(new) < len(entries) else ""
    print_line(f"{'Would add' if dry_run else 'Added'} {_count(len(new), 'profile')}.{known}")


@cli.command("set")
@click.argument("name", type=PROFILE)
@_options
def set_options(name: str, as_json: bool, **options: Any) -> None:
    """Change a profile. An empty value clears an option; --tag, --site and --load-from replace their lists."""
    from profilelease.services.profiles import registration

    fleet = open_fleet()
    fields = registration.checked_options(fleet, name, **_typed(options))
    if not fields:
        raise click.UsageError("Give at least one option to change.")
    registration.configure(fleet, name, fields)
    if any(map(fields.get, ("check_url", "logged_in", "logged_in_text"))):
        _try_check(fleet, name)
    _report(fleet, name, as_json, f"Changed {name}.")


def _try_check(fleet: Any, name: str) -> None:
    from profilelease.core.logins.login_status import is_worth_a_check
    from profilelease.logins.keeper import LoginKeeper

    profile = fleet.store.read(name).profile
    if is_worth_a_check(profile):
        tell("Trying the check…")
        tell(LoginKeeper(fleet, ()).now(profile).sentence)
    elif profile.login.status != "ok":
        tell(f"The check has not been tried. Once it is logged in: {hints.command('check', name)}")


@cli.command()
@click.argument("name", type=PROFILE)
@json_option
def disable(name: str, as_json: bool) -> None:
    """Give a profile no new tasks. A running one goes on."""
    from profilelease.services.profiles import registration

    registration.enable(fleet := open_fleet(), name, False, user_name())
    _report(fleet, name, as_json, f"Disabled {name}.")


@cli.command()
@click.argument("name", type=PROFILE)
@json_option
def enable(name: str, as_json: bool) -> None:
    """Let a disabled profile take tasks again."""
    from profilelease.services.profiles import registration

    registration.enable(fleet := open_fleet(), name, True, user_name())
    _report(fleet, name, as_json, f"Enabled {name}.")


@cli.command()
@click.argument("name", type=PROFILE)
@json_option
def remove(name: str, as_json: bool) -> None:
    """Unregister a profile. Its files are kept."""
    from profilelease.services.profiles import registration

    directory = registration.remove(open_fleet(), name)
    if as_json:
        print_json({"name": name, "directory": str(directory)})
    else:
        print_line(f"Removed {name}. Its files stay in {directory}")
