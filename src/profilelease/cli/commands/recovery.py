"""`recover`, `resolve` and `reopen`."""

import sys

import click

from profilelease.cli.group import PROFILE, UNDER_A_LEASE, cli, json_option, open_fleet, tell
from profilelease.client.lease import current
from profilelease.core.errors import InvalidInput, ProfileLeaseError, UnknownProfile
from profilelease.core.names import printable
from profilelease.host.machine import user_name


@cli.command()
@click.argument("name", type=PROFILE, required=False)
@click.option(
    "--watch", is_flag=True, help="Keep doing so, and send webhooks. With --json, one line a decision."
)
@json_option
def recover(name: str | None, watch: bool, as_json: bool) -> None:
    """Drive lapsed leases to their decisions."""
    from profilelease.cli.output import print_json, print_line
    from profilelease.core import incidents
    from profilelease.fleet import rounds
    from profilelease.fleet.reporting import views

    if watch:
        return _watch(name, as_json)
    reports = rounds.make_round(open_fleet(), name)
    waiting = {each: report.waiting for each, report in reports.items() if report.waiting}
    for each, why in waiting.items():
        tell(f"{each}: {why}")
    decided = [report.decided for report in reports.values() if report.decided]
    if as_json:
        return print_json([views.incident_view(incident) for incident in decided])
    for incident in decided:
        print_line(incidents.summary(incident))
    if not (decided or waiting):
        print_line("Nothing to recover.")
    return None


def _watch(name: str | None, as_json: bool) -> None:
    import json

    import msgspec

    from profilelease.cli.output import print_line
    from profilelease.core import incidents
    from profilelease.fleet import rounds
    from profilelease.fleet.reporting import views, webhooks

    fleet = open_fleet()
    with webhooks.sending(fleet, tell):
        for incident in rounds.decisions(fleet, name, tell):
            record = msgspec.to_builtins(views.incident_view(incident))
            print_line(json.dumps(record) if as_json else incidents.summary(incident))


@cli.command()
@click.argument("names", metavar="NAME...", type=PROFILE, nargs=-1)
@click.option("--as", "verdict", type=click.Choice(["done", "retry", "resume", "cancel"]))
@click.option("--step-done", is_flag=True, help="With resume: the unfinished step did go through.")
@click.option(
    "--went-through", type=click.BOOL, metavar="yes|no", help="Under `run`, alone: the task's own verdict."
)
@click.option("--incident", metavar="ID", help="Refuse if a newer incident has taken this one's place.")
@click.option("--note", metavar="TEXT", default="", help="Why. It goes into the trail.")
@json_option
def resolve(
    names: tuple[str, ...],
    verdict: str | None,
    step_done: bool,
    went_through: bool | None,
    incident: str | None,
    note: str,
    as_json: bool,
) -> None:
    """Give a person's verdict on profiles in review.

    \b
    done    It went through.
    retry   Start over: the checkpoint and the steps are forgotten.
    resume  Both are kept; the unfinished step may run again.
    cancel  Close the task without finishing it.
    """
    if went_through is not None:
        if names or verdict or step_done or incident:
            raise click.UsageError("--went-through is a task's own verdict. It goes with --note only.")
        click.get_current_context().meta[UNDER_A_LEASE] = True
        return current().resolve(went_through, note)
    if not (names and verdict):
        raise click.UsageError("Give a profile's name and a verdict: resolve NAME --as VERDICT")

    from profilelease.cli.output import print_json, print_line
    from profilelease.core.records import Ruling
    from profilelease.core.states import Verdict
    from profilelease.fleet.recovery import review
    from profilelease.fleet.reporting import views

    if incident and len(set(names)) > 1:
        raise click.UsageError("--incident goes with one profile.")
    ruling = Ruling(verdict=Verdict(verdict), by=user_name(), note=note, step_done=step_done)
    fleet, resolved, code = open_fleet(), [], 0
    for name in names:
        fleet.store.read(name)  # a mistyped name changes nothing
    for name in dict.fromkeys(names):
        try:
            state = review.resolve(fleet, name, ruling, incident and printable(incident))
        except ProfileLeaseError as error:
            tell(str(error))
            code = max(code, 2 if isinstance(error, InvalidInput | UnknownProfile) else 1)
        else:
            resolved.append(views.profile_view(fleet, fleet.store.read(name)))
            if not as_json:
                print_line(f"{name} is {state}.")
    if as_json:
        print_json(resolved)
    raise SystemExit(code)


@cli.command()
@click.argument("task")
@click.option("--note", metavar="TEXT", default="", help="Why. It goes into the trail.")
@json_option
def reopen(task: str, note: str, as_json: bool) -> None:
    """Undo a wrong `done` or `cancel`.

    The task starts over at its next delivery, so a payment that it has finished is made again. At a terminal you are
    asked first.
    """
    from profilelease.cli.output import print_json, print_line
    from profilelease.fleet import reopening

    fleet = open_fleet()
    found, refusal = reopening.preview(fleet, task)
    if refusal:
        raise refusal
    tell(found.warning)
    if sys.stdin.isatty() and not as_json:
        click.confirm("Reopen it?", abort=True, err=True)
    done = reopening.reopen(fleet, task, user_name(), note, found.task.attempts)
    if as_json:
        return print_json(done)
    return print_line(
        f"Task '{done.task.id}' was {done.task.status}, and is open again. Deliver it to run it."
    )
