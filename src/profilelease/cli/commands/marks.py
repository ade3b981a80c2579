"""The marks for shell scripts under `run`."""

import contextlib
import json
import shlex
from functools import partial

import click

from profilelease.cli.group import WithProgram, cli, for_workers, json_option, tell
from profilelease.client.lease import current
from profilelease.protocol import wire
from profilelease.protocol.calls import ANSWER_WITHIN_S
from profilelease.protocol.errors import AlreadyDone, InvalidInput, StepAlreadyDone

EXIT_ALREADY_DONE = 3


@for_workers
@cli.command()
@click.argument("name")
@click.argument("data", metavar="[JSON]", required=False)
def checkpoint(name: str, data: str | None) -> None:
    """Under `run`: mark that all before this is finished."""
    try:
        value = json.loads(data or "null")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"""The data is not JSON ({error}). Write it like '{{"items": 3}}'.""") from None
    current().checkpoint(name, value)


@for_workers
@cli.command("logged-out")
@click.argument("reason")
def logged_out(reason: str) -> None:
    """Under `run`: say that the profile is logged out. It exits 77, and the task is not done."""
    current().logged_out(reason)


@for_workers
@cli.command()
@click.argument("seconds", type=float)
@click.argument("reason")
def rest(seconds: float, reason: str) -> None:
    """Under `run`: give the profile no further task for that long."""
    current().rest(seconds, reason)


@for_workers
@cli.command("next-task")
@click.argument("task", metavar="[ID]", required=False)
def next_task(task: str | None) -> None:
    """Under `run`: record the present task as done, and begin another in the same browser.

    It prints the checkpoint to resume from, if there is one. Exit: 3 if that task is already done.
    """
    lease = current()
    try:
        lease.next_task(task)
    except AlreadyDone as error:
        tell(str(error))
        raise SystemExit(EXIT_ALREADY_DONE) from None
    if lease.resume:
        click.echo(json.dumps(lease.resume._asdict()))


@for_workers
@cli.command()
def denials() -> None:
    """Under `run`: print, as JSON, the writes that waited for approval and never left."""
    click.echo(json.dumps([denial._asdict() for denial in current().denials()], indent=2))


@for_workers
@cli.command()
@click.argument("message")
@click.option(
    "--reply", is_flag=True, help="Ask for a line of text, and print it. Otherwise they get the tab."
)
@click.option(
    "--within",
    metavar="SECONDS",
    type=float,
    default=ANSWER_WITHIN_S,
    help="How long to wait for the answer.",
)
@json_option
def ask(message: str, reply: bool, within: float, as_json: bool) -> None:
    """Under `run`: wait for a person. Exit: 1 if they decline, or the time runs out."""
    answer = current().ask(message, reply=reply, within=within)
    if as_json:
        click.echo(json.dumps(wire.dump(answer), indent=2))
    elif reply:
        click.echo(answer.text)


class _Failed(Exception):
    """A step's program did not succeed."""


@for_workers
@cli.command(cls=WithProgram)
@click.argument("name")
@click.option("--sensitive", is_flag=True, help="It must never start twice. Once finished, it is skipped.")
@click.option("--repeatable", is_flag=True, help="What it sends may be sent again.")
def step(name: str, sensitive: bool, repeatable: bool, command: list[str]) -> None:
    """Under `run`: run a command as a named step."""
    from profilelease.host.children import Program

    try:
        with current().step(name, sensitive=sensitive, repeatable=repeatable):
            if code := Program(command).wait():
                raise _Failed(code)
    except StepAlreadyDone:
        tell(f"Step '{name}' is already finished, and is skipped.")
    except _Failed as failure:
        raise SystemExit(failure.args[0]) from None


@for_workers
@cli.command(cls=WithProgram)
@click.argument("name")
@click.option(
    "--check", metavar="LINE", required=True, help="Exits 0 if the effect is at the site, and 1 if not."
)
@click.option("--prepare", metavar="LINE", help="What comes before the command, and may run again.")
@click.option(
    "--within", metavar="SECONDS", type=float, default=10, help="How long the effect may take to show."
)
def once(name: str, check: str, prepare: str | None, within: float, command: list[str]) -> None:
    """Under `run`: run a command exactly once, and confirm its effect. Each LINE is split as a shell would."""
    from profilelease.host.children import Program

    def run(words: list[str], allowed: tuple[int, ...] = (0,)) -> bool:
        if (code := Program(words).wait()) not in allowed:
            raise _Failed(code)
        return code == 0

    look, before = _words("--check", check), prepare and _words("--prepare", prepare)
    try:
        current().once(
            name,
            partial(run, command),
            check=partial(run, look, (0, 1)),
            prepare=partial(run, before) if before else None,
            within=within,
        )
    except _Failed as failure:
        raise SystemExit(failure.args[0]) from None


def _words(flag: str, line: str) -> list[str]:
    with contextlib.suppress(ValueError):
        if words := shlex.split(line):
            return words
    raise InvalidInput(f"{flag} is empty, or has a quote that is not closed. Give it a command.")
