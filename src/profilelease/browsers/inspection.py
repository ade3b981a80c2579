"""The diagnosis of a profile directory. It changes no byte and launches nothing."""

import os
from pathlib import Path

from profilelease.browsers import forgetting, last_use, layout, native_locks, soundness
from profilelease.core.health import Condition, Diagnosis, Finding
from profilelease.host import filesystems, process
from profilelease.host.locks import flock_is_held

MIN_FREE_BYTES = 8 << 20
_WORST_FIRST = (Condition.IN_USE, Condition.MISSING, Condition.DAMAGED, Condition.UNKNOWN, Condition.STALE)


def inspect(directory: Path, *, deep: bool, own_lock_held: bool = False) -> Diagnosis:
    """`deep=False` is the check before a launch. `own_lock_held`: the caller has the directory's lock."""
    try:
        if not directory.is_dir():
            text = f"{str(directory)!r} {'is not a directory' if directory.exists() else 'does not exist'}."
            advice = "Check the path, and that its volume is mounted."
            return _diagnosis([Finding("missing", Condition.MISSING, text, advice)])
        if finding := wrong_level(directory):
            return _diagnosis([finding])
        return _inspect(directory, deep, own_lock_held)
    except OSError as error:
        return _diagnosis([soundness.unreadable(directory, Path(error.filename or directory), error)])


def possible_holders(directory: Path) -> list[Finding]:
    """For a caller with the directory's lock: why a browser may be using it. Reads no database."""
    if not directory.is_dir():
        return []
    family = layout.family_of(directory)
    findings = _holders(directory, True) or _leftovers(directory, family, _links(directory, family))
    return [finding for finding in findings if finding.condition is not Condition.STALE]


def _links(directory: Path, family: str | None) -> dict[str, str]:
    return native_locks.links(directory, ("lock",) if family == "firefox" else native_locks.SINGLETONS)


def _inspect(directory: Path, deep: bool, own_lock_held: bool) -> Diagnosis:
    family = layout.family_of(directory)
    links = _links(directory, family)
    findings = _holders(directory, own_lock_held)
    if not findings:
        findings = _leftovers(directory, family, links)
        # Files that a browser may be writing look torn, so they are judged only when none can be.
        if family and verdict(findings) is not Condition.UNKNOWN:
            examination = soundness.Examination(directory, deep=deep)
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
        findings += forgetting.findings(directory, family)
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
        advice = "Close that browser, or wait for it. Removing lock files would let two run at once."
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
