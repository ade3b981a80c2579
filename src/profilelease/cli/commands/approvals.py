"""`approvals`, `approve` and `deny`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from profilelease.cli.group import cli, json_option, open_fleet
from profilelease.core.errors import InvalidInput
from profilelease.host.machine import user_name

if TYPE_CHECKING:
    from profilelease.fleet.reporting.approval_views import ApprovalView


@cli.command("approvals")
@click.argument("approval_id", metavar="[ID]", required=False)
@click.option("--screenshot", metavar="FILE", help="With ID: save the page's screenshot, as JPEG.")
@json_option
def list_approvals(approval_id: str | None, screenshot: str | None, as_json: bool) -> None:
    """List the writes that wait for approval, or show one with its fields."""
    from profilelease.cli.output import local_time, print_json, print_line, print_table
    from profilelease.fleet import approvals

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
    from functools import partial

    import msgspec

    from profilelease.cli.output import local_time, print_json, print_line, print_table
    from profilelease.fleet import approvals
    from profilelease.fleet.reporting.approval_views import repeat_warning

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
    if warning := repeat_warning(view):
        print_line(warning, bold=True)
    return print_line(f"Next: profilelease approve {view.id}, or profilelease deny {view.id} --note WHY")


def _answer_options(command: Callable[..., None]) -> Callable[..., None]:
    note = click.option("--note", metavar="TEXT", default="", help="Why. It goes into the trail.")
    return click.argument("approval_id", metavar="ID")(note(json_option(command)))


@cli.command()
@_answer_options
def approve(approval_id: str, note: str, as_json: bool) -> None:
    """Let a write that waits for approval leave, once."""
    _answer(approval_id, True, note, as_json)


@cli.command()
@_answer_options
def deny(approval_id: str, note: str, as_json: bool) -> None:
    """Refuse a write that waits for approval. Its worker is told the note."""
    _answer(approval_id, False, note, as_json)


def _answer(approval_id: str, approved: bool, note: str, as_json: bool) -> None:
    from profilelease.cli.output import print_json, print_line
    from profilelease.fleet import approvals

    view = approvals.answer(open_fleet(), approval_id, approved=approved, by=user_name(), note=note)
    if as_json:
        print_json(view)
    else:
        print_line(f"{view.status.capitalize()}: {_label(view)}")
