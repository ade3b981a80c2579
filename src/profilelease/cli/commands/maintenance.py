"""`snapshots`, `restore` and `prune`."""

import click

from profilelease.cli.group import PROFILE, cli, json_option, open_fleet, tell
from profilelease.core import hints
from profilelease.host.machine import user_name


@cli.command()
@click.argument("name", type=PROFILE)
@json_option
def snapshots(name: str, as_json: bool) -> None:
    """List a profile's snapshots, newest first."""
    from rich.filesize import decimal

    from profilelease.cli.output import local_time, print_json, print_line, print_table
    from profilelease.fleet.reporting.snapshot_views import list_snapshots
    from profilelease.fleet.snapshots.taking import left_out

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
    from profilelease.cli.output import print_json, print_line, progress
    from profilelease.fleet.maintenance import restoring

    with progress("Restoring") as advance:
        done = restoring.restore(fleet := open_fleet(), name, snapshot_id, advance, by=user_name())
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
    """Remove old snapshots, screenshots, events and tasks that had no id.

    Safe beside running leases, which do the same as they go. All that an open incident needs is kept.
    """
    from rich.filesize import decimal

    from profilelease.cli.output import print_json, print_line, progress
    from profilelease.core.retention import HISTORY_DAYS
    from profilelease.fleet.maintenance import pruning

    with progress("Pruning") as advance:
        pruned = pruning.prune(open_fleet(), name, HISTORY_DAYS if days is None else days, advance)
    if as_json:
        return print_json(pruned)
    for each in pruned.busy:
        tell(f"'{each}' is busy, so its snapshots were left.")
    return print_line(
        f"Removed: snapshots {pruned.snapshots} ({decimal(pruned.freed_bytes)}), screenshots "
        f"{pruned.screenshots}, events {pruned.events}, tasks without an id {pruned.tasks}."
    )
