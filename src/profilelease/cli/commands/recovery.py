"""What waits for a person or for recovery: `recover`, `resolve`, `reopen`, `approvals`, `approve` and `deny`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

from profilelease.cli.group import PROFILE, UNDER_A_LEASE, cli, confirming, json_option, open_fleet, tell
from profilelease.cli.output import local_time, print_json, print_line, print_table
from profilelease.client.lease import current
from profilelease.host.machine import check_supported, user_name
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError, UnknownProfile
from profilelease.protocol.names import printable

if TYPE_CHECKING:
    from profilelease.services.views import ApprovalView


@cli.command()
@click.argument("name", type=PROFILE, required=False)
@click.option(
    "--watch", is_flag=True, help="Keep doing so, and send webhooks. With --json, one line a decision."
)
@json_option
def recover(name: str | None, watch: bool, as_json: bool) -> None:
    """Drive lapsed leases to their decisions."""
    from profilelease.core.recovery import incidents
    from profilelease.services import rounds, views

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
    from profilelease.core.recovery import incidents
    from profilelease.services import rounds, views, webhooks

    fleet = open_fleet()
    with webhooks.sending(fleet, tell):
        for incident in rounds.decisions(fleet, name, tell):
            if as_json:
                print_json(views.incident_view(incident), indent=None)
            else:
                print_line(incidents.summary(incident))


@cli.command()
@click.argument("names", metavar="NAME...", type=PROFILE, nargs=-1)
@click.option("--as", "verdict", type=click.Choice(["done", "retry", "resume", "cancel"]))
@click.option("--step-done", is_flag=True, help="With resume: the unfinished step did go through.")
@click.option(
    "--went-through", type=click.BOOL, metavar="yes|no", help="Under `run`, alone: the task's own verdict."
)
@click.option("--incident", metavar="ID", help="Refuse if a newer incident has taken this one's place.")
@click.option("--yes", is_flag=True, help="Do not ask, even if a finished payment would be made again.")
@click.option("--note", metavar="TEXT", default="", help="Why. It goes into the trail.")
@json_option
def resolve(
    names: tuple[str, ...],
    verdict: str | None,
    step_done: bool,
    went_through: bool | None,
    incident: str | None,
    yes: bool,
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
        if names or verdict or step_done or incident or yes:
            raise click.UsageError("--went-through is a task's own verdict. It goes with --note only.")
        click.get_current_context().meta[UNDER_A_LEASE] = True
        return current().resolve(went_through, note)
    if not (names and verdict):
        raise click.UsageError("Give a profile's name and a verdict: resolve NAME --as VERDICT")
    check_supported()

    from profilelease.core.records import Ruling
    from profilelease.core.states import Verdict
    from profilelease.services import views
    from profilelease.services.recovery import review

    if incident and len(set(names)) > 1:
        raise click.UsageError("--incident goes with one profile.")
    ruling = Ruling(verdict=Verdict(verdict), by=user_name(), note=note, step_done=step_done)
    fleet, resolved, code = open_fleet(), [], 0
    for name in names:
        fleet.store.read(name)  # a mistyped name changes nothing
    for name in dict.fromkeys(names):
        try:
            give = partial(review.resolve, fleet, name, ruling, incident and printable(incident))
            state = confirming(give, yes, f"{name}: ")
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
    from profilelease.services.recovery import review

    fleet = open_fleet()
    found, refusal = review.preview_reopening(fleet, task)
    if refusal:
        raise refusal
    tell(found.warning)
    if sys.stdin.isatty() and not as_json:
        click.confirm("Reopen it?", abort=True, err=True)
    done = review.reopen(fleet, task, user_name(), note, found.task.attempts)
    if as_json:
        return print_json(done)
    return print_line(
        f"Task '{done.task.id}' was {done.task.status}, and is open again. Deliver it to run it."
    )


@cli.command("approvals")
@click.argument("approval_id", metavar="[ID]", required=False)
@click.option("--screenshot", metavar="FILE", help="With ID: save the page's screenshot, as JPEG.")
@json_option
def list_approvals(approval_id: str | None, screenshot: str | None, as_json: bool) -> None:
    """List the writes that wait for approval, or show one with its fields."""
    from profilelease.services import approvals

    if approval_id is not None:
        return _show(approval_id, screenshot, as_json)
    if screenshot:
        raise click.UsageError("--screenshot goes with one approval's ID.")
    waiting = approvals.waiting(open_fleet())
    if as_json:
        return print_json(waiting)
    if not waiting:
        return print_line("Nothing waits for approval.")
    print_table(
        ("ID", "PROFILE", "TASK", "SINCE", "WARNING", "WRITE"),
        [(a.id, a.profile, a.task, local_time(a.asked_at), _warning(a), _label(a)) for a in waiting],
    )
    return print_line(f"To see what one would send: profilelease approvals {waiting[0].id}")


def _label(view: "ApprovalView") -> str:
    return f"{view.method} {view.url}" + (f" ({view.operation})" if view.operation else "")


def _warning(view: "ApprovalView") -> str:
    return ", ".join(
        ["repeat"] * bool(view.repeats)
        + ["incomplete"] * view.incomplete
        + ["other writes"] * bool(view.sent_before)
    )


def _show(approval_id: str, screenshot: str | None, as_json: bool) -> None:
    import os

    import msgspec

    from profilelease.services import approvals
    from profilelease.services.rules import held
    from profilelease.services.views import delivery_in_words, repeat_warning

    fleet = open_fleet()
    contents, view = approvals.contents(fleet, approval_id), approvals.find(fleet, approval_id)
    if screenshot:
        if not (contents and contents.screenshot):
            raise InvalidInput("It has no screenshot: none could be taken, or it no longer waits.")
        with open(screenshot, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(contents.screenshot)
    if as_json:
        return print_json(msgspec.to_builtins(view) | {"fields": contents and contents.fields})
    print_line(_label(view), bold=True)
    status = f"{view.status} by {view.by}" if view.by else view.status
    facts = {
        "Profile": view.profile,
        "Task": view.task,
        "Class": f"{view.risk}: {view.why}",
        "Asked": local_time(view.asked_at),
        "Status": f"waiting until {local_time(view.expires_at)}" if contents else status,
        "Note": view.note,
        "Then": delivery_in_words(view.delivery),
    }
    print_table((), [fact for fact in facts.items() if fact[1]], indent="  ")
    if contents is None:
        return None
    # A stranger wrote them, so each stays behind a bar, where it cannot pass for a line of ours.
    print_line("Its fields:" if contents.fields else "It has no fields that can be shown.")
    for field in contents.fields:
        print_line(f"  | {field.name} = {field.value}")
    if view.sent_before:
        print_line("Since its page was loaded, the worker has also sent this to the site:", bold=True)
    for line in view.sent_before:
        print_line(f"  | {line}")
    if view.incomplete:
        print_line("This is incomplete: the request holds more than is shown here.", bold=True)
    if warning := repeat_warning(view, local_time):
        print_line(warning, bold=True)
    if (mark := held.marking(fleet, view.id)) and mark.rules:
        print_line(" ".join(["If it is only the page's noise:", *mark.warnings, *mark.exceptions]))
        print_line(f"  profilelease approve {view.id} --harmless")
    return print_line(f"Next: profilelease approve {view.id}, or profilelease deny {view.id} --note WHY")


def _answer_options(command: Callable[..., None]) -> Callable[..., None]:
    note = click.option("--note", metavar="TEXT", default="", help="Why. It goes into the trail.")
    return click.argument("approval_id", metavar="ID")(note(json_option(command)))


@cli.command()
@_answer_options
@click.option(
    "--harmless", is_flag=True, help="Add the narrowest rule for its profile too, and do not ask again."
)
def approve(approval_id: str, note: str, as_json: bool, harmless: bool) -> None:
    """Let a write that waits for approval leave, once, and say what became of it."""
    _answer(approval_id, True, note, as_json, harmless=harmless)


@cli.command()
@_answer_options
def deny(approval_id: str, note: str, as_json: bool) -> None:
    """Refuse a write that waits for approval. Its worker is told the note."""
    _answer(approval_id, False, note, as_json)


def _answer(approval_id: str, approved: bool, note: str, as_json: bool, *, harmless: bool = False) -> None:
    from profilelease.core.writes.offers import as_typed
    from profilelease.services import approvals, views
    from profilelease.services.rules import held

    fleet = open_fleet()
    mark = held.call_harmless(fleet, approval_id, user_name(), note) if harmless else None
    if mark is None:
        approvals.answer(fleet, approval_id, approved=approved, by=user_name(), note=note)
    view = approvals.once_delivered(fleet, approval_id)
    if as_json:
        return print_json(view)
    print_line(f"{view.status.capitalize()}: {_label(view)}")
    if view.status == "withdrawn":
        print_line(f"It never left: {view.note}.")
    elif view.delivery:
        later = "" if view.delivery.outcome else f" Next: profilelease approvals {view.id}"
        print_line(views.delivery_in_words(view.delivery) + later)
    if mark:
        print_line(" ".join(["Its like will not be asked about again.", *mark.warnings, *mark.exceptions]))
        for rule in mark.rules:
            print_line(f"To undo that: profilelease rules remove {as_typed(rule)}")
    return None
