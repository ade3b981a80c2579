"""`doctor`: a directory's diagnosis joined to what its store knows, if it has one, and the one safe repair."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from profilelease.browsers import native_locks, own_proxies
from profilelease.browsers.inspection import inspect, verdict
from profilelease.browsers.layout import OWN_FOLDER, lock_path
from profilelease.core import hints
from profilelease.core.change import Situation
from profilelease.core.leasing import leases
from profilelease.core.processes import Liveness
from profilelease.core.profiles.copies import Marker
from profilelease.core.records import Condition, Diagnosis, Finding, Profile
from profilelease.core.recovery import incidents
from profilelease.core.states import State
from profilelease.host import process
from profilelease.host.files import copy_owner
from profilelease.host.locks import FileLock
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.services import directory_marker
from profilelease.services.context import Fleet
from profilelease.services.holder import LOCK_WAIT_S
from profilelease.services.leasing import maintenance
from profilelease.services.recovery import gather_evidence, lapsed_leases
from profilelease.settings import Settings


class Checkup(Struct, frozen=True, kw_only=True):
    """What `doctor --json` reports. The shape is public: add fields, never change one."""

    directory: str
    verdict: Condition  # never `missing`
    findings: tuple[Finding, ...]
    profile: str | None  # its name, if it is registered
    family: str | None
    browser_version: str | None
    last_url: str | None
    cookie_count: int | None
    native_locks: dict[str, str]


def check(directory: Path, *, fix: bool = False) -> Checkup:
    """Only a directory that bears a store's marker leads to a store being opened, and none is ever made."""
    try:
        marker = directory_marker.read_marker(directory)
    except InvalidInput as error:
        return _checkup(directory, None, _with(inspect(directory, deep=True), [_out_of_reach(str(error))]))
    if marker is None:
        return _unregistered(directory, fix)
    try:
        with _store_of(marker) as fleet:
            profile = fleet.store.read(marker.profile, or_blank=True).profile
            its_own = fleet.directory(profile)
            is_copy = its_own.is_dir() and not its_own.samefile(directory)
            if profile.removed or is_copy:
                return _unregistered(directory, fix)
            if not its_own.is_dir():
                raise ProfileLeaseError(f"Its store knows it as {its_own}, which is not here.")
            return _registered(fleet, marker.profile, directory, fix)
    except ProfileLeaseError as error:
        diagnosis = inspect(directory, deep=True)
        why = _out_of_reach(f"It is the profile '{marker.profile}', so only recovery may repair it. {error}")
        # Whatever the store would say, a directory that shows no trace of a holder needs no repair.
        found = replace(why, condition=Condition.FREE) if diagnosis.condition is Condition.FREE else why
        return _checkup(directory, marker.profile, _with(diagnosis, [found]))


@contextlib.contextmanager
def _store_of(marker: Marker) -> Iterator[Fleet]:
    settings = Settings.from_environment()
    if settings.database or (settings.home / "store.db").exists():
        with Fleet(settings) as fleet:
            if fleet.store.fact("id") == marker.store:
                yield fleet
                return
    raise ProfileLeaseError(
        "Its store is not the one that PROFILELEASE_HOME and PROFILELEASE_DATABASE name. Set them, or, if "
        f"that store is gone for good, remove '{OWN_FOLDER}/owner.json'."
    )


def _out_of_reach(text: str) -> Finding:
    return Finding("store_out_of_reach", Condition.UNKNOWN, text)


def _unregistered(directory: Path, fix: bool) -> Checkup:
    diagnosis = inspect(directory, deep=True)
    if fix and diagnosis.condition is Condition.STALE:
        with FileLock(lock_path(directory)) as lock:
            for path in (lock.path.parent, lock.path):  # an entry point may be root, and the browser not
                copy_owner(directory.stat(), path)
            diagnosis = _clear(directory, lock.acquire(LOCK_WAIT_S))
    return _checkup(directory, None, diagnosis)


def _clear(directory: Path, locked: bool) -> Diagnosis:
    """What was seen before the lock was ours may have changed, so look again."""
    diagnosis = inspect(directory, deep=False, own_lock_held=locked)
    if not locked or diagnosis.condition is not Condition.STALE:
        return diagnosis
    moved = native_locks.move_aside(directory)
    links = ", ".join(f"{name} ({target!r})" for name, target in sorted(moved.items()))
    fixed = Finding("locks_moved", Condition.FREE, f"Moved to '{OWN_FOLDER}/old-locks/': {links}.")
    return _with(inspect(directory, deep=True, own_lock_held=True), [fixed])


def _registered(fleet: Fleet, name: str, directory: Path, fix: bool) -> Checkup:
    def look(diagnosis: Diagnosis) -> Diagnosis:
        return _with(diagnosis, _standing(fleet, fleet.store.read(name), diagnosis))

    diagnosis, done = look(inspect(directory, deep=True)), []
    # Stale means that nothing holds a lock, so recovery finds no process to end.
    if fix and diagnosis.condition is Condition.STALE and fleet.store.read(name).profile.lease:
        report = lapsed_leases.recover(fleet, name)
        if report.decided:
            done.append(Finding("recovered", Condition.FREE, incidents.summary(report.decided)))
        elif report.waiting:
            done.append(Finding("not_recovered", Condition.UNKNOWN, report.waiting))
        diagnosis = look(inspect(directory, deep=True))
    elif fix and diagnosis.condition is Condition.STALE:  # left by a browser outside any lease
        with maintenance.unprepared_lease(fleet, name) as holder:
            maintenance.lock_directory(holder)
            holder.commit(leases.record_event, "locks_moved", {"locks": diagnosis.native_locks})
            cleared = _clear(directory, True)
        diagnosis = look(cleared)
    profile = fleet.store.read(name).profile
    diagnosis = _with(diagnosis, [*done, *_identity_doubts(profile, diagnosis)])
    return _checkup(directory, name, diagnosis, pinned=profile.options.proxy_id is not None)


def _identity_doubts(profile: Profile, diagnosis: Diagnosis) -> list[Finding]:
    """Where a site that binds a login to its User-Agent would end it."""
    if diagnosis.family == "firefox":
        text = "Its User-Agent is not applied, because its workers launch Firefox themselves."
        advice = "Set general.useragent.override in them."
        return (
            [Finding("user_agent_unused", Condition.FREE, text, advice)] if profile.options.user_agent else []
        )
    if profile.identity_in_force.user_agent or not diagnosis.cookie_count:
        return []
    text = "It has cookies, but no User-Agent yet. A site may end a login whose User-Agent changes."
    command = hints.command("set", profile.name, "--user-agent TEXT")
    advice = f"Unless its next task has the login's, give that first: {command}"
    return [Finding("user_agent_unknown", Condition.FREE, text, advice)]


def _standing(fleet: Fleet, s: Situation, diagnosis: Diagnosis) -> list[Finding]:
    """What the store adds. A lease counts even where it shows in no file."""
    name, lease, recoverer = s.profile.name, s.profile.lease, s.profile.recoverer
    if lease is None:
        text = f"It is the profile '{name}', which is {s.profile.state}."
        return (
            []
            if s.profile.state is State.AVAILABLE
            else [Finding("registered", Condition.FREE, text, hints.see(name))]
        )
    guard = process.liveness(lease.owner.guard)
    if s.profile.state is State.QUARANTINED:
        over = (
            not recoverer
            or s.now >= recoverer.expires_at
            or process.liveness(recoverer.process) is Liveness.DEAD
        )
    else:
        proof = gather_evidence.lock_is_proof(lease, fleet.here(s.profile), fleet.directory(s.profile))
        unlocked = proof and diagnosis.condition is not Condition.IN_USE
        over = guard is Liveness.DEAD or unlocked or s.now >= lease.forfeits_at
    about = f"It is the profile '{name}', and the store has its lease with token {lease.token}, of {lease.owner.label}"
    if not over:
        return [Finding("leased", Condition.IN_USE, f"{about}.", hints.see(name))]
    condition = Condition.IN_USE if guard in (Liveness.RUNNING, Liveness.STOPPED) else Condition.STALE
    advice = f"Next: {hints.command('recover', name)}"
    return [
        Finding("lease_lapsed", condition, f"{about}. That lease is over, and waits for recovery.", advice)
    ]


def _with(diagnosis: Diagnosis, more: list[Finding]) -> Diagnosis:
    findings = [*diagnosis.findings, *more]
    if verdict(findings) is not Condition.FREE:
        findings = [finding for finding in findings if finding.code != "free"]
    return replace(diagnosis, findings=tuple(findings), condition=verdict(findings))


def _checkup(directory: Path, name: str | None, diagnosis: Diagnosis, *, pinned: bool = False) -> Checkup:
    def public(condition: Condition) -> Condition:
        return Condition.UNKNOWN if condition is Condition.MISSING else condition

    def legible(text: str) -> str:  # a file name need not be UTF-8
        return os.fsencode(text).decode(errors="replace")

    of_proxies = own_proxies.findings(directory, pinned=pinned) if diagnosis.family == "chromium" else ()
    return Checkup(
        directory=legible(str(directory)),
        verdict=public(diagnosis.condition),
        findings=tuple(
            Finding(each.code, public(each.condition), legible(each.text), legible(each.advice))
            for each in (*diagnosis.findings, *of_proxies)
        ),
        profile=name,
        family=diagnosis.family,
        browser_version=diagnosis.browser_version,
        last_url=diagnosis.last_url,
        cookie_count=diagnosis.cookie_count,
        native_locks=diagnosis.native_locks,
    )
