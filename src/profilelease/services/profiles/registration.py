"""Registering profiles, and changing them."""

import contextlib
import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from profilelease.browsers import last_use, native_locks, startup_pages
from profilelease.browsers.builds import find_browser
from profilelease.browsers.inspection import inspect, wrong_level
from profilelease.browsers.layout import family_of, is_everyday_chrome, lock_path
from profilelease.core import identity, site_limits
from profilelease.core.change import Change
from profilelease.core.leasing import leases
from profilelease.core.logins import login_options, login_status
from profilelease.core.parsers.proxy import parse_proxy
from profilelease.core.profiles import registry
from profilelease.core.profiles.copies import Marker
from profilelease.core.records import Condition, Copy, Options
from profilelease.core.terms import Approve
from profilelease.host.files import make_private_dir
from profilelease.host.locks import FileLock
from profilelease.protocol.errors import BrowserUnavailable, Busy, InvalidInput, StoreUnavailable
from profilelease.protocol.names import check_name, printable
from profilelease.protocol.wire import Seconds
from profilelease.services import directory_marker, local_copies, snapshotting
from profilelease.services.context import Fleet
from profilelease.services.holder import LOCK_WAIT_S, Progress
from profilelease.services.leasing import maintenance
from profilelease.store import queries

MAX_PATH_BYTES, MAX_FOLDER_NAME_BYTES = 800, 255  # macOS takes 1,024, and a browser's own files need the rest
_OWN_FOLDERS = ("profiles", "snapshots", "run", "cache")


def checked_options(fleet: Fleet, name: str, **typed: Any) -> dict[str, object]:
    """`option_fields`, refused if another profile has the directory or the account."""
    fields = option_fields(fleet, **typed)
    account, directory = fields.get("account"), fields.get("directory")
    if account and (other := queries.profile_of(fleet.store, str(account))) not in (None, name):
        raise InvalidInput(f"Profile '{other}' already has the account '{account}'. Use that profile.")
    if directory:
        path = Path(str(directory))
        around = (queries.profile_in(fleet.store, str(each)) for each in (path, *path.parents))
        for other in (*around, queries.profile_inside(fleet.store, str(path))):
            if other not in (None, name):
                raise InvalidInput(
                    f"Profile '{other}' already uses {path}, or a directory around or inside it."
                )
    return fields


def option_fields(
    fleet: Fleet,
    *,
    directory: str | None = None,
    proxy: str | None = None,
    account: str | None = None,
    tags: Iterable[str] | None = None,
    browser: str | None = None,
    review_rollback: bool | None = None,
    check_url: str | None = None,
    logged_in: str | None = None,
    logged_in_text: str | None = None,
    login_url: str | None = None,
    min_gap: str | None = None,
    approve: str | None = None,
    user_agent: str | None = None,
    sites: Sequence[str] = (),
    load_from: Sequence[str] = (),
) -> dict[str, object]:
    """Fields of `Options` from what a user typed. None leaves a field alone; empty text clears it."""
    fields: dict[str, object] = {}
    if directory is not None:
        fields["directory"] = _checked_directory(fleet, directory)
    if proxy is not None:
        parsed = parse_proxy(proxy) if proxy else None
        fields |= {
            "sealed_proxy": parsed and fleet.key.seal(parsed.url.encode()),
            "proxy_id": parsed and parsed.id,
        }
    if account is not None:
        fields["account"] = check_name("account", account) if account else None
    if tags is not None:
        fields["tags"] = unique = tuple(dict.fromkeys(check_name("tag", tag) for tag in tags if tag))
        if len(unique) > registry.MAX_TAGS:
            raise InvalidInput(f"A profile may have {registry.MAX_TAGS} tags, not {len(unique)}. Drop some.")
    if browser is not None:
        try:
            fields["browser"] = str(find_browser(browser)) if browser else None
        except BrowserUnavailable as error:
            raise InvalidInput(str(error)) from None
    if review_rollback is not None:
        fields["review_rollback"] = review_rollback
    if "" in (check_url, logged_in):  # one half is of no use alone
        fields |= {"check_url": None, "logged_in": None, "logged_in_text": None}
    if check_url:
        fields["check_url"] = login_options.page_url(check_url)
    if logged_in:
        fields["logged_in"] = login_options.selector(logged_in)
    if logged_in_text is not None:
        fields["logged_in_text"] = login_options.page_text(logged_in_text) if logged_in_text else None
    if login_url is not None:
        fields["login_url"] = login_options.page_pattern(login_url) if login_url else None
    if min_gap is not None:
        fields["min_gap_s"] = _gap_s(min_gap)
    if approve is not None:
        fields["approve"] = _floor(approve.lower())
    if user_agent is not None:
        fields["user_agent"] = identity.checked_user_agent(user_agent) if user_agent else None
    for field, hosts in {"sites": sites, "load_from": load_from}.items():
        if hosts:
            fields[field] = () if list(hosts) == [""] else site_limits.checked(hosts)
    return fields


def _floor(text: str) -> Approve | None:
    if text not in ("", "none", *Approve):
        raise InvalidInput("That is no level of approval. Give sensitive, all or none.")
    return Approve(text) if text in list(Approve) else None


def _gap_s(text: str) -> float:
    try:
        return Seconds()("The gap", float(text or 0))
    except ValueError:
        raise InvalidInput("The gap is not a number. Give it in seconds, such as 30 or 0.5.") from None


def real_directory(text: str) -> str:
    """The length is checked first too, since following a path costs more with each folder."""
    return _short_enough(os.path.realpath(_short_enough(os.path.expanduser(text))))


def _short_enough(path: str) -> str:
    encoded = path.encode(errors="replace")
    if len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > MAX_FOLDER_NAME_BYTES:
        raise InvalidInput(
            f"The directory's path is too long. Choose one of up to {MAX_PATH_BYTES} bytes, with up to "
            f"{MAX_FOLDER_NAME_BYTES} in a folder's name."
        )
    return path


def _checked_directory(fleet: Fleet, text: str) -> str:
    if not text or printable(text) != text:
        raise InvalidInput(f"'{printable(text)}' is not a usable path. Give one without control characters.")
    real, home = real_directory(text), os.path.realpath(fleet.home)
    path = Path(real)
    try:
        directory_marker.check_usable(path)
        exists = path.is_dir()
    except OSError as error:
        raise InvalidInput(f"The directory cannot be used: {error.strerror}. Choose another.") from None
    if _is_within(home, real) or any(_is_within(real, f"{home}/{own}") for own in _OWN_FOLDERS):
        raise InvalidInput(
            f"{path} overlaps profilelease's own files in {home}. Choose a directory of its own."
        )
    if is_everyday_chrome(path):
        copy = shlex.quote(os.path.expanduser("~/chrome-for-automation"))
        raise InvalidInput(
            f"{path} is the directory that Chrome opens every day, and since version 136 it refuses to be driven "
            f"there. Quit Chrome, copy it with `cp -Rp {shlex.quote(real)} {copy}`, and give --dir the copy."
        )
    if exists:
        if finding := wrong_level(path):
            raise InvalidInput(f"{path} cannot be a profile. {finding.text} {finding.advice}")
        directory_marker.check_store(path, directory_marker.read_marker(path), fleet.store_id)
    return real


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def addition(fleet: Fleet, name: str, fields: dict[str, object]) -> Change:
    """The change that registers a profile. Nothing is written yet."""
    change = registry.add(fleet.store.read(name, or_blank=True), Options(**fields))  # type: ignore[arg-type]
    if directory := change.profile.options.directory:
        files_are_here(fleet, change)
        change.set(from_window=last_use.had_window(Path(directory)))
    return change


def files_are_here(fleet: Fleet, change: Change) -> None:
    """Keep other hosts from starting the profile without the files that this one has."""
    change.set(copy=Copy(host=fleet.host, token=change.profile.token, published=False))
    if fleet.roams(change.profile):
        local_copies.note_unpublished(fleet, change.profile.name)


def register(fleet: Fleet, changes: list[Change]) -> None:
    """Commit additions, all or none. A given directory is made if need be, and marked as this store's."""
    _ = fleet.key  # a wrong one is refused before anything changes
    pinned = [(Path(c.profile.options.directory), c.profile) for c in changes if c.profile.options.directory]
    try:
        for directory, _profile in pinned:
            make_private_dir(directory)
        if not fleet.store.commit(changes):
            raise InvalidInput(
                "Someone has just registered the same name, directory or account. See `profilelease list`."
            )
        for directory, profile in pinned:
            # Thousands of syncs would take minutes, and a marker that is lost comes back with the first lease.
            marker = Marker(fleet.store_id, profile.name, profile.token)
            directory_marker.write_marker(directory, marker, durable=len(pinned) == 1)
    except OSError as error:
        raise StoreUnavailable(
            f"Cannot write {error.filename}: {error.strerror}. Fix that, then try again."
        ) from error


def add(fleet: Fleet, name: str, fields: dict[str, object], progress: Progress | None = None) -> str | None:
    """Register a profile, and snapshot what its directory holds. Returns a notice about that, if any."""
    change = addition(fleet, name, fields)
    register(fleet, [change])
    if change.profile.options.directory and family_of(fleet.directory(change.profile)):
        return first_snapshot(fleet, name, progress)
    return None


def first_snapshot(fleet: Fleet, name: str, progress: Progress | None = None) -> str | None:
    """Returns a notice if it was put off, is not sound, or left something out."""
    try:
        with maintenance.prepared_lease(fleet, name) as holder:
            condition = inspect(holder.directory, deep=False, own_lock_held=True).condition
            clean = condition is Condition.FREE
            holder.commit(leases.fenced(login_status.doubt_check))
            taken, warning = snapshotting.take(holder, "registered", clean=clean, progress=progress)
    except (Busy, StoreUnavailable, InvalidInput) as error:
        return f"Its first snapshot is put off until its first lease. {error}"
    return warning or (snapshotting.left_out(taken.skipped) if taken.skipped else None)


def configure(fleet: Fleet, name: str, fields: dict[str, object]) -> None:
    fleet.store.update(name, lambda s: registry.configure(s, fields))


def enable(fleet: Fleet, name: str, enabled: bool, by: str) -> None:
    fleet.store.update(name, lambda s: registry.enable(s, enabled, by))


def remove(fleet: Fleet, name: str) -> Path:
    """Forget a profile. Returns its directory, which stays."""
    profile = fleet.store.update(name, registry.remove).profile
    directory = fleet.directory(profile)
    marker = directory_marker.read_marker(directory)
    if profile.options.directory and marker and (marker.store, marker.profile) == (fleet.store_id, name):
        _put_back_startup_pages(directory)
        directory_marker.disown(directory)
    return directory


def _put_back_startup_pages(directory: Path) -> None:
    """A kill may have left them set aside, and no later lease will put them back."""
    with contextlib.suppress(OSError), FileLock(lock_path(directory)) as lock:
        if lock.acquire(LOCK_WAIT_S) and native_locks.holder(directory) is None:
            startup_pages.put_back(directory)
