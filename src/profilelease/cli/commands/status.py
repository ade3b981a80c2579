"""`list`, `show`, `log` and `review`. They change nothing in the store."""

import os
from functools import partial

import click

from profilelease.cli.group import PROFILE, cli, json_option, open_fleet
from profilelease.cli.output import local_time, print_json, print_line, print_table
from profilelease.core import hints
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import check_name


@cli.command("list")
@click.option("--tag", metavar="TAG", help="Only this pool.")
@json_option
def list_profiles(tag: str | None, as_json: bool) -> None:
    """List the profiles."""
    from profilelease.cli.report import remarks
    from profilelease.services import views
    from profilelease.store import queries

    fleet = open_fleet()
    situations = queries.all_profiles(fleet.store, tag=tag and check_name("tag", tag))
    found = [views.profile_view(fleet, s) for s in situations]
    if as_json:
        print_json(found)
    elif not found:
        print_line("No profiles. Next: profilelease add NAME")
    else:
        print_table(
            ("NAME", "STATE", "TOKEN", "TASK", "TAGS", "PROXY", "LOGIN", ""),
            [
                (
                    p.name,
                    p.state,
                    p.token,
                    p.task and p.task.id,
                    ",".join(p.tags),
                    p.proxy_id,
                    p.login.checked_at and p.login.status,
                    ", ".join(remarks(p)),
                )
                for p in found
            ],
        )


@cli.command()
@click.argument("name", type=PROFILE)
@click.option(
    "--screenshot", metavar="FILE", help="Save the incident's screenshot as JPEG, even if it is closed."
)
@json_option
def show(name: str, screenshot: str | None, as_json: bool) -> None:
    """Show a profile, its latest incident and what to do next."""
    from profilelease.cli.report import is_damaged, print_report
    from profilelease.services import stored_replay, trail_retention, views
    from profilelease.services.rules import offers

    fleet = open_fleet()
    trail_retention.remove_closed_screenshots(fleet)
    s = fleet.store.read(name)
    profile = views.profile_view(fleet, s, trail_retention.screenshot_file(fleet, s.incident))
    if screenshot:
        if not (image := s.incident and stored_replay.screenshot(fleet, s.incident)):
            raise InvalidInput(f"Profile '{name}' has no incident with a screenshot. Leave out --screenshot.")
        with open(screenshot, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(image)
    if as_json:
        return print_json(profile)
    incident = s.incident
    cure = offers.cure(fleet, incident) if incident and incident.outcome == "manual_review" else None
    good = views.newest_with_login(fleet, name) if is_damaged(profile) else None
    return print_report(profile, incident.evidence.writes if incident else (), cure, good)


@cli.command()
@click.argument("name", type=PROFILE)
@click.option("--last", type=click.IntRange(1, 10**9), metavar="N", help="Only the last N events.")
@json_option
def log(name: str, last: int | None, as_json: bool) -> None:
    """Print a profile's trail, oldest first."""
    from profilelease.core.recovery import timeline
    from profilelease.services import views
    from profilelease.store import queries

    store = open_fleet().store
    events = queries.events(store, name, last)
    if not events:
        store.read(name)  # a removed profile keeps its trail; an unknown one is an error
    if as_json:
        return print_json([views.event_view(event) for event in events])
    rows = []
    for e in events:
        said = {"task": e.task, **e.detail} if e.kind in timeline.BEGINNINGS else e.detail
        gist = timeline.gist(e.kind, said) + (f"; task={e.task}" if e.kind == "task_moved" else "")
        rows.append((local_time(views.moment(e.at)), e.token, e.state, e.kind, gist))
    return print_table(("TIME", "TOKEN", "STATE", "EVENT", ""), rows)


@cli.command()
@json_option
def review(as_json: bool) -> None:
    """List what waits for a person, oldest first: reviews, then profiles that are logged out.

    With --json, only the reviews. `list --json` has each profile's login.
    """
    from profilelease.cli.report import SHOWN_LOGOUTS, awaited, print_logouts
    from profilelease.core.states import State
    from profilelease.services import console_views, trail_retention, views
    from profilelease.store import queries

    fleet = open_fleet()
    trail_retention.remove_closed_screenshots(fleet)
    waiting = [
        (
            s.incident,
            views.profile_view(
                fleet, s, trail_retention.screenshot_file(fleet, s.incident) if as_json else None
            ),
        )
        for state in (State.MANUAL_REVIEW, State.HELD)
        for s in queries.all_profiles(fleet.store, state=state)
        if s.incident and (state is State.MANUAL_REVIEW or (s.profile.lease and s.profile.lease.review))
    ]
    waiting.sort(key=lambda pair: pair[0].opened_at)
    if as_json:
        return print_json([profile for _, profile in waiting])
    logouts = console_views.logouts(fleet, "", SHOWN_LOGOUTS).items
    if not (waiting or logouts):
        return print_line("Nothing waits for a person.")
    if waiting:
        rows = [
            (p.name, local_time(views.moment(i.opened_at)), i.task, i.cause, i.reason) for i, p in waiting
        ]
        print_table(("NAME", "SINCE", "TASK", "CAUSE", "REASON"), rows)
        for _, profile in waiting:
            if profile.incident and (expected := awaited(profile.incident)):
                print_line(f"{profile.name}: {expected}")
    if waiting and logouts:
        print_line()
    if logouts:
        print_logouts(logouts, console_views.summary(fleet).logouts)
    return print_line(hints.see((waiting[0][1] if waiting else logouts[0]).name))
