"""The command group, what all commands share, and how errors become exit codes."""

import errno
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from profilelease.host import machine
from profilelease.protocol.errors import (
    Busy,
    InvalidInput,
    LeaseLost,
    NeedsReview,
    ProfileLeaseError,
    UnknownProfile,
)
from profilelease.protocol.names import check_name, printable

if TYPE_CHECKING:
    from profilelease.core.confirmations import Confirmed
    from profilelease.services.context import Fleet

T = TypeVar("T")

EXIT_LEASE_LOST = 74
UNDER_A_LEASE = "under a lease"  # a key of the context's `meta`: the command has the exit codes of `run`
_FOR_WORKERS = {"run"}
_PARTLY_FOR_WORKERS = {"doctor", "resolve"}  # each checks the system itself, where it needs this host
_BAD_INPUT: dict[type[ProfileLeaseError], int] = {InvalidInput: 2, UnknownProfile: 2}
_LEASE_CODES = _BAD_INPUT | {Busy: 75, NeedsReview: 77, LeaseLost: EXIT_LEASE_LOST}


def tell(text: str) -> None:
    """A notice for a person, on stderr."""
    click.echo(f"profilelease: {printable(text)}", err=True)


def confirming(action: Callable[["Confirmed"], T], yes: bool, about: str = "") -> T:
    """If the action can do harm, a person at a terminal is asked, and a program needs `--yes`."""
    from profilelease.core.confirmations import NeedsConfirmation

    try:
        return action(yes)
    except NeedsConfirmation as warning:
        if not sys.stdin.isatty():
            raise ProfileLeaseError(
                f"{about}{warning} Nothing was changed. If you mean that, add --yes."
            ) from None
        tell(f"{about}{warning}")
        if not click.confirm("Do it anyway?", err=True):
            raise ProfileLeaseError(f"{about}Nothing was changed.") from None
        return action(str(warning))


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ProfileLeaseError as error:
            tell(str(error))
            leased = ctx.invoked_subcommand in _FOR_WORKERS or UNDER_A_LEASE in ctx.meta
            codes = _LEASE_CODES if leased else _BAD_INPUT
            ctx.exit(next((code for kind, code in codes.items() if isinstance(error, kind)), 1))
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise  # click ends quietly, as `| head` expects
            tell(f"{error}. Fix that, then try again.")
            ctx.exit(1)


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="profilelease", message="%(prog)s %(version)s")
def cli() -> None:
    """Safe leases on shared, logged-in browser profiles."""
    if click.get_current_context().invoked_subcommand not in _FOR_WORKERS | _PARTLY_FOR_WORKERS:
        machine.check_supported()


def for_workers(command: click.Command) -> click.Command:
    """It has the exit codes of `run`, and works on any system, since its lease may be remote."""
    _FOR_WORKERS.add(str(command.name))
    return command


def open_fleet() -> "Fleet":
    """The fleet of the environment's settings, closed when the command ends."""
    from profilelease.services.context import Fleet

    return click.get_current_context().with_resource(Fleet())


class _ProfileName(click.ParamType):  # type: ignore[type-arg]
    name = "name"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return check_name("profile name", value)

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        from profilelease.services.context import Fleet
        from profilelease.store import queries

        try:
            with Fleet() as fleet:
                page = queries.page_of_profiles(fleet.store, after=incomplete[:-1])
        except ProfileLeaseError:
            return []
        return [CompletionItem(s.profile.name) for s in page if s.profile.name.startswith(incomplete)]


PROFILE = _ProfileName()
site_option = click.option(
    "--site", "sites", metavar="HOST", multiple=True, help="Tasks open pages and write only here. Repeatable."
)
load_from_option = click.option(
    "--load-from", metavar="HOST", multiple=True, help="Tasks connect only here and to the sites. Repeatable."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class WithProgram(click.Command):
    """Everything after `--` is the program, so that NAME can be left out before it.

    A name that starts with a dash follows a `--` of its own: `run -- -NAME -- COMMAND`.
    """

    required = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = _separator(args, 0)
        if split + 1 < len(args) and args[split + 1].startswith("-"):
            split = _separator(args, split + 2)
        ctx.params["command"] = command = args[split + 1 :]
        ctx.allow_extra_args = True
        extra = super().parse_args(ctx, args[:split])
        if not ctx.resilient_parsing:
            if extra or (not command and (self.required or split < len(args))):
                raise click.UsageError("Put the program after `--`.", ctx)
            if command:
                check_runnable(command[0])
        return extra

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..." if self.required else "[-- COMMAND...]"]


class WithOptionalProgram(WithProgram):
    required = False


def _separator(args: list[str], start: int) -> int:
    return args.index("--", start) if "--" in args[start:] else len(args)


def check_runnable(name: str, advice: str = "Check its name and PATH.") -> None:
    import shutil

    if shutil.which(name) is None:
        raise InvalidInput(f"'{name}' is not a program that can be run. {advice}")
