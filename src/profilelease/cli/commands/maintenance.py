"""`snapshots`, `restore`, `prune`, `migrate` and `catch-up`."""

import click

from profilelease.cli.group import PROFILE, cli, json_option, open_fleet, tell
from profilelease.cli.output import local_time, print_json, print_line, print_table, progress
from profilelease.core import hints
from profilelease.host.machine import user_name


@cli.command()
@click.argument("name", type=PROFILE)
@json_option
def snapshots(name: str, as_json: bool) -> None:
    """List a profile's snapshots, newest first."""
    from rich.filesize import decimal

    from profilelease.services.snapshotting import left_out
    from profilelease.services.views import list_snapshots

    found = list_snapshots(open_fleet(), name)
    if found and found[0].skipped:
        tell(left_out(found[0].skipped))
    if as_json:
        return print_json(found)
    if not found:
        return print_line(
            f"No snapshots yet. One is taken after its first lease: {hints.command('open', name)}"
        )
    first = {each.id: each for each in found}
    rows = [
        (
            each.id,
            local_time(each.at),
            "clean" if each.clean else "unclean",
            None if each.login == "unknown" else each.login,
            f"{each.reason} (of a removed profile)" if each.former else each.reason,
            decimal(each.size_bytes),
            decimal(each.added_bytes),
            "current" if each.current else None,
            None if first[each.id] is each else f"identical to that of {local_time(first[each.id].at)}",
        )
        for each in found
    ]
    return print_table(("ID", "TAKEN", "ENDING", "LOGIN", "WHY", "SIZE", "ADDED", "", ""), rows)


@cli.command()
@click.argument("name", type=PROFILE)
@click.argument("snapshot_id", metavar="ID")
@json_option
def restore(name: str, snapshot_id: str, as_json: bool) -> None:
    """Put a profile back to a snapshot, while it is available or in review.

    The files that it replaces are kept as a snapshot too. A review stays open.
    """
    from profilelease.services import history

    with progress("Restoring") as advance:
        done = history.restore(fleet := open_fleet(), name, snapshot_id, advance, by=user_name())
    for warning in done.warnings:
        tell(warning)
    if as_json:
        return print_json(done)
    print_line(f"{name} is back at snapshot {done.id}.")
    if fleet.store.read(name).profile.options.has_check:
        print_line(f"Its login is unknown until the next check: {hints.command('check', name)}")
    if done.replaced:
        print_line(f"To undo it: {hints.command('restore', name)} {done.replaced}")
    if done.state == "manual_review":
        print_line(f"Its review is still open. {hints.see(name)}")
    return None


@cli.command()
@click.argument("name", type=PROFILE, required=False)
@click.option(
    "--days", type=click.IntRange(0, 36_500), metavar="N", help="Keep history for N days, not the usual 90."
)
@json_option
def prune(name: str | None, days: int | None, as_json: bool) -> None:
    """Remove old snapshots, screenshots, events, large checkpoints and tasks that had no id.

    Safe beside running leases, which do the same as they go. All that an open incident needs is kept.
    """
    from rich.filesize import decimal

    from profilelease.core.profiles.retention import HISTORY_DAYS
    from profilelease.services import history

    with progress("Pruning") as advance:
        pruned = history.prune(open_fleet(), name, HISTORY_DAYS if days is None else days, advance)
    if as_json:
        return print_json(pruned)
    for each in pruned.busy:
        tell(f"'{each}' is busy, so its snapshots were left.")
    return print_line(
        f"Removed: snapshots {pruned.snapshots} ({decimal(pruned.freed_bytes)}), screenshots "
        f"{pruned.screenshots}, events {pruned.events}, large checkpoints {pruned.checkpoints}, "
        f"tasks without an id {pruned.tasks}."
    )


@cli.command()
@click.argument("url")
@click.option("--snapshots", metavar="PLACE", help="The fleet's s3:// URL or shared folder.")
@json_option
def migrate(url: str, snapshots: str | None, as_json: bool) -> None:
    """Move this SQLite store and its snapshots to an empty PostgreSQL database.

    Stop the workers first. The old store is kept, but refuses every change. If interrupted, run it again.
    """
    from profilelease.services import uploads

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
    from profilelease.services import local_copies, rounds

    fleet, results = open_fleet(), []
    for name in names:
        fleet.store.read(name)  # a mistyped name changes nothing
    for name in dict.fromkeys(names):
        rounds.make_round(fleet, name)  # the store may have forgotten the end of a lease, too
        results.append(result := local_copies.catch_up(fleet, name, user_name(), note))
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
    from profilelease.services import uploads, views

    uploads.give_up_host(fleet := open_fleet(), name, user_name(), note)
    if as_json:
        print_json(views.profile_view(fleet, fleet.store.read(name)))
    else:
        print_line(f"{name} may go to any host, with its last snapshot and its newest cookies.")
