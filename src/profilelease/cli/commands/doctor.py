"""`doctor`: what is wrong with this machine, or with a browser's directory."""

import click

from profilelease.cli.group import cli, json_option
from profilelease.cli.output import print_json, print_line, print_table, progress
from profilelease.host import machine


@cli.command()
@click.argument("directory", metavar="[DIR]", required=False)
@click.option("--fix", is_flag=True, help="Move leftover locks aside, if the verdict is `stale`.")
@json_option
def doctor(directory: str | None, fix: bool, as_json: bool) -> None:
    """Check this machine, or say who holds a browser's directory.

    Without DIR, it checks the machine and its settings, and launches a browser under a throwaway lease. Exits 0
    if no check failed, else 1.

    DIR is any Chromium-family or Firefox directory, and needs no set-up. Exits 0 if it is free and sound, else 1.
    """
    if directory == "":  # an unset variable in a script
        raise click.UsageError("DIR is empty. Give the browser's user data directory.")
    if directory is None and fix:
        raise click.UsageError("--fix needs DIR. Give the browser's user data directory.")
    well = _check_machine(as_json) if directory is None else _check_directory(directory, fix, as_json)
    raise SystemExit(0 if well else 1)


def _check_machine(as_json: bool) -> bool:
    from profilelease.cli import machine_checks

    checks = []
    for check in machine_checks.each():  # printed one by one, as a service that is down takes its time
        checks.append(check)
        if not as_json:
            print_line(f"{check.name:<10} {check.status:<8} {check.text}", bold=check.status == "failed")
    well = all(check.status != "failed" for check in checks)
    if as_json:
        print_json({"ok": well, "checks": checks})
    return well


def _check_directory(directory: str, fix: bool, as_json: bool) -> bool:
    machine.check_supported()

    from pathlib import Path

    from profilelease.services.profiles.doctor import check

    with progress("Inspecting"):
        checkup = check(Path(directory).absolute(), fix=fix)
    if as_json:
        print_json(checkup)
    else:
        print_line(f"{checkup.directory}: {checkup.verdict}", bold=True)
        for finding in checkup.findings:
            print_line(f"  {finding.text} {finding.advice}".rstrip())
        facts = {
            "browser": checkup.family and f"{checkup.family} {checkup.browser_version or ''}",
            "last URL": checkup.last_url,
            "cookies": checkup.cookie_count,
        }
        print_table((), [fact for fact in facts.items() if fact[1] is not None], indent="  ")
    return checkup.verdict == "free"
