"""Where browsers, and we, keep things in a profile directory."""

import os
import re
import stat
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from profilelease.host.files import open_without_waiting

OWN_FOLDER = ".profilelease"
FIRST_FOLDER = "Default"
MAX_JSON_BYTES = 16 << 20

_PROFILE_MARKS = ("Preferences", "Cookies", "Network/Cookies", "Local Storage", "Session Storage", "History")
_FIREFOX_MARKS = (".parentlock", "compatibility.ini", "prefs.js", "cookies.sqlite")
_CHROMIUM_MARKS = ("Local State", "Last Version", "SingletonLock")
_FIREFOX_LIST = "profiles.ini"

# Chromium is moving localStorage and IndexedDB from LevelDB to SQLite, behind features that launchers and field
# trials switch. When one flips, it deletes or overlooks the data in the other format.
# Switched off, each means LevelDB. On the command line they outrank any field trial.
STORAGE_FEATURES = (
    "DomStorageSqlite",
    "DomStorageSqliteMigration",
    "DomStorageSqliteNewDatabases",
    "IdbSqliteBackingStore",
    "IdbSqliteOnDiskRollout",
)
_BOTH_FORMATS = "IdbSqliteOnDiskRollout:stage/UseSqliteForNewStores"
_INDEXED_DB = ("IndexedDB/*", "WebStorage/*/IndexedDB/*")


def lock_path(directory: Path) -> Path:
    """The file that a lease's guard and browser hold an `flock` on."""
    return directory / OWN_FOLDER / "lock"


def family_of(directory: Path) -> str | None:
    if _has_any(directory, _FIREFOX_MARKS):
        return "firefox"
    if _has_any(directory, _CHROMIUM_MARKS) or profile_folders(directory):
        return "chromium"
    return None


def is_profile_folder(path: Path) -> bool:
    return _has_any(path, _PROFILE_MARKS)


def directory_around(path: Path) -> Path | None:
    """The browser's directory of which `path` is only a part, such as `Default` or something inside it."""
    if _is_top(path):
        return None
    path = path.resolve()
    for folder in (path, *path.parents):
        if _has_any(folder, (".parentlock",)):
            return folder
        # The headless shell leaves no mark at the top.
        if is_profile_folder(folder) and (
            folder.name == "Default" or _has_any(folder.parent, _CHROMIUM_MARKS)
        ):
            return folder.parent
    if not is_profile_folder(path):
        return None
    return path.parent.parent if path.name == "Network" else path.parent


def directories_inside(path: Path) -> list[Path] | None:
    """If `path` holds browsers' directories rather than being one: those that it is seen to hold."""
    if _is_top(path):
        return None
    with os.scandir(path) as entries:
        children = sorted(Path(entry) for entry in entries if entry.is_dir() and entry.name != OWN_FOLDER)
    found = [child for child in children if _is_top(child) or _has_any(child, (_FIREFOX_LIST,))]
    found = found or [c for c in children if not is_profile_folder(c) and is_profile_folder(c / "Default")]
    return found if found or _has_any(path, (_FIREFOX_LIST,)) else None


def is_everyday_chrome(directory: Path) -> bool:
    """Whether Google Chrome opens it by default. Since version 136, it cannot be driven there."""
    home = Path(os.path.expanduser("~"))
    moved = filter(None, map(os.environ.get, ("CHROME_CONFIG_HOME", "XDG_CONFIG_HOME")))
    roots = [*map(Path, moved), home / ".config", home / ".var/app/com.google.Chrome/config"]
    usual = [
        root / f"google-chrome{channel}"
        for root in roots
        for channel in ("", "-beta", "-unstable", "-canary")
    ]
    usual += [
        home / f"Library/Application Support/Google/Chrome{channel}"
        for channel in ("", " Beta", " Dev", " Canary")
    ]
    return os.path.realpath(directory) in map(os.path.realpath, usual)


def profile_folders(directory: Path) -> list[Path]:
    """Chromium's `Default`, `Profile 1` and so on, under whatever names they were given."""
    with os.scandir(directory) as entries:
        folders = [Path(entry) for entry in entries if entry.is_dir() and entry.name != OWN_FOLDER]
    # A folder that we may not look into could be one, and must not pass for unused.
    return sorted(path for path in folders if is_profile_folder(path) or _is_closed(path))


def last_used_folder(directory: Path) -> Path:
    name = lookup(read_settings(directory / "Local State"), "profile", "last_used")
    holds_account = (
        isinstance(name, str) and is_folder_name(name) and name not in ("Guest Profile", "System Profile")
    )
    return directory / (name if holds_account else FIRST_FOLDER)


def is_folder_name(name: str) -> bool:
    return name not in ("", ".", "..", OWN_FOLDER) and "/" not in name and name.isprintable()


def cookies_path(folder: Path) -> Path:
    """Builds differ on where it is. With both present, the one in use is the one written last."""
    present = [path for path in (folder / "Network" / "Cookies", folder / "Cookies") if os.path.exists(path)]
    return max(present, key=os.path.getmtime, default=folder / "Cookies")


def open_regular(path: Path) -> BinaryIO:
    """Open for reading, refusing a FIFO or a device, which could block or never end."""
    fd = open_without_waiting(path, follow_links=True)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(0, "Not a regular file", str(path))
    return open(fd, "rb")


def read_start(path: Path, size_bytes: int) -> bytes:
    """The first bytes of a file that is only a hint: empty if it cannot be read."""
    try:
        with open_regular(path) as file:
            return file.read(min(size_bytes, os.fstat(file.fileno()).st_size))
    except OSError:
        return b""


def read_settings(path: Path) -> dict[str, Any] | None:
    """One of Chromium's JSON files. None if it is missing, broken or over `MAX_JSON_BYTES`."""
    try:
        text = read_start(path, MAX_JSON_BYTES).decode("utf-8-sig")
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def lookup(settings: Any, *keys: str) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def _is_top(path: Path) -> bool:
    return _has_any(path, _FIREFOX_MARKS + _CHROMIUM_MARKS)


def _has_any(folder: Path, names: tuple[str, ...]) -> bool:
    return any(os.path.lexists(f"{folder}/{name}") for name in names)


def _is_closed(folder: Path) -> bool:
    return folder.name != "lost+found" and not os.access(folder, os.X_OK, effective_ids=True)


def storage_features_needed(folder: Path) -> list[str]:
    """Those to switch on for this profile folder. All the others must be off."""
    needed = []
    if (folder / "LocalStorage").is_file() and not (folder / "Local Storage/leveldb/CURRENT").exists():
        needed.append("DomStorageSqlite")
    stores = [path for path in indexed_db_stores(folder) if path.suffix != ".blob"]
    in_leveldb = [
        path.suffix == ".leveldb" for path in stores if path.suffix == ".leveldb" or _has_data(path)
    ]
    if not all(in_leveldb):
        needed.append(_BOTH_FORMATS if any(in_leveldb) else "IdbSqliteBackingStore")
    return needed


def indexed_db_stores(folder: Path) -> list[Path]:
    return [path for pattern in _INDEXED_DB for path in sorted(folder.glob(pattern))]


def feature_name(feature: str) -> str:
    """Without what a command line may add: `*Name<Trial.Group:parameter/value`."""
    return re.split(r"[<.:]", feature.strip().removeprefix("*"))[0]


def _has_data(path: Path) -> bool:
    return not path.name.startswith(".") and (path.is_file() or any(path.glob("*")))
