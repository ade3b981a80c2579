"""`check`: find out whether profiles are logged in, and log them in again."""

import json
from typing import TYPE_CHECKING

import click

from profilelease.cli.group import PROFILE, WithOptionalProgram, cli, json_option, open_fleet, tell
from profilelease.cli.output import print_line
from profilelease.protocol.errors import InvalidInput

if TYPE_CHECKING:
    from profilelease.logins.keeper import Result

EXIT_UNTOLD, EXIT_LOGGED_OUT = 1, 77
MIN_PERIOD_S = 1.0


@cli.command(cls=WithOptionalProgram)
@click.argument("names", metavar="[NAME]...", type=PROFILE, nargs=-1)
@click.option("--tag", metavar="TAG", help="Check the profiles of this pool.")
@click.option("--every", type=float, metavar="SECONDS", help="Keep running, and check each this often.")
@json_option
def check(
    names: tuple[str, ...], tag: str | None, every: float | None, as_json: bool, command: list[str]
) -> None:
    """Check logins, and run COMMAND for each profile that is logged out.

    Without a name or a tag, every profile that has a check or is logged out.

    Exit: 0; 77 if one stays logged out; otherwise 1 if one could not be told.
    """
    from profilelease.host import signals
    from profilelease.logins.keeper import LoginKeeper
    from profilelease.logins.rounds import Loop, Schedule, Selection
    from profilelease.protocol.names import check_name
    from profilelease.protocol.wire import Seconds

    if every is not None:
        Seconds(MIN_PERIOD_S)("--every", every)
    fleet = open_fleet()
    _ = fleet.key  # a wrong one is no profile's fault
    selection = Selection(fleet.store, names, None if tag is None else check_name("tag", tag))
    if not any(selection):
        advice = (
            "None of these profiles has a check. Next: profilelease set NAME --check-url URL --logged-in CSS"
        )
        if every is None:
            raise InvalidInput(advice)
        tell(advice)
    report = _Report(as_json, as_array=as_json and every is None)
    signals.interrupt_on_request_to_end()
    try:
        with Loop(LoginKeeper(fleet, command), report.add) as loop:
            if every is None:
                loop.once(selection)
            else:
                loop.forever(Schedule(selection, every, repairs=bool(command)), tell)
    except KeyboardInterrupt:
        report.code = 0 if every else report.code or EXIT_UNTOLD
    finally:
        report.close()
    raise SystemExit(report.code)


class _Report:
    """Prints each result as it comes, and keeps none."""

    def __init__(self, as_json: bool, *, as_array: bool) -> None:
        self._as_json, self._as_array, self._is_empty = as_json, as_array, True
        self.code = 0

    def add(self, result: "Result") -> None:
        import msgspec

        if result.status != "ok" and not result.repaired:
            self.code = max(self.code, EXIT_LOGGED_OUT if result.status == "logged_out" else EXIT_UNTOLD)
        if self._as_json:
            lead = ("[" if self._is_empty else ",") if self._as_array else ""
            click.echo(lead + json.dumps(msgspec.to_builtins(result)))
        else:
            print_line(result.sentence)
        self._is_empty = False

    def close(self) -> None:
        if self._as_array:
            click.echo("[]" if self._is_empty else "]")
