"""How Chromium is launched: over a pipe, behind the gate, and with nothing to restore."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from profilelease.browsers import builds, layout, own_proxies
from profilelease.browsers.builds import Build, find_browser, identify_build
from profilelease.browsers.layout import FIRST_FOLDER, is_folder_name, last_used_folder
from profilelease.core.launch_flags import read_switches, refuse_rerouting
from profilelease.host import machine
from profilelease.protocol.errors import BrowserUnavailable

__all__ = ["Build", "command_line", "debugging_port", "find_browser", "identify_build"]

_ALWAYS = (
    "--remote-debugging-pipe",
    # No way round the gate: not for loopback, DNS, QUIC or WebRTC (the headless shell has its own flag).
    "--proxy-bypass-list=<-loopback>",
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    # Less traffic that is not the account's, and no prompts.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-first-run",
    "--no-default-browser-check",
    "--hide-crash-restore-bubble",
    # Without it, a busy page's localStorage can take minutes to reach the disk.
    "--enable-aggressive-domstorage-flushing",
    # Only some launchers pass it, and the trials that it switches off can change how data is stored.
    "--disable-field-trial-config",
)
_QUIET_FEATURES = (
    "AutofillServerCommunication",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "Translate",
)
# While a service worker starts, this fetches its page ahead of need, in a request that `Fetch` does not show.
_UNSEEN_FEATURES = ("ServiceWorkerAutoPreload",)
# The address bar's popups are web pages, loaded at each start. With no window, that is a process for nothing.
ADDRESS_BAR_FEATURES = ("WebUIOmniboxAimPopup", "WebUIOmniboxPopup")
# A launcher's flags that would undo ours. Those whose loss would change where traffic goes are refused first.
_DROPPED = re.compile(
    r"proxy-.*|no-proxy-server|host-(resolver-)?rules|(enable|origin-to-force)-quic.*|.*webrtc-ip-handling-policy"
    r"|remote-debugging-.*|remote-allow-origins"
    r"|password-store|use-mock-keychain|(disable|enable)-(cookie-encryption|encryption-selection)"
    r"|restore-last-session|app|app-id|homepage|no-startup-window|user-data-dir|(en|dis)able-features"
    r"|profile-directory|ignore-profile-directory-if-not-exists|enable-field-trial-config|force-fieldtrial.*"
)
# Those that run without being asked: video calls, and text to speech.
_BUILT_IN_EXTENSIONS = ("nkeimhogjdpnpccoofpliimaahmaaome", "neajdppkdcdipfabeoofebfddakdcjhd")

# Chromium makes a socket some 50 bytes below TMPDIR, and a socket's path may have 107.
_MAX_TMPDIR_BYTES = 56
_USERS_FOLDERS = {"XDG_CONFIG_HOME": ".config", "XDG_CACHE_HOME": ".cache"}

NO_SANDBOX = (
    "Its sandbox needs user namespaces, which are off for this user, as they are in a default container. Allow "
    "them, or install the chromium-sandbox package, or set PROFILELEASE_SANDBOX=off to run it without a sandbox."
)
# What a browser writes to stderr, and the cure.
_CURES = {
    r"No usable sandbox|Failed to move to new namespace|SUID sandbox helper binary|/credentials\.cc": NO_SANDBOX,
    r"Failed to create socket directory": "It has no folder for temporary files. Make /tmp writable, or set TMPDIR "
    f"to a writable folder whose path has at most {_MAX_TMPDIR_BYTES} characters.",
    r"Missing X server|cannot open display": "It found no display for its window. Set DISPLAY, or run it headless.",
}


def command_line(
    build: Build,
    directory: Path,
    *,
    http_port: int,
    websocket_port: int,
    unwatched_port: int,
    headless: bool | None,
    launcher_args: list[str],
    key_store: str,
    sandbox: bool = True,
    has_proxy: bool = False,
) -> list[str]:
    """The whole command, program first. With `headless=None`, the launcher's arguments decide."""
    if build.family != "chromium":
        raise BrowserUnavailable(
            f"{build.brand} cannot be driven over CDP. Launch it yourself with the lease's "
            "user_data_dir and proxy_url, or pin a Chromium to the profile."
        )
    if build.headless_shell and headless is False:
        raise BrowserUnavailable(
            f"{str(build.path)!r} cannot show a window. Pin a full Chromium to the profile."
        )
    if build.snap and not builds.snap_can_use(directory):
        raise BrowserUnavailable(builds.snap_refusal(build.path, directory))
    switches = read_switches(launcher_args)
    for name, value in switches:
        _refuse_other_directory(name, value, directory)
    refuse_rerouting(switches, "127.0.0.1", unwatched_port, has_proxy=has_proxy)

    kept = {name: value for name, value in switches if not _DROPPED.fullmatch(name)}
    if headless is not None:
        kept.pop("headless", None)
    folder = _choose_folder(build, directory, dict(switches).get("profile-directory"))
    own_proxies.refuse(build, folder, switches)
    kept |= _features(switches, folder, has_window=not (headless or "headless" in kept))

    http, websockets = (f"socks5://127.0.0.1:{port}" for port in (http_port, websocket_port))
    flags = [
        *(f"--{name}={value}" if value else f"--{name}" for name, value in kept.items()),
        *_ALWAYS,
        f"--user-data-dir={directory.absolute()}",
        f"--profile-directory={folder.name}",
        f"--proxy-server=http={http};https={http};socks={websockets}",
        *_key_store_flags(key_store),
        *(["--headless"] if headless else []),
        *([] if sandbox and not machine.is_root() else ["--no-sandbox"]),  # root cannot have one
    ]
    return [str(build.path), *dict.fromkeys(flags), "about:blank"]


def asks_for_port(launcher_args: list[str]) -> bool:
    return "remote-debugging-port" in dict(read_switches(launcher_args))


def debugging_port(launcher_args: list[str]) -> int | None:
    """The port on which a launcher expects the browser. 0 leaves the choice to us."""
    asked = dict(read_switches(launcher_args)).get("remote-debugging-port")
    if asked and not (re.fullmatch(r"[0-9]{1,5}", asked) and int(asked) <= 65535):
        raise BrowserUnavailable(
            f"The launcher asked for the debugging port {asked!r}. Give a number up to 65535, or 0."
        )
    return int(asked) if asked else None


def is_headless(build: Build, command: list[str]) -> bool:
    return build.headless_shell or "headless" in dict(read_switches(command[1:]))


def is_users_extension(url: str) -> bool:
    scheme, _, rest = url.partition("://")
    return scheme == "chrome-extension" and rest.partition("/")[0] not in _BUILT_IN_EXTENSIONS


def folder_of(command: list[str]) -> Path:
    """The profile folder that one of our command lines opens."""
    switches = dict(read_switches(command[1:]))
    return Path(switches["user-data-dir"], switches["profile-directory"])


def _choose_folder(build: Build, directory: Path, asked: str | None) -> Path:
    folder = directory / asked if asked else last_used_folder(directory)
    if build.headless_shell and folder.name != FIRST_FOLDER:
        raise BrowserUnavailable(
            f"The {'launcher asked for' if asked else 'browser last used'} the profile folder {folder.name!r}, "
            f"but the headless shell can open only {FIRST_FOLDER!r}, which may hold another account. Pin a full "
            f"Chromium with `profilelease set NAME --browser PATH`, or pass --profile-directory={FIRST_FOLDER}."
        )
    return folder


def _features(switches: list[tuple[str, str]], folder: Path, *, has_window: bool) -> dict[str, str]:
    """Chromium reads only the last of a repeated flag, so the lists are joined."""
    needed = layout.storage_features_needed(folder)
    unneeded = sorted({*layout.STORAGE_FEATURES} - {*map(layout.feature_name, needed)})
    unneeded += _UNSEEN_FEATURES if has_window else (*_UNSEEN_FEATURES, *ADDRESS_BAR_FEATURES)
    joined = {}
    for flag, ours in {"enable-features": needed, "disable-features": [*_QUIET_FEATURES, *unneeded]}.items():
        theirs = [item for name, value in switches if name == flag for item in value.split(",") if item]
        theirs = [item for item in theirs if layout.feature_name(item) not in layout.STORAGE_FEATURES]
        joined[flag] = ",".join(dict.fromkeys([*theirs, *ours]))
    return {flag: features for flag, features in joined.items() if features}


def _refuse_other_directory(name: str, value: str, directory: Path) -> None:
    other_directory = name == "user-data-dir" and os.path.realpath(value) != os.path.realpath(directory)
    other_folder = name == "profile-directory" and value and not is_folder_name(value)
    if other_directory or other_folder or name in ("temp-profile", "guest", "profile-email"):
        raise BrowserUnavailable(
            f"The launcher asked for another directory (--{name} {value!r}), but the lease is on "
            f"{str(directory)!r}. Give it the lease's user_data_dir."
        )


def _key_store_flags(key_store: str) -> list[str]:
    if key_store == "basic":
        return ["--password-store=basic", "--use-mock-keychain"]
    return []  # the desktop's keyring, which Chromium picks as it did when it made the profile


def workable_environment(environment: Mapping[str, str], spare: Path) -> dict[str, str]:
    """The environment without what would stop Chromium. `spare` stands in for a user's home that is not writable."""
    mended = dict(environment)
    if machine.is_macos():  # there it asks the system for these folders
        return mended
    temporary = mended.get("TMPDIR", "")
    if len(os.fsencode(temporary)) > _MAX_TMPDIR_BYTES or not os.access(temporary, os.W_OK):
        mended.pop("TMPDIR", None)
    for name, default in _USERS_FOLDERS.items():
        if not _can_be_written(Path(mended.get(name) or Path(mended.get("HOME") or "/", default))):
            mended[name] = str(spare / default)
    return mended


def cure_for(stderr: str) -> str | None:
    return next((cure for pattern, cure in _CURES.items() if re.search(pattern, stderr)), None)


def _can_be_written(folder: Path) -> bool:
    return os.access(next(each for each in (folder, *folder.parents) if os.path.lexists(each)), os.W_OK)
