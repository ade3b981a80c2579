"""Registering the rows of a CSV file: all of them or none, and none twice."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from profilelease.browsers.layout import family_of
from profilelease.core import hints
from profilelease.core.change import Change
from profilelease.core.parsers.profile_csv import SETTING_COLUMNS, Row, refusal
from profilelease.core.records import Options, Profile
from profilelease.protocol.errors import InvalidInput
from profilelease.services.context import Fleet
from profilelease.services.holder import Progress
from profilelease.services.profiles import registration
from profilelease.store import queries


class Entry(Struct, frozen=True, kw_only=True):
    """What became of a row, as `import --json` prints it."""

    row: int
    name: str
    new: bool
    directory: str
    proxy_id: str | None
    account: str | None
    tags: tuple[str, ...]
    browser: str | None


def import_rows(
    fleet: Fleet,
    rows: Sequence[Row],
    folder: str,
    *,
    dry_run: bool = False,
    progress: Progress = lambda done, total: None,
    tell: Callable[[str], object] = lambda notice: None,
) -> list[Entry]:
    """Relative paths start at `folder`. Raises `InvalidInput` for the first row that cannot be registered.

    `progress` counts first snapshots, and `tell` hears of any that was put off or left something out.
    """
    _ = fleet.key  # a wrong one is no row's fault
    registered = {s.profile.name: s.profile for s in queries.all_profiles(fleet.store)}
    taken = _Taken()
    for profile in registered.values():
        taken.note(profile, f"Profile '{profile.name}'")
    entries, changes = list[Entry](), list[Change]()
    for row in rows:
        if known := registered.get(row.name):
            _check_same(fleet, row, folder, known)
        else:
            changes.append(registration.addition(fleet, row.name, _fields(fleet, row, folder)))
            taken.check(row, changes[-1].profile)
            taken.note(changes[-1].profile, f"Row {row.line}")
        entries.append(_entry(fleet, row, known or changes[-1].profile, new=known is None))
    if changes and not dry_run:
        registration.register(fleet, changes)
        used = [change.profile.name for change in changes if _has_browser_data(change.profile)]
        for done, name in enumerate(used):
            progress(done, len(used))
            if notice := registration.first_snapshot(fleet, name):
                tell(f"{name}: {notice}")
    return entries


def _has_browser_data(profile: Profile) -> bool:
    directory = profile.options.directory
    try:
        return bool(directory and family_of(Path(directory)))
    except OSError:
        return True  # the attempt will say what is wrong


class _Taken:
    """Who has each account and directory. In memory, as the file's own rows are not in the store yet."""

    def __init__(self) -> None:
        self._accounts: dict[str | None, str] = {}
        self._directories: dict[str, str] = {}
        self._ancestors: dict[str, str] = {}

    def note(self, profile: Profile, who: str) -> None:
        if profile.options.account:
            self._accounts[profile.options.account] = who
        if directory := profile.options.directory:
            self._directories[directory] = who
            self._ancestors.update(dict.fromkeys(_ancestors(directory), who))

    def check(self, row: Row, profile: Profile) -> None:
        if who := self._accounts.get(profile.options.account):
            raise refusal(row.line, "account", f"{who} has the same account. Change or remove one.")
        if directory := profile.options.directory:
            around = filter(None, map(self._directories.get, _ancestors(directory)))
            for who, relation in (
                (self._directories.get(directory), "the same directory"),
                (self._ancestors.get(directory), "a directory inside this one"),
                (next(around, None), "a directory around this one"),
            ):
                if who:
                    raise refusal(row.line, "dir", f"{who} has {relation}. Give each profile its own.")


def _ancestors(directory: str) -> Iterator[str]:
    while directory := directory.rpartition("/")[0]:
        yield directory


def _fields(fleet: Fleet, row: Row, folder: str) -> dict[str, object]:
    cells: dict[str, dict[str, Any]] = {
        "dir": {"directory": row.dir and _path(row.dir, folder)},
        "proxy": {"proxy": row.proxy and row.proxy.url},
        "account": {"account": row.account},
        "tags": {"tags": row.tags},
        "browser": {"browser": _browser(row, folder)},
        **{column: {column: getattr(row, column)} for column in SETTING_COLUMNS},
    }
    fields: dict[str, object] = {}
    for column, typed in cells.items():
        with _blaming(row, column):
            fields |= registration.option_fields(fleet, **typed)
    return fields


def _check_same(fleet: Fleet, row: Row, folder: str, profile: Profile) -> None:
    options = profile.options
    with _blaming(row, "browser"):
        browser = registration.option_fields(fleet, browser=_browser(row, folder)).get("browser")
    with _blaming(row, "dir"):
        directory = row.dir and registration.real_directory(_path(row.dir, folder))
    for column, given, registered in (
        ("dir", directory, options.directory),
        ("proxy", row.proxy, fleet.proxy(profile)),  # opened, since sealing never gives the same bytes twice
        ("account", row.account, options.account),
        ("tags", set(row.tags), set(options.tags)),
        ("browser", browser, options.browser),
        *_setting_cells(fleet, row, options),
    ):
        if given != registered:
            command = hints.command("remove" if column == "dir" else "set", profile.name)
            raise refusal(
                row.line,
                column,
                f"It differs from the registered profile '{profile.name}', and an import changes no profile. "
                f"Correct the row, or the profile: {command}",
            )


def _setting_cells(fleet: Fleet, row: Row, options: Options) -> Iterator[tuple[str, object, object]]:
    """Only those that are filled in: a check or a floor is often set after the import."""
    for column in SETTING_COLUMNS:
        with _blaming(row, column):
            fields = registration.option_fields(fleet, **{column: getattr(row, column)})
        yield from ((column, value, getattr(options, field)) for field, value in fields.items())


def _path(cell: str, folder: str) -> str:
    return os.path.join(folder, os.path.expanduser(cell))


def _browser(row: Row, folder: str) -> str | None:
    """A bare name is looked for on PATH."""
    return os.path.normpath(_path(row.browser, folder)) if row.browser and "/" in row.browser else row.browser


@contextlib.contextmanager
def _blaming(row: Row, column: str) -> Iterator[None]:
    try:
        yield
    except InvalidInput as error:
        raise refusal(row.line, column, str(error)) from None


def _entry(fleet: Fleet, row: Row, profile: Profile, *, new: bool) -> Entry:
    options = profile.options
    return Entry(
        row=row.line,
        name=profile.name,
        new=new,
        directory=options.directory or str(fleet.directory(profile)),
        proxy_id=options.proxy_id,
        account=options.account,
        tags=options.tags,
        browser=options.browser,
    )
