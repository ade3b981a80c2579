"""`open`: a window for a person."""

import contextlib
import time

import click

from profilelease.cli.group import PROFILE, cli, open_fleet, tell
from profilelease.client.local import Hold
from profilelease.core.kinds import LeaseKind
from profilelease.host import machine, signals
from profilelease.protocol import calls
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError

ANSWER_WAIT_S = 30
ASK_AGAIN_S = 0.25


@cli.command("open")
@click.argument("name", type=PROFILE)
@click.argument("url", required=False)
def open_window(name: str, url: str | None) -> None:
    """Open a window for a person: a first login, or a look during review."""
    if url and not url.lower().startswith(("http://", "https://")):
        raise InvalidInput("Give a URL that starts with http:// or https://.")
    if not machine.has_display():
        raise InvalidInput(
            "There is no display here. Use the live browser in the console: profilelease serve"
        )
    # Closing the terminal or logging out ends a visit as properly as Ctrl-C does.
    signals.interrupt_on_request_to_end()
    with Hold(LeaseKind.WINDOW, name, "open") as held:
        try:
            tell(f"{name} is open. Close its window, or press Ctrl-C, when you are done.")
            held.ask(calls.Window(url), None)
        except KeyboardInterrupt:
            with contextlib.suppress(KeyboardInterrupt):
                _wait_for_site(held)
        finally:
            signals.disregard_requests_to_end()
    if held.notice:
        tell(held.notice)
    if not held.ended_cleanly:
        raise SystemExit(1)
    try:
        _check_login(name)
    except ProfileLeaseError as error:
        tell(f"Its login could not be checked. {error}")


def _wait_for_site(held: Hold) -> None:
    """An answer that is on its way may bring the login's next cookie."""

    def awaits() -> bool:
        found = held.ask(calls.AwaitsSite(), ANSWER_WAIT_S)
        return bool(found and found.awaits)

    def say(text: str) -> None:
        with contextlib.suppress(OSError):  # the terminal may have gone
            tell(text)

    deadline_s = time.monotonic() + ANSWER_WAIT_S
    if awaits():
        say("Waiting for the site to answer. Press Ctrl-C again to close at once.")
        while awaits():
            if time.monotonic() > deadline_s:
                return say("A page was still loading, so a login that it brings was not saved.")
            time.sleep(ASK_AGAIN_S)
    return None


def _check_login(name: str) -> None:
    from profilelease.core.logins.login_status import is_worth_a_check
    from profilelease.logins.keeper import LoginKeeper

    fleet = open_fleet()
    profile = fleet.store.read(name).profile
    if profile.options.has_check and (profile.login.logged_out or is_worth_a_check(profile)):
        tell(LoginKeeper(fleet, ()).now(profile).sentence)
