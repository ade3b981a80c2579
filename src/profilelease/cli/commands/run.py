"""`run`: any program under a lease."""

import os
from collections.abc import Callable
from typing import Any

import click

from profilelease.cli.group import EXIT_LEASE_LOST, PROFILE, WithProgram, cli, tell
from profilelease.client.acquisition import DEFAULTS, start
from profilelease.client.base_acquisition import BaseAcquisition
from profilelease.client.program import environment
from profilelease.core.errors import AlreadyDone
from profilelease.core.messages import Message, raise_if_failed


def _seconds(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def _timing(flag: str, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    default = DEFAULTS[flag.removeprefix("--").replace("-", "_")]
    return click.option(
        flag, type=_seconds, default=str(default).lower(), show_default=True, metavar="SECONDS", help=text
    )


@cli.command(cls=WithProgram)
@click.argument("profile", metavar="[NAME]", type=PROFILE, required=False)
@click.option("--tag", metavar="TAG", help="Take any free profile of this pool.")
@click.option("--task", metavar="ID", help="The task's id. A finished one is not run again.")
@_timing("--wait", "How long to wait for the profile, or 'none' for no limit.")
@_timing("--ttl", "Silence after which the lease is suspected.")
@_timing("--grace", "Further silence after which it is quarantined.")
@_timing("--max-runtime", "When to end a task that hangs, or 'none'.")
@_timing("--resume-within", "How long a crashed task with a checkpoint keeps its profile.")
@click.option("--repeatable", is_flag=True, help="Whatever the task sends may be sent again.")
@click.option("--read-only", is_flag=True, help="Refuse every write that is not known to be harmless.")
@click.option(
    "--approve",
    type=click.Choice(["sensitive", "all"]),
    help="Hold these writes until a person approves them.",
)
@_timing("--approve-within", "How long a write waits for its approval.")
@_timing("--verify-after", "Let the task settle its own doubt, this long after its crash.")
@click.option(
    "--headless/--no-headless", " /--headed", default=True, help="Hide or show the browser's window."
)
def run(command: list[str], **options: Any) -> None:
    """Run a program under a lease.

    Exit: the program's code; 75 busy; 77 needs review or a login; 74 lease lost; 0 if the task is already done.
    """
    from profilelease.host import signals

    signals.exit_when_stopped()  # also during the wait for a lease
    acquisition = start(program=os.path.basename(command[0]), **options)
    try:
        acquisition.begin()
    except AlreadyDone as error:
        return tell(str(error))
    try:
        from profilelease.host import children  # by now the guard is under way

        program = children.start(command, environment(acquisition.lease), acquisition.adopt)
    except BaseException as error:
        acquisition.end("task_failed", type(error).__name__)
        raise
    code = program.wait(end_on_fd=acquisition.ending_fd)
    if program.forwarded:
        result = acquisition.end("task_failed", f"{program.forwarded.name} was forwarded")
    elif program.child.returncode < 0:
        result = acquisition.end("worker_crashed", f"killed by signal {-program.child.returncode}")
    else:
        result = acquisition.end("task_failed", f"exit code {code}") if code else acquisition.end()
    if not code:
        raise_if_failed(result.get("refusal") or {})
    _report(acquisition, result)
    failed_by_itself = code and result.get("asked") and not program.abandoned
    raise SystemExit(code if result.get("done") or failed_by_itself else EXIT_LEASE_LOST)


def _report(acquisition: BaseAcquisition, result: Message) -> None:
    if result.get("summary") or not result.get("done"):
        tell(acquisition.explain(result))
    if result.get("used") is False:
        tell("The program used neither the lease's browser nor its gate, so none of its traffic was guarded.")
