"""Registering profiles, changing them, and their URL rules."""

import os
from collections.abc import Iterable
from pathlib import Path

from profilelease.browsers.builds import find_browser
from profilelease.browsers.layout import family_of, is_profile_folder
from profilelease.core import registry
from profilelease.core.change import Change
from profilelease.core.errors import BrowserUnavailable, Busy, InvalidInput, StoreUnavailable
from profilelease.core.health import Condition
from profilelease.core.ledger import Risk
from profilelease.core.names import check_name, printable
from profilelease.core.proxy import parse_proxy
from profilelease.core.records import Copy, Options
from profilelease.core.requests import Rule, check_pattern
from profilelease.fleet import directories, leasing, snapshots
from profilelease.fleet.directories import Marker
from profilelease.fleet.fleet import Fleet
from profilelease.host.files import make_private_dir
from profilelease.store import queries, rules

MAX_RULES = 1000


def checked_options(
    fleet: Fleet,
    name: str,
    *,
    directory: str | None = None,
    proxy: str | None = None,
    account: str | None = None,
    tags: Iterable[str] | None = None,
    browser: str | None = None,
    review_rollback: bool | None = None,
) -> dict[str, object]:
    """Fields of `Options` from what a user typed. None leaves a field alone; empty text clears it."""
    fields: dict[str, object] = {}
    if directory is not None:
        fields["directory"] = _checked_directory(fleet, name, directory)
    if proxy is not None:
        parsed = parse_proxy(proxy) if proxy else None
        fields |= {
            "sealed_proxy": parsed and fleet.key.seal(parsed.url.encode()),
            "proxy_id": parsed and parsed.id,
        }
    if account is not None:
        fields["account"] = account = check_name("account", account) if account else None
        if account and (other := queries.profile_of(fleet.store, account)) not in (None, name):
            raise InvalidInput(f"Profile '{other}' already has the account '{account}'. Use that profile.")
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
    return fields


def _checked_directory(fleet: Fleet, name: str, text: str) -> str:
    if not text or printable(text) != text:
        raise InvalidInput(f"'{printable(text)}' is not a usable path. Give one without control characters.")
    path, home = Path(os.path.realpath(os.path.expanduser(text))), fleet.home.resolve()
    directories.check_usable(path)
    if home.is_relative_to(path) or any(
        path.is_relative_to(home / own) for own in ("profiles", "snapshots", "run")
    ):
        raise InvalidInput(
            f"{path} overlaps profilelease's own files in {home}. Choose a directory of its own."
        )
    if path.is_dir() and is_profile_folder(path) and (path.parent / "Local State").exists():
        raise InvalidInput(f"{path} is one profile folder. Give its user data directory: {path.parent}")
    others = (queries.profile_in(fleet.store, str(each)) for each in (path, *path.parents))
    for other in (*others, queries.profile_inside(fleet.store, str(path))):
        if other not in (None, name):
            raise InvalidInput(f"Profile '{other}' already uses {path}, or a directory around or inside it.")
    directories.check_store(path, directories.read_marker(path), fleet.store_id)
    return str(path)


def addition(fleet: Fleet, name: str, fields: dict[str, object]) -> Change:
    """The change that registers a profile. Nothing is written yet."""
    change = registry.add(fleet.store.read(name, or_blank=True), Options(**fields))  # type: ignore[arg-type]
    if change.profile.options.directory:
        change.set(copy=Copy(host=fleet.host, token=change.profile.token, published=False))
    return change


def register(fleet: Fleet, changes: list[Change]) -> None:
    """Commit additions, all or none. A given directory is made if need be, and marked as this store's."""
    pinned = {Path(c.profile.options.directory): c.profile for c in changes if c.profile.options.directory}
    try:
        for directory in pinned:
            make_private_dir(directory)
        if not fleet.store.commit(changes):
            raise InvalidInput(
                "Someone has just registered the same name, directory or account. See `profilelease list`."
            )
        for directory, profile in pinned.items():
            directories.write_marker(directory, Marker(fleet.store_id, profile.name, profile.token))
    except OSError as error:
        raise StoreUnavailable(
            f"Cannot write {error.filename}: {error.strerror}. Fix that, then try again."
        ) from error


def add(
    fleet: Fleet, name: str, fields: dict[str, object], progress: snapshots.Progress | None = None
) -> str | None:
    """Register a profile, and snapshot what its directory holds. Returns why that was put off, if it was."""
    from profilelease.browsers.inspection import inspect

    change = addition(fleet, name, fields)
    _ = fleet.key  # a wrong one is refused before anything changes
    register(fleet, [change])
    directory = fleet.directory(change.profile)
    if not (change.profile.options.directory and family_of(directory)):
        return None
    try:
        with leasing.upkeep(fleet, name) as tenure:
            condition = inspect(directory, deep=False, own_lock_held=True).condition
            snapshots.take(tenure, "registered", clean=condition is Condition.FREE, progress=progress)
    except (Busy, StoreUnavailable, InvalidInput) as error:
        return f"Its first snapshot is put off until its first lease. {error}"
    return None


def configure(fleet: Fleet, name: str, fields: dict[str, object]) -> None:
    fleet.store.update(name, lambda s: registry.configure(s, fields))


def enable(fleet: Fleet, name: str, enabled: bool) -> None:
    fleet.store.update(name, lambda s: registry.enable(s, enabled))


def remove(fleet: Fleet, name: str) -> Path:
    """Forget a profile. Returns its directory, which stays."""
    profile = fleet.store.update(name, registry.remove).profile
    directory = fleet.directory(profile)
    marker = directories.read_marker(directory)
    if profile.options.directory and marker and (marker.store, marker.profile) == (fleet.store_id, name):
        directories.disown(directory)
    return directory


def add_rule(fleet: Fleet, risk: Risk, pattern: str, profile: str | None) -> None:
    if profile is not None:
        fleet.store.read(profile)
    if len(rules.read(fleet.store, profile)) >= MAX_RULES:
        raise InvalidInput(f"There are {MAX_RULES} rules already. Merge some with `*`.")
    rules.put(fleet.store, Rule(risk, check_pattern(pattern), profile))


def remove_rule(fleet: Fleet, risk: Risk, pattern: str, profile: str | None) -> None:
    rule = Rule(risk, check_pattern(pattern), profile)
    if rule not in rules.read(fleet.store, profile):
        raise InvalidInput(f"There is no {risk} rule '{pattern}' there. Next: profilelease rules list")
    rules.delete(fleet.store, rule)


def list_rules(fleet: Fleet) -> list[Rule]:
    return rules.read(fleet.store)
