"""Finding a browser, and learning which build it is: its version, whether it is a snap, and whom it calls."""

import contextlib
import os
import re
import shutil
import zlib
from pathlib import Path

import msgspec

from profilelease.browsers.layout import read_start
from profilelease.host import machine, spawning
from profilelease.host.files import make_private_dir, write_atomically
from profilelease.protocol.errors import BrowserUnavailable

_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome-stable",
    "google-chrome",
    "chrome",
    "microsoft-edge",
    "brave-browser",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "chromium-headless-shell",
    "chrome-headless-shell",
)
_PLAYWRIGHT_DOWNLOADS = (
    "chromium-*/chrome-linux*/chrome",
    "chromium-*/chrome-mac*/*.app/Contents/MacOS/*",
    "chromium_headless_shell-*/*/chrome-headless-shell",
    "chromium_headless_shell-*/*/headless_shell",
)
_INSTALL = "Install one with `apt install chromium` or `playwright install chromium`"
_VERSION_LINE = re.compile(r"^([A-Za-z][A-Za-z ]*?)[ /](\d{1,4}(?:\.\d{1,6}){1,3})", re.MULTILINE)
_VERSION_TIMEOUT_S = 20
_MAX_SCRIPT_BYTES = 64 << 10
_MAX_WRAPPERS = 3
_SMALLEST_BROWSER_BYTES = 50 << 20  # anything less only starts a browser, and outlives its upgrades

# Ubuntu's Chromium is a snap. What is said of snaps here is from snapd's documentation.
_MAX_SNAP_SCRIPT_BYTES = 16 << 10
_REMOVABLE_MEDIA = ("/media", "/mnt", "/run/media")

# What browsers call of their own accord, whatever their flags say. Each with its subdomains.
_VENDORS_HOSTS = (
    # Chromium and Chrome: updates, push messages, sign-in, search, dictionaries, safe browsing and DNS.
    "update.googleapis.com",
    "clients2.google.com",
    "clients2.googleusercontent.com",
    "chromewebstore.googleapis.com",
    "dl.google.com",
    "gvt1.com",
    "gvt2.com",
    "android.clients.google.com",
    "mtalk.google.com",
    "accounts.google.com",
    "www.google.com",
    "gstatic.com",
    "safebrowsing.googleapis.com",
    "passwordsleakcheck-pa.googleapis.com",
    "content-autofill.googleapis.com",
    "optimizationguide-pa.googleapis.com",
    "dns.google",
    # Edge
    "edge.microsoft.com",
    "edge.skype.com",
    "cdp.microsoft.com",
    "data.microsoft.com",
    "smartscreen.microsoft.com",
    "msedge.net",
    "www.bing.com",
    # Brave
    "brave.com",
)


class Build(msgspec.Struct, frozen=True):
    path: Path
    family: str  # "chromium" or "firefox"
    brand: str
    version: str
    headless_shell: bool
    snap: bool = False


def find_browser(wanted: str | None) -> Path:
    """A snap is the last resort. Links are not followed: it decides what to run from the name it was called by."""
    if wanted:
        found = shutil.which(os.path.expanduser(wanted))
        if found is None:
            raise BrowserUnavailable(
                f"The browser {wanted[:300]!r} is not an executable file, nor on PATH. {_INSTALL}, or name another."
            )
    else:
        installed = list(filter(None, map(shutil.which, _NAMES)))
        unconfined = next((each for each in installed if not is_snap(Path(each))), None)
        found = unconfined or _playwright_download() or next(iter(installed), None)
        if found is None:
            raise BrowserUnavailable(f"No Chromium was found. {_INSTALL}, or set PROFILELEASE_BROWSER.")
    return Path(found).absolute()


def identify_build(path: Path, cache_dir: Path) -> Build:
    """Runs `--version` only when the files behind `path` have changed, or cannot be found."""
    stamp = _stamp(path)
    cache = cache_dir / f"build-{zlib.crc32(os.fsencode(path)):08x}"
    cached_stamp, _, cached_line = read_start(cache, 64 << 10).decode(errors="replace").partition("\n")
    match = _VERSION_LINE.match(cached_line) if stamp == cached_stamp and cached_line.endswith("\n") else None
    if match is None:
        match = _ask_version(path)
        if stamp:
            with contextlib.suppress(OSError):  # it only saves time
                make_private_dir(cache_dir)
                write_atomically(cache, f"{stamp}\n{match[0]}\n".encode(), durable=False)
    brand, version = match.groups()
    is_firefox = re.search("firefox|librewolf|waterfox|camoufox", brand, re.IGNORECASE)
    is_shell = any(re.search("headless.shell", file.name) for file in _files_behind(path))
    return Build(path, "firefox" if is_firefox else "chromium", brand, version, is_shell, is_snap(path))


def _playwright_download() -> str | None:
    cache = machine.cache_folder()
    root = Path(os.environ.get("PLAYWRIGHT_BROWSERS_PATH") or f"{cache}/ms-playwright").expanduser()
    for pattern in _PLAYWRIGHT_DOWNLOADS:
        found = [str(path) for path in root.glob(pattern) if os.access(path, os.X_OK)]
        if found:
            return max(found, key=lambda path: [int(number) for number in re.findall(r"\d+", path)])
    return None


def _ask_version(path: Path) -> re.Match[str]:
    try:
        output = spawning.output_of([str(path), "--version"], _VERSION_TIMEOUT_S)
    except OSError as error:
        raise BrowserUnavailable(
            f"Cannot run the browser {str(path)!r}: {error.strerror}. {_INSTALL}."
        ) from None
    match = _VERSION_LINE.search(output.decode(errors="replace"))
    if match is None:
        raise BrowserUnavailable(
            f"{str(path)!r} did not answer --version as a browser does. Run that to see why. {_INSTALL}."
        )
    return match


def _stamp(path: Path) -> str | None:
    """Changes with any upgrade. None if no browser binary was found to tie it to."""
    try:
        files = [file.stat() for file in _files_behind(path)]
    except OSError:
        return None
    if not any(file.st_size >= _SMALLEST_BROWSER_BYTES for file in files):
        return None
    return " ".join(f"{file.st_dev}:{file.st_ino}:{file.st_size}:{file.st_ctime_ns}" for file in files)


def _files_behind(path: Path, depth: int = _MAX_WRAPPERS) -> list[Path]:
    """The file itself and, if it is a wrapper script, the programs that it hands its arguments to."""
    real = Path(os.path.realpath(path))
    if depth == 0 or read_start(real, 2) != b"#!":
        return [real]
    script = re.sub("[\"'{}]", "", os.fsdecode(read_start(real, _MAX_SCRIPT_BYTES)))
    variables: dict[str, str] = {}

    def expand(word: str) -> str:  # a variable that is computed is, by custom, the script's own folder
        return re.sub(r"\$(\w+)", lambda match: variables.get(match[1], str(real.parent)), word)[:4096]

    for name, value in re.findall(r"^(?:export )?(\w+)=([\w$/.-]+)$", script, re.MULTILINE):
        variables[name] = expand(value)
    words = {expand(word) for line in script.splitlines() if "$@" in line for word in line.split()}
    programs = sorted(word for word in words if word.startswith("/") and os.path.isfile(word))
    return [real, *(file for program in programs for file in _files_behind(Path(program), depth - 1))]


def is_snap(program: Path) -> bool:
    """A snap's command is a link to `snap` itself. Ubuntu's chromium-browser is a script that runs that link."""
    real = Path(os.path.realpath(program))
    start = read_start(real, _MAX_SNAP_SCRIPT_BYTES)
    return real.name == "snap" or (start.startswith(b"#!") and b"exec /snap/bin/" in start)


def snap_can_use(directory: Path) -> bool:
    """A snap may use the user's home, but for the hidden folders at its top. Its /tmp is not ours."""
    real, home = Path(os.path.realpath(directory)), os.path.realpath(os.path.expanduser("~"))
    if real.is_relative_to(home):
        return not str(real.relative_to(home)).startswith(".")
    return any(map(real.is_relative_to, _REMOVABLE_MEDIA))


def snap_refusal(program: Path, directory: Path) -> str:
    return (
        f"The browser {str(program)!r} is a snap, which may not use {str(directory)!r}. Install one that is not, "
        "with `playwright install chromium` or from Google Chrome's own package, and name no snap in "
        "PROFILELEASE_BROWSER or --browser."
    )


def is_vendors_host(host: str) -> bool:
    return any(f".{host}".endswith(f".{each}") for each in _VENDORS_HOSTS)
