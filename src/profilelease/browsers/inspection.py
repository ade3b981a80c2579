"""The diagnosis of a profile directory. It changes no byte and launches nothing."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

import apsw

from profilelease.browsers import cookie_db, databases, last_use, layout, native_locks
from profilelease.core.records import Condition, Diagnosis, Finding
from profilelease.host import filesystems, process
from profilelease.host.locks import flock_is_held

MIN_FREE_BYTES = 8 << 20
_WORST_FIRST = (Condition.IN_USE, Condition.MISSING, Condition.DAMAGED, Condition.UNKNOWN, Condition.STALE)

_BLOCK, _UNTIL_EXIT = 2, 4  # Chromium's content settings
_FIREFOX_SETTING = re.compile(r'^user_pref\("([\w.]+)", *(true|false)\)', re.MULTILINE)

_QUICK_BUDGET_BYTES = 8 << 20  # of IndexedDB, which can be huge. Cookies and localStorage are read whole.
_OTHER_DATABASES = ("Login Data", "Login Data For Account", "Web Data", "WebStorage/QuotaManager")
_FIREFOX_LOGIN = ("cookies.sqlite", "key4.db", "webappsstore.sqlite", "storage/default/*/ls/data.sqlite")
_FIREFOX_OTHERS = ("cert9.db", "logins.db", "storage.sqlite", "storage/default/*/idb/*.sqlite")
_SQLITE_MAGIC = b"SQLite format 3\0"
_RESTORE = "Do not start a browser on it, which would wipe it. Restore a snapshot or a backup."


def inspect(directory: Path, *, deep: bool, own_lock_held: bool = False, checked_ns: int = 0) -> Diagnosis:
    """`deep=False` is the check before a launch. `own_lock_held`: the caller has the directory's lock.

    `checked_ns` is when it last passed, by its file system's clock. Tables that are older are not read again.
    """
    try:
        if not directory.is_dir():
            text = f"{str(directory)!r} {'is not a directory' if directory.exists() else 'does not exist'}."
            advice = "Check the path, and that its volume is mounted."
            return _diagnosis([Finding("missing", Condition.MISSING, text, advice)])
        if finding := wrong_level(directory):
            return _diagnosis([finding])
        return _inspect(directory, deep, own_lock_held, checked_ns)
    except OSError as error:
        return _diagnosis([unreadable(directory, Path(error.filename or directory), error)])


def possible_holders(directory: Path) -> list[Finding]:
    """For a caller with the directory's lock: why a browser may be using it. Reads no database."""
    if not directory.is_dir():
        return []
    family = layout.family_of(directory)
    findings = _holders(directory, True) or _leftovers(directory, family, _links(directory, family))
    return [finding for finding in findings if finding.condition is not Condition.STALE]


def _links(directory: Path, family: str | None) -> dict[str, str]:
    return native_locks.links(directory, ("lock",) if family == "firefox" else native_locks.SINGLETONS)


def _inspect(directory: Path, deep: bool, own_lock_held: bool, checked_ns: int) -> Diagnosis:
    family = layout.family_of(directory)
    links = _links(directory, family)
    findings = _holders(directory, own_lock_held)
    if not findings:
        findings = _leftovers(directory, family, links)
        # Files that a browser may be writing look torn, so they are judged only when none can be.
        if family and verdict(findings) is not Condition.UNKNOWN:
            examination = Examination(directory, deep=deep, checked_ns=checked_ns)
            findings += examination.of_firefox() if family == "firefox" else examination.of_chromium()
            findings = _holders(directory, own_lock_held) or findings  # one may have started meanwhile
    if (free_bytes := filesystems.free_bytes(directory)) < MIN_FREE_BYTES:
        text = (
            f"The disk is full: {free_bytes // 1024} KB are free, and a browser could not save its cookies."
        )
        findings.append(Finding("disk_full", Condition.UNKNOWN, text, "Free some space, then check again."))
    if not findings:
        text = "No process holds its kernel locks, and no damage was found."
        findings.append(Finding("free", Condition.FREE, text if family else "No browser has used it yet."))
    if deep and family == "chromium":
        findings += _linked_folders(directory)
    if deep:
        findings += _forgetting(directory, family)
    return Diagnosis(
        condition=verdict(findings),
        findings=tuple(findings),
        family=family,
        browser_version=last_use.browser_version(directory),
        last_url=last_use.last_url(directory, family, deep=deep) if family else None,
        cookie_count=last_use.cookie_count(directory, family) if family else None,
        native_locks=links,
    )


def _holders(directory: Path, own_lock_held: bool) -> list[Finding]:
    findings = []
    if not own_lock_held and flock_is_held(layout.lock_path(directory)):
        text = f"A lease holds it: the kernel reports a lock on '{layout.OWN_FOLDER}/lock'."
        findings.append(Finding("leased", Condition.IN_USE, text, "See whose with `profilelease list`."))
    if found := native_locks.find_holder(directory):
        pid, path = found
        who = process.describe(pid) if pid else "a process in another container or pid namespace"
        how = f"the kernel reports its lock on {os.path.relpath(path, directory)!r}"
        if path.name == "SingletonLock":
            how = "SingletonLock names it, and it is running"
        advice = "Close that browser if it is yours, or wait for it. Removing lock files would let two run at once."
        findings.append(Finding("browser_running", Condition.IN_USE, f"It is held by {who}: {how}.", advice))
    return findings


def _leftovers(directory: Path, family: str | None, links: dict[str, str]) -> list[Finding]:
    if not links:
        return []
    owner = links.get("SingletonLock") or links.get("lock")
    left = f"A browser{f' ({owner!r})' if owner else ''} left {', '.join(sorted(links))}"
    if filesystems.is_shared(directory):
        kind = filesystems.filesystem_type(directory)
        text = f"{left}. The file system is shared ({kind}), so it may be running on another machine."
        advice = "Make sure that no machine runs a browser on it. Only then remove those links by hand."
        return [Finding("shared_filesystem", Condition.UNKNOWN, text, advice)]
    if family == "firefox":
        return []  # its link outlasts a clean exit too, and stops nothing
    text = f"{left}, and is gone: no process in any container holds the kernel's locks on the profile."
    advice = "Move them aside with `profilelease doctor DIR --fix`."
    return [Finding("stale_lock", Condition.STALE, text, advice)]


def _linked_folders(directory: Path) -> list[Finding]:
    advice = "Snapshots follow no links, so none would hold its login. Move the real folder here."
    return [
        Finding("linked_folder", Condition.FREE, f"{folder.name!r} is a symbolic link.", advice)
        for folder in layout.profile_folders(directory)
        if folder.is_symlink()
    ]


def wrong_level(directory: Path) -> Finding | None:
    """Above or below a browser's directory there are no locks to see, which must not pass for free."""
    if around := layout.directory_around(directory):
        text = "This is one folder inside a browser's directory. The locks are further up."
        return Finding("profile_folder", Condition.UNKNOWN, text, f"Use {str(around)!r} instead.")
    if (inside := layout.directories_inside(directory)) is None:
        return None
    text = "This is not a browser's directory, but holds or lists some. The locks are in each of them."
    named = " or ".join(repr(str(path)) for path in inside[:3]) or "a Path from its profiles.ini"
    return Finding("parent_folder", Condition.UNKNOWN, text, f"Use {named} instead.")


def _diagnosis(findings: list[Finding]) -> Diagnosis:
    return Diagnosis(condition=verdict(findings), findings=tuple(findings))


def verdict(findings: list[Finding]) -> Condition:
    present = {finding.condition for finding in findings}
    return next((condition for condition in _WORST_FIRST if condition in present), Condition.FREE)


def _forgetting(directory: Path, family: str | None) -> list[Finding]:
    """Settings of a browser's own that make it forget a login, however it is launched."""
    return _forgetting_in_firefox(directory) if family == "firefox" else _forgetting_in_chromium(directory)


def _forgetting_in_chromium(directory: Path) -> list[Finding]:
    found = []
    for folder in layout.profile_folders(directory):
        settings = layout.read_settings(folder / "Preferences")
        rule = layout.lookup(settings, "profile", "default_content_setting_values", "cookies")
        if rule in (_BLOCK, _UNTIL_EXIT):
            found.append(_forgets(repr(folder.name), "chrome://settings/content/siteData"))
    return found


def _forgetting_in_firefox(directory: Path) -> list[Finding]:
    texts = (layout.read_start(directory / name, layout.MAX_JSON_BYTES) for name in ("prefs.js", "user.js"))
    settings = dict(_FIREFOX_SETTING.findall(b"\n".join(texts).decode(errors="replace")))
    clears = (
        settings.get("privacy.sanitize.sanitizeOnShutdown") == "true"
        and settings.get("privacy.clearOnShutdown_v2.cookiesAndStorage") != "false"
    )
    is_private = settings.get("browser.privatebrowsing.autostart") == "true"
    return [_forgets("Firefox", "about:preferences#privacy")] if clears or is_private else []


def _forgets(who: str, page: str) -> Finding:
    text = f"{who} is set not to keep what sites store, so a login is lost unless its site is an exception."
    return Finding("forgets_logins", Condition.FREE, text, f"Change that at {page}.")


def unreadable(directory: Path, path: Path, error: Exception) -> Finding:
    reason = error.strerror if isinstance(error, OSError) else type(error).__name__
    text = f"Cannot check {os.path.relpath(path, directory)!r}: {reason}."
    advice = "Check again as the user who owns the directory, with room in the temporary folder."
    return Finding("unreadable", Condition.UNKNOWN, text, advice)


class Examination:
    """One pass over a directory that no browser is using. A browser silently wipes the files that are not sound."""

    def __init__(self, directory: Path, *, deep: bool, checked_ns: int) -> None:
        self._directory = directory
        self._deep, self._checked_ns = deep, checked_ns
        self._budget_bytes = math.inf if deep else _QUICK_BUDGET_BYTES
        self._findings: list[Finding] = []

    def of_firefox(self) -> list[Finding]:
        for path in _matches(self._directory, _FIREFOX_LOGIN + (_FIREFOX_OTHERS if self._deep else ())):
            self._database(path)
        return self._findings

    def of_chromium(self) -> list[Finding]:
        self._settings(self._directory / "Local State")
        for folder in layout.profile_folders(self._directory):
            self._cookies(layout.cookies_path(folder))
            for path in _matches(folder, ("Local Storage/leveldb",)):
                self._leveldb(path, math.inf)
            for path in _matches(folder, ("LocalStorage", *(_OTHER_DATABASES if self._deep else ()))):
                self._database(path)
            for path in layout.indexed_db_stores(folder):
                self._indexed_db(path)
            self._settings(folder / "Preferences")
        return self._findings

    def _cookies(self, path: Path) -> None:
        if os.path.lexists(path) and self._database(path, with_indexes=True):
            with self._checking(path):
                summary = cookie_db.summarise(path)
                cookie_db.lasting_cookies(path)  # as a launch will
                if summary.cookie_count and not summary.needs_schema:
                    self._damaged("database_damaged", path, "it has lost its schema version")

    def _indexed_db(self, path: Path) -> None:
        if path.name.endswith(".leveldb"):
            self._budget_bytes -= self._leveldb(path, self._budget_bytes)
            return
        with self._checking(path):  # newer builds can keep it in SQLite files
            for file in sorted(path.iterdir()) if path.is_dir() and path.suffix != ".blob" else [path]:
                is_database = layout.read_start(file, len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
                if is_database and (size_bytes := file.stat().st_size) <= self._budget_bytes:
                    self._budget_bytes -= size_bytes
                    self._database(file)

    def _database(self, path: Path, *, with_indexes: bool = False) -> bool:
        with self._checking(path):
            how = databases.damage(path, with_indexes=with_indexes)
            if how is None:
                return True
            self._damaged("database_damaged", path, how)
        return False

    def _leveldb(self, path: Path, budget_bytes: float) -> int:
        from profilelease.browsers import leveldb

        with self._checking(path):
            try:
                return leveldb.check(path, table_budget_bytes=budget_bytes, checked_ns=self._checked_ns)
            except leveldb.Damaged as how:
                self._damaged("storage_damaged", path, str(how))
        return 0

    def _settings(self, path: Path) -> None:
        with self._checking(path):
            is_checked = self._deep and path.exists() and path.stat().st_size <= layout.MAX_JSON_BYTES
            if is_checked and layout.read_settings(path) is None:
                text = f"{os.path.relpath(path, self._directory)!r} cannot be read as JSON."
                advice = "Chromium will set it aside and use default settings. The login is not affected."
                self._findings.append(Finding("settings_broken", Condition.FREE, text, advice))

    def _damaged(self, code: str, path: Path, how: str) -> None:
        text = f"{os.path.relpath(path, self._directory)!r} is damaged: {how}."
        self._findings.append(Finding(code, Condition.DAMAGED, text, _RESTORE))

    @contextlib.contextmanager
    def _checking(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (OSError, apsw.Error, UnicodeDecodeError) as error:
            self._findings.append(unreadable(self._directory, path, error))


def _matches(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]
