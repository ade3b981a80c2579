"""Whether a browser can open a directory without destroying its login."""

import os
from collections.abc import Mapping
from pathlib import Path

import apsw

from profilelease.browsers import cookie_db, last_use, layout
from profilelease.browsers.builds import Build
from profilelease.host import keyring, machine
from profilelease.protocol.errors import BrowserUnavailable

# An encrypted cookie's first bytes tell which key it needs. "v10" is the fixed key on Linux.
_KEY_STORES = {b"v11": "keyring", b"v12": "keyring", b"v20": "windows"}
_NEWEST_KNOWN_MAJOR, _ITS_COOKIE_SCHEMA = 156, 24
_BRAND_KEYS = {"brave": "Brave", "edge": "Edge", "vivaldi": "Vivaldi"}  # each adds its own to Local State
_DESKTOP_VARIABLES = (  # by which Chromium chooses a keyring, and reaches it
    "DBUS_SESSION_BUS_ADDRESS",
    "DESKTOP_SESSION",
    "GNOME_DESKTOP_SESSION_ID",
    "KDE_FULL_SESSION",
    "KDE_SESSION_VERSION",
    "XDG_CURRENT_DESKTOP",
)


def key_store_of(directory: Path, pin: str | None = None) -> str:
    """One of "basic", "keyring" (the desktop's), "windows" and "unknown".

    A pin stays, except that "basic" gives way to "keyring", which reads the cookies of both.
    """
    if pin not in (None, "basic"):
        return pin
    try:
        summaries = _summaries(directory)
    except BrowserUnavailable:  # damage is inspection's to report, and `check_launch` looks again
        return pin or ("unknown" if machine.is_macos() else "basic")
    if pin:
        return "keyring" if _evident_key_store(directory, summaries) == "keyring" else pin
    # On macOS the Keychain's key and the fixed one both write "v10", and the wrong one wipes the cookies.
    in_doubt = machine.is_macos() and any(summary.prefixes for summary in summaries)
    return _evident_key_store(directory, summaries) or ("unknown" if in_doubt else "basic")


def check_launch(
    directory: Path, build: Build, *, key_store: str, brand: str | None, chosen: bool = False
) -> None:
    """Raises BrowserUnavailable, and touches nothing.

    `key_store` and `brand` are the profile's pins. `chosen`: a person pinned `build` to this profile.
    """
    family = layout.family_of(directory)
    if family is None:
        return
    if key_store == "unknown":
        raise BrowserUnavailable(
            f"Refusing to open {str(directory)!r}, which could lose its login: on macOS nothing tells whether its "
            "cookies need the Keychain. Nothing was changed. Add a new profile, and log in there with "
            "`profilelease open NAME`."
        )
    conflict = _build_conflict(directory, family, build, brand)
    if conflict is None and family == "chromium":
        conflict = _cookie_conflict(directory, build, key_store, chosen)
    # With a brand, our own browsers have had it.
    if conflict is None and brand is None and _is_from_a_mac(directory):
        conflict = "its cookies are encrypted with a key that is not here, as those from a Mac are"
    if conflict:
        raise BrowserUnavailable(
            f"Refusing to open {str(directory)!r} with {build.brand} {build.version}, which could lose its "
            f"login: {conflict}. Nothing was changed. Open it where it was made, or pin a browser that "
            "matches with `profilelease set NAME --browser PATH`."
        )


def check_environment(key_store: str, environment: Mapping[str, str]) -> None:
    """`check_launch` judged our own environment. A launcher may give the browser another."""
    differing = [name for name in _DESKTOP_VARIABLES if environment.get(name) != os.environ.get(name)]
    if key_store == "keyring" and differing:
        raise BrowserUnavailable(
            f"Refusing to launch with an environment that drops or changes {', '.join(differing)}: the browser "
            "could miss the desktop's keyring, and wipe the login. Nothing was changed. Pass them on, as with "
            "env={**os.environ, ...}."
        )
    if key_store == "keyring":  # it may have died since
        _check_keyring()


def _check_keyring() -> None:
    """Without its keyring, Chromium quietly takes the fixed key and drops what that does not open."""
    if why := keyring.why_out_of_reach():
        raise BrowserUnavailable(
            f"Refusing to launch, which would wipe the login: its cookies need the desktop's 'keyring' key store, "
            f"and only 'basic' is within reach, because {why}. Nothing was changed. Run this in a desktop session "
            "whose keyring is running and unlocked."
        )


def _build_conflict(directory: Path, family: str, build: Build, brand: str | None) -> str | None:
    if family != build.family:
        return f"it is a {family.title()} profile"
    if brand not in (None, build.brand):
        return f"it was made with {brand}"
    state = layout.read_settings(directory / "Local State") or {}
    makers = [name for key, name in _BRAND_KEYS.items() if key in state]
    if brand is None and makers and not any(name in build.brand for name in makers):
        return f"it was made with {makers[0]}"
    version = last_use.browser_version(directory)
    if version and _major(version) > _major(build.version):  # formats change only with the major version
        return f"it was last written by the newer version {version}"
    return None


def _cookie_conflict(directory: Path, build: Build, key_store: str, chosen: bool) -> str | None:
    summaries = _summaries(directory)
    schema = max((summary.needs_schema or 0 for summary in summaries), default=0)
    if schema > _ITS_COOKIE_SCHEMA and _major(build.version) <= _NEWEST_KNOWN_MAJOR:
        return f"its cookies are in schema {schema}, and this browser reads at most {_ITS_COOKIE_SCHEMA}"
    made_with = _evident_key_store(directory, summaries)
    if made_with not in (None, key_store):
        return f"its cookies need the {made_with!r} key store, not {key_store!r}"
    if made_with == "windows":
        return "its cookies are encrypted for a Windows account, whose key is not here"
    if made_with == "keyring" and build.headless_shell:
        return "its cookies need the desktop's 'keyring' key store, and only 'basic' is within reach"
    if made_with == "keyring":
        _check_keyring()
    if made_with == "keyring" and not chosen:  # not even a recorded brand tells who wrote them since
        return "each brand has its own key in the keyring, and nothing tells which one encrypted its cookies"
    return None


def _is_from_a_mac(directory: Path) -> bool:
    paths = map(layout.cookies_path, layout.profile_folders(directory))
    return not machine.is_macos() and any(
        b"v10" in summary.prefixes and cookie_db.has_another_key(path)
        for path, summary in zip(paths, _summaries(directory), strict=True)
    )


def _evident_key_store(directory: Path, summaries: list[cookie_db.Summary]) -> str | None:
    """None where any would do: "v10" cookies stay readable beside a keyring."""
    prefixes = {prefix for summary in summaries for prefix in summary.prefixes}
    if prefixes and layout.lookup(
        layout.read_settings(directory / "Local State"), "os_crypt", "encrypted_key"
    ):
        return "windows"
    return next((store for prefix, store in _KEY_STORES.items() if prefix in prefixes), None)


def _summaries(directory: Path) -> list[cookie_db.Summary]:
    try:
        folders = layout.profile_folders(directory)
        return [cookie_db.summarise(layout.cookies_path(folder)) for folder in folders]
    except (OSError, apsw.Error) as error:
        raise BrowserUnavailable(
            f"Cannot read the cookies in {str(directory)!r} ({type(error).__name__}). "
            "Run `profilelease doctor` on it."
        ) from None


def _major(version: str) -> int:
    return int(version.partition(".")[0])
