"""`migrate` and `catch-up`."""

import click

from profilelease.cli.group import PROFILE, cli, json_option, open_fleet, tell
from profilelease.host.machine import user_name


@cli.command()
@click.argument("url")
@click.option("--snapshots", metavar="PLACE", help="The fleet's s3:// URL or shared folder.")
@json_option
def migrate(url: str, snapshots: str | None, as_json: bool) -> None:
    """Move this SQLite store and its snapshots to an empty PostgreSQL database.

    Stop the workers first. The old store is kept, but refuses every change. If interrupted, run it again.
    """
    from profilelease.cli.output import print_json, print_line, progress
    from profilelease.fleet import uploads

    fleet = open_fleet()
    with progress("Copying snapshots") as advance:
        moved = uploads.migrate(fleet, url, snapshots, advance)
    for warning in moved.warnings:
        tell(warning)
    if as_json:
        print_json(moved)
        return
    key = "its present value" if fleet.settings.key else f"the content of {fleet.home / 'key'}"
    print_line(f"The store is now {moved.database}. Profiles: {moved.profiles}.")
    print_line(
        f"On every host, set PROFILELEASE_DATABASE, PROFILELEASE_SNAPSHOTS, and PROFILELEASE_KEY to {key}."
    )


@cli.command("catch-up")
@click.argument("names", metavar="NAME...", type=PROFILE, nargs=-1, required=True)
@click.option("--note", metavar="TEXT", default="", help="What you checked. It goes into the trail.")
@json_option
def catch_up(names: tuple[str, ...], note: str, as_json: bool) -> None:
    """Accept that the store has lost commits, and let these profiles be used again.

    Tasks that finished in the lost commits will run again if they are delivered again: check the accounts
    first. Run this on the host that used the profile last, so that its files are the ones to go on with.
    """
    from profilelease.cli.output import print_json, print_line
    from profilelease.fleet import rounds
    from profilelease.fleet.copies import failover

    fleet, results = open_fleet(), []
    for name in names:
        fleet.store.read(name)  # a mistyped name changes nothing
    for name in dict.fromkeys(names):
        rounds.make_round(fleet, name)  # the store may have forgotten the end of a lease, too
        results.append(result := failover.catch_up(fleet, name, user_name(), note))
        for report in rounds.make_round(fleet, name).values():
            if report.waiting:
                tell(f"{name}: {report.waiting}")
        if as_json:
            continue
        if result.lost_token is None:
            print_line(f"{name}: the store knows every lease that this host can see.")
        else:
            files = "this host's files" if result.files_are_here else "the last files that the store knows"
            print_line(f"{name}: caught up with token {result.lost_token}. It goes on with {files}.")
    if as_json:
        print_json(results)


@cli.command("give-up-host")
@click.argument("name", type=PROFILE)
@click.option("--note", metavar="TEXT", default="", help="Why. It goes into the trail.")
@json_option
def give_up_host(name: str, note: str, as_json: bool) -> None:
    """Free a profile whose newest files are on a host that is gone for good.

    It goes on with its last snapshot, if it has one, and its newest cookies.
    """
    from profilelease.cli.output import print_json, print_line
    from profilelease.fleet import uploads
    from profilelease.fleet.reporting import views

    uploads.give_up_host(fleet := open_fleet(), name, user_name(), note)
    if as_json:
        print_json(views.profile_view(fleet, fleet.store.read(name)))
    else:
        print_line(f"{name} may go to any host, with its last snapshot and its newest cookies.")
