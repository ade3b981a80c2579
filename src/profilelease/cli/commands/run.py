"""`run`: any program under a lease."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, get_args, get_origin

import click

from profilelease.cli.group import EXIT_LEASE_LOST, PROFILE, WithProgram, cli, tell
from profilelease.client.api import start
from profilelease.client.program import environment
from profilelease.client.transport import Transport
from profilelease.protocol import wire
from profilelease.protocol.errors import AlreadyDone
from profilelease.protocol.options import LeaseOptions
from profilelease.protocol.results import Result

_OTHER_SPELLINGS = {"headless": [" /--headed"]}


def _seconds(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def flag_for(name: str, field: wire.Field) -> click.Option:
    flag, default = "--" + name.replace("_", "-"), field.default
    about = field.about.partition(". ")[0].rstrip(".").replace("`None`", "'none'").replace("`", "") + "."
    option = partial(click.Option, help=about)
    if field.kind is bool and default:
        return option([f"{flag}/--no-{flag[2:]}", *_OTHER_SPELLINGS.get(name, ())], default=True)
    if field.kind is bool:
        return option([flag], is_flag=True)
    if isinstance(field.check, wire.Seconds):
        return option(
            [flag], type=_seconds, default=str(default).lower(), show_default=True, metavar="SECONDS"
        )
    if get_origin(field.kind) is Literal:
        return option([flag], type=click.Choice(get_args(field.kind)), default=default)
    if get_origin(field.kind) is Sequence:
        names = [flag.removesuffix("s"), name]
        return option(names, metavar="HOST", multiple=True, callback=lambda _, __, given: given or None)
    return option([flag], type=field.kind, default=default, metavar="ID" if name == "task" else name.upper())


_FLAGS = [flag_for(name, field) for name, field in wire.fields(LeaseOptions).items() if name != "profile"]


@cli.command(cls=WithProgram, params=_FLAGS)
@click.argument("profile", metavar="[NAME]", type=PROFILE, required=False)
def run(command: list[str], **options: Any) -> None:
    """Run a program under a lease.

    Exit: the program's code; 75 busy; 77 needs review or a login; 74 lease lost; 0 if the task is already done.
    """
    from profilelease.host import signals

    signals.exit_when_stopped()  # also during the wait for a lease
    transport = start(LeaseOptions(**options), os.path.basename(command[0]))
    try:
        transport.begin()
    except AlreadyDone as error:
        return tell(str(error))
    try:
        from profilelease.host import children  # by now the guard is under way

        program = children.start(command, environment(transport.lease), transport.adopt)
    except BaseException as error:
        transport.end("task_failed", type(error).__name__)
        raise
    code = program.wait(end_on_fd=transport.ending_fd)
    if program.forwarded:
        result = transport.end("task_failed", f"{program.forwarded.name} was forwarded")
    elif program.child.returncode < 0:
        result = transport.end("worker_crashed", f"killed by signal {-program.child.returncode}")
    else:
        result = transport.end("task_failed", f"exit code {code}") if code else transport.end()
    if result.refusal and not code:
        raise wire.error_of(result.refusal)
    _report(transport, result)
    failed_by_itself = code and result.asked and not program.abandoned
    raise SystemExit(code if result.done or failed_by_itself else EXIT_LEASE_LOST)


def _report(transport: Transport, result: Result) -> None:
    if result.summary or not result.done:
        tell(transport.explain(result))
    if result.used is False:
        tell("The program used neither the lease's browser nor its gate, so none of its traffic was guarded.")
