"""`run`, the marks for its shell scripts, and `open`."""

import json
import os
from collections.abc import Callable
from typing import Any

import click

from profilelease.cli.group import EXIT_LEASE_LOST, PROFILE, cli, tell
from profilelease.cli.program import Program, check_command
from profilelease.client.lease import DESK_VARIABLE, Lease, ask, current
from profilelease.client.session import DEFAULTS, Session
from profilelease.core.errors import AlreadyDone, InvalidInput, StepAlreadyDone
from profilelease.core.messages import Message
from profilelease.core.names import check_name
from profilelease.settings import PREFIX

WITHHELD = (f"{PREFIX}KEY", f"{PREFIX}DATABASE", f"{PREFIX}WEBHOOK")


class _WithProgram(click.Command):
    """Everything after `--` is the program, so that NAME can be left out before it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        ctx.params["command"] = args[split + 1 :]
        ctx.allow_extra_args = True
        extra = super().parse_args(ctx, args[:split])
        if not ctx.resilient_parsing and (extra or not ctx.params["command"]):
            raise click.UsageError("Put the program after `--`.", ctx)
        return extra

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


def _seconds(text: str) -> float | None:
    return None if text.lower() == "none" else float(text)


def _timing(flag: str, text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    default = DEFAULTS[flag.removeprefix("--").replace("-", "_")]
    return click.option(
        flag, type=_seconds, default=str(default), show_default=True, metavar="SECONDS", help=text
    )


@cli.command(cls=_WithProgram)
@click.argument("profile", metavar="[NAME]", type=PROFILE, required=False)
@click.option("--tag", metavar="TAG", help="Take any free profile of this pool.")
@click.option("--task", metavar="ID", help="The task's id. A finished one is not run again.")
@_timing("--wait", "How long to wait for the profile, or 'none' for no limit.")
@_timing("--ttl", "Silence after which the lease is suspected.")
@_timing("--grace", "Further silence after which it is quarantined.")
@_timing("--max-runtime", "When to end a task that hangs, or 'none'.")
@_timing("--resume-within", "How long a crashed task with a checkpoint keeps its profile.")
@click.option("--repeatable", is_flag=True, help="Whatever the task sends may be sent again.")
@click.option(
    "--headless/--no-headless", " /--headed", default=True, help="Hide or show the browser's window."
)
def run(command: list[str], **options: Any) -> None:
    """Run a program under a lease.

    Exit: the program's code; 75 busy; 77 needs review; 74 lease lost; 0 if the task is already done.
    """
    check_command(command)
    session = Session(program=os.path.basename(command[0]), **options)
    try:
        lease = session.begin()
    except AlreadyDone as error:
        return tell(str(error))
    try:
        program = Program(command, _environment(lease))
        ask(lease._desk, "adopt", {"pid": program.child.pid}, 10)
    except BaseException as error:
        session.end("task_failed", type(error).__name__)
        raise
    code, lost = _wait(program, session)
    if program.forwarded:
        result = session.end("task_failed", f"{program.forwarded.name} was forwarded")
    elif program.child.returncode < 0:
        result = session.end("worker_crashed", f"killed by signal {-program.child.returncode}")
    else:
        result = session.end("task_failed", f"exit code {code}") if code else session.end()
    _report(session, result)
    lost = lost or not result.get("asked") or not (code or program.forwarded or result.get("done"))
    if lost and not result.get("done"):
        raise SystemExit(EXIT_LEASE_LOST)
    # A program that was told to stop has not finished its task, however politely it left.
    raise SystemExit(code or (128 + program.forwarded if program.forwarded else 0))


def _environment(lease: Lease) -> dict[str, str]:
    given = {
        "CDP_URL": lease.cdp_url,
        "DEBUGGER_ADDRESS": lease.debugger_address,
        "EXECUTABLE_PATH": lease.executable_path,
        "USER_DATA_DIR": lease.user_data_dir,
        "PROXY_URL": lease.proxy_url,
        "PROFILE": lease.profile,
        "TASK": lease.task or "",
        "TOKEN": str(lease.token),
        "RESUME": json.dumps(lease.resume._asdict()) if lease.resume else "",
    }
    if len(given["RESUME"]) > 100_000:  # Linux refuses to start a program with a variable of over 128 KiB
        tell(
            "The checkpoint's data is too large for PROFILELEASE_RESUME. Read it with current() or getLease."
        )
        given["RESUME"] = json.dumps({"name": lease.resume and lease.resume.name})
    kept = {name: value for name, value in os.environ.items() if name not in WITHHELD}
    ours = {PREFIX + name: value for name, value in given.items()}
    return kept | ours | {DESK_VARIABLE: lease._desk, "PLAYWRIGHT_MCP_CDP_ENDPOINT": lease.cdp_url}


def _wait(program: Program, session: Session) -> tuple[int, bool]:
    """Wait for the program, and end it if its lease ends first. Returns its code, and whether that happened."""
    import select

    from profilelease.host import process

    identity = process.identify(program.child.pid)
    exit_fd = process.exit_fd(identity) if identity else None
    lost = (
        exit_fd is not None
        and exit_fd not in select.select([exit_fd, session.guard.line.fileno()], [], [])[0]
    )
    if lost:
        program.end()
    return program.wait(), lost


def _report(session: Session, result: Message) -> None:
    if result.get("summary") or not result.get("done"):
        tell(session.explain(result))
    if result.get("used") is False:
        tell("The program used neither the lease's browser nor its gate, so none of its traffic was guarded.")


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


class _Failed(Exception):
    """A step's program did not succeed."""


@cli.command(cls=_WithProgram)
@click.argument("name")
@click.option("--sensitive", is_flag=True, help="It must never start twice. Once finished, it is skipped.")
@click.option("--repeatable", is_flag=True, help="What it sends may be sent again.")
def step(name: str, sensitive: bool, repeatable: bool, command: list[str]) -> None:
    """Under `run`: run a command as a named step."""
    check_command(command)
    try:
        with current().step(check_name("step's name", name), sensitive=sensitive, repeatable=repeatable):
            program = Program(command)
            if code := program.wait() or (128 + program.forwarded if program.forwarded else 0):
                raise _Failed(code)
    except StepAlreadyDone:
        tell(f"Step '{name}' is already finished, and is skipped.")
    except _Failed as failure:
        raise SystemExit(failure.args[0]) from None


@cli.command("open")
@click.argument("name", type=PROFILE)
@click.argument("url", required=False)
def open_window(name: str, url: str | None) -> None:
    """Open a window for a person: a first login, or a look during review."""
    import sys

    if url and not url.startswith(("http://", "https://")):
        raise InvalidInput("Give a URL that starts with http:// or https://.")
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise InvalidInput(
            "There is no display here. Use the live browser in the console: profilelease serve"
        )
    session = Session(program="open", profile=name, purpose="visit", headless=False, max_runtime=12 * 3600)
    lease = session.begin()
    tell(f"{name} is open. Close its window, or press Ctrl-C, when you are done.")
    try:
        ask(lease._desk, "window", {"url": url}, None)
    except KeyboardInterrupt:
        pass
    finally:
        result = session.end()
    if not result.get("done"):
        tell(session.explain(result))
        raise SystemExit(EXIT_LEASE_LOST)
