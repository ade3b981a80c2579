"""`show`: a profile as a short incident report that ends with the command to type next."""

import shlex
from collections.abc import Iterator, Sequence

from profilelease.cli.output import local_time, print_line, print_table
from profilelease.core import hints
from profilelease.core.logins import login_status
from profilelease.core.records import Condition
from profilelease.core.recovery import timeline
from profilelease.core.states import VERDICTS, State
from profilelease.core.writes.ledger import Write
from profilelease.core.writes.offers import Offer, label
from profilelease.services.rules.offers import Cure
from profilelease.services.views import IncidentView, ProfileView, SnapshotView, is_awaited

Rows = Iterator[tuple[str, object]]
_SHOWN_WRITES = 8
SHOWN_LOGOUTS = 50


def print_report(
    profile: ProfileView, writes: Sequence[Write], cure: Cure | None, good: SnapshotView | None
) -> None:
    """`good` is the snapshot to offer in place of damaged files."""
    buts = {"disabled": not profile.enabled, "logged out": profile.login.logged_out_since}
    but = ", ".join(word for word, holds in buts.items() if holds)
    print_line(f"{profile.name} is {profile.state}{but and f' ({but})'}", bold=True)
    _print_rows(_facts(profile))
    if incident := profile.incident:
        print_line()
        print_line(f"Incident {incident.id}, {local_time(incident.opened_at)}", bold=True)
        _print_rows(_incident(incident, writes))
        if cure:
            _print_cure(profile, incident, cure)
    print_line()
    if good:
        print_line(f"The newest snapshot with a good login is from {local_time(good.at)}. To go back to it:")
        print_line(f"    {hints.command('restore', profile.name)} {good.id}")
    if profile.login.logged_out_since:
        print_line(_how_to_log_in(profile))
    if profile.state is State.MANUAL_REVIEW:
        print_line(
            f"Look at the account with `{hints.command('open', profile.name)}`, then give one verdict:"
        )
        _print_rows((verdict.value, meaning) for verdict, meaning in VERDICTS.items())
    print_line(f"Next: {next_command(profile)}")


def is_damaged(profile: ProfileView) -> bool:
    found = profile.incident and profile.incident.evidence.directory
    return profile.state is State.MANUAL_REVIEW and found in (Condition.DAMAGED, Condition.MISSING)


def _how_to_log_in(profile: ProfileView) -> str:
    text = "It takes no task until it is logged in again: in a window, in the console, or by a login link from there."
    if profile.login.gave_up:
        text += f" To let the login command try again, run `{hints.command('enable', profile.name)}`."
    return text


def _attempts(profile: ProfileView) -> str | None:
    login = profile.login
    if not (login.logged_out_since and login.attempts):
        return None
    return "all failed" if login.gave_up else f"{login.attempts} of {login_status.MAX_ATTEMPTS}"


def print_logouts(longest: Sequence[ProfileView], count: int) -> None:
    rows = [
        (p.name, local_time(since), _attempts(p), p.login.reason)
        for p in longest
        if (since := p.login.logged_out_since)
    ]
    print_table(("LOGGED OUT", "SINCE", "ATTEMPTS", "REASON"), rows)
    if count > len(longest):
        print_line(f"{count - len(longest):,} more are logged out. `profilelease list` shows them all.")


def remarks(profile: ProfileView) -> Iterator[str]:
    """The last column of `list`."""
    if not profile.enabled:
        yield "disabled"
    if profile.files_only_with:
        yield "not uploaded"
    if profile.rests_until:
        yield f"rests until {local_time(profile.rests_until)}"


def awaited(incident: IncidentView) -> str | None:
    if not (incident.awaited_until and is_awaited(incident)):
        return None
    return (
        f"its task is expected to come back and verify until {local_time(incident.awaited_until)}, so no "
        "person is needed yet"
    )


def print_offer(offer: Offer, remark: str = "") -> None:
    print_line(f"  {offer.write}{remark}")
    for warning in offer.warnings:
        print_line(f"    Warning: {warning}")
    print_line(f"    {offer.command}")


def _print_cure(profile: ProfileView, incident: IncidentView, cure: Cure) -> None:
    if cure.offers:
        print_line()
        print_line(
            "If sending one of these again does no harm, its command excuses it from the next lease on:"
        )
        for offer in cure.offers[:_SHOWN_WRITES]:
            print_offer(offer)
        if len(cure.offers) > _SHOWN_WRITES:
            print_line(f"  There are more in `{hints.command('rules suggest', profile.name)}`.")
    if profile.state is not State.MANUAL_REVIEW:
        return
    if cure.verdict and len(cure.offers) <= _SHOWN_WRITES:
        if cure.offers:
            print_line("This review still needs its verdict. If all of them do no harm, that is:")
        else:
            print_line()
            print_line("Rules now excuse all that was in doubt. This review still needs its verdict:")
        print_line(
            f"    {hints.command('resolve', profile.name, f'--incident {incident.id} --as {cure.verdict}')}"
        )
    elif cure.offers:
        print_line("This review has other doubts too, and still needs its verdict.")


def next_command(profile: ProfileView) -> str:
    name, state = profile.name, profile.state
    if state is State.MANUAL_REVIEW and profile.incident:
        return hints.command("resolve", name, f"--incident {profile.incident.id} --as VERDICT")
    if profile.login.logged_out_since and state in (State.AVAILABLE, State.RESUME_PENDING):
        return " ".join([hints.command("open", name), *map(shlex.quote, filter(None, [profile.check_url]))])
    if state is State.RESUME_PENDING and profile.task:
        return hints.command("run", name, f"--task {shlex.quote(profile.task.id or '')}") + " -- COMMAND"
    if state is State.HELD:
        return hints.command("log", name)
    if state is not State.AVAILABLE:
        return hints.command("recover", name)
    return f"{hints.command('run', name)} -- COMMAND" if profile.enabled else hints.command("enable", name)


def _print_rows(rows: Rows) -> None:
    print_table((), [row for row in rows if row[1]], indent="  ")


def _facts(profile: ProfileView) -> Rows:
    yield "token", str(profile.token)
    yield "directory", profile.directory
    if profile.files_only_with:
        yield "files", f"only with {profile.files_only_with}; run `profilelease recover` on that host"
    yield "account", profile.account
    yield "tags", ", ".join(profile.tags)
    yield "proxy", profile.proxy_id or "none"
    yield "User-Agent", profile.user_agent
    yield "browser", profile.browser
    yield from _login(profile)
    if lease := profile.lease:
        yield "owner", lease.owner
        yield "heartbeat", local_time(lease.heartbeat_at)
    if task := profile.task:
        yield "task", f"{task.id or '(no id)'}, attempt {task.attempts}"
    if profile.resume_by:
        paused = profile.login.logged_out_since
        yield "kept until", "some time after it is logged in" if paused else local_time(profile.resume_by)


def _login(profile: ProfileView) -> Rows:
    login = profile.login
    if login.checked_at:
        when = (
            f"since {local_time(since)}"
            if (since := login.logged_out_since)
            else f"at {local_time(login.checked_at)}"
        )
        yield "login", f"{timeline.LOGIN_WORDS[login.status]} {when}. {login.reason}"
    elif login.reason:
        yield "login", f"{timeline.LOGIN_WORDS[login.status]}. {login.reason}"
    yield "attempts", _attempts(profile)
    yield "check", profile.check_url and f"{profile.check_url} shows {profile.logged_in}"
    yield "check's text", profile.logged_in_text
    yield "login page", profile.login_url
    yield "min gap", profile.min_gap_s and f"{profile.min_gap_s:g} s"
    yield "approval", profile.approve and f"{profile.approve} writes wait for a person"
    yield "sites", ", ".join(profile.sites)
    yield "loads from", ", ".join(profile.load_from)
    yield "rests until", profile.rests_until and f"{local_time(profile.rests_until)} ({profile.rest_reason})"


def _incident(incident: IncidentView, writes: Sequence[Write]) -> Rows:
    e = incident.evidence
    yield (
        "cause",
        f"{incident.cause}: {incident.title.lower()}" + (f" ({incident.detail})" if incident.detail else ""),
    )
    yield "task", incident.task
    if incident.outcome is None:
        yield "outcome", "not decided yet"
        return
    yield "outcome", incident.outcome
    yield "reason", incident.reason
    yield "awaited", awaited(incident)
    yield "last URL", e.last_url
    yield "last step", e.last_step and e.last_step + (" (sensitive)" if e.step_was_sensitive else "")
    yield "checkpoint", e.checkpoint
    if len(writes) > _SHOWN_WRITES:
        yield (
            "writes",
            f"{len(writes) - _SHOWN_WRITES} earlier ones are in `{hints.command('log', incident.profile)}`",
        )
    for write in writes[-_SHOWN_WRITES:]:
        yield "write", f"{label(write)}: {timeline.about(write)}"
    age = "age unknown" if e.screenshot_age_s is None else f"{e.screenshot_age_s:g} s old"
    yield "screenshot", e.screenshot and f"{e.screenshot} ({age})"
    running = {True: "was still running", False: "was not running", None: "could not be seen"}[
        e.browser_was_running
    ]
    yield "browser", f"{running}; stop {e.stop.replace('_', ' ')}"
    yield "proxy", e.proxy_id
    yield "directory", e.directory
    for finding in e.findings:
        yield "", finding.text
    if verdict := incident.verdict:
        yield (
            "verdict",
            f"{verdict.verdict} by {verdict.by}, {local_time(verdict.at)}. {verdict.note}".strip(),
        )
