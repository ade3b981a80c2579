"""The proxies that a browser would choose by itself.

An extension and a managed policy outrank the command line, so their traffic would avoid the gate. The
profile's own setting does not, and is lost.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from profilelease.browsers.builds import Build
from profilelease.browsers.layout import MAX_JSON_BYTES, lookup, profile_folders, read_settings, read_start
from profilelease.core.launch_flags import Switches
from profilelease.core.records import Condition, Finding
from profilelease.protocol.errors import BrowserUnavailable

# By the start of the brand. The first that fits counts.
POLICY_ROOTS = {
    "Google Chrome for Testing": ("/etc/opt/chrome_for_testing",),
    "Google Chrome": ("/etc/opt/chrome",),
    "Microsoft Edge": ("/etc/opt/edge",),
    "Brave": ("/etc/brave",),
    "": ("/etc/chromium", "/etc/chromium-browser"),
}
_POLICIES = (
    "ProxySettings",
    "ProxyMode",
    "ProxyServerMode",
    "ProxyServer",
    "ProxyPacUrl",
    "ProxyOverrideRules",
)
# Of an extension's `location`: the browser's own two kinds, and one that runs only while a flag names it.
_NOT_INSTALLED = (5, 10, 8)
_PIN = "pin the proxy with `profilelease set NAME --proxy URL`"


def refuse(build: Build, folder: Path, switches: Switches) -> None:
    """Before a launch on that profile folder."""
    refuse_named_extensions(switches)
    if build.headless_shell:  # it has neither extensions nor policies
        return
    if not any(
        flag == "disable-extensions" or (flag == "disable-extensions-except" and value)
        for flag, value in switches
    ):
        for problem, advice in _installed(folder):
            raise BrowserUnavailable(f"{problem} {advice}")
    roots = next(roots for brand, roots in POLICY_ROOTS.items() if build.brand.startswith(brand))
    for file in (file for root in roots for file in Path(root, "policies/managed").glob("*")):
        if policy := next((name for name in _POLICIES if _has(file, name)), None):
            raise BrowserUnavailable(
                f"The policy {policy} in {str(file)!r} sets the browser's proxy, so its traffic would avoid the "
                f"gate. Remove that policy or use another browser, and {_PIN}."
            )


def refuse_named_extensions(switches: Switches) -> None:
    for flag, value in switches:
        if flag in ("load-extension", "disable-extensions-except"):
            for path in filter(None, map(str.strip, value.split(","))):
                refuse_extension(path)


def refuse_extension(path: str) -> None:
    """Before the browser is told to load that folder."""
    if _may_set_proxy(Path(path)):
        raise BrowserUnavailable(f"{_would_escape(path)} Leave it out, and {_PIN}.")


def findings(directory: Path, *, pinned: bool) -> Iterator[Finding]:
    for folder in profile_folders(directory):
        for problem, advice in _installed(folder):
            text = f"{problem} A lease refuses the launch, or with extensions off goes without that proxy."
            yield Finding("proxy_extension", Condition.FREE, text, advice)
        mode = lookup(read_settings(folder / "Preferences"), "proxy", "mode")
        if mode in ("fixed_servers", "pac_script", "auto_detect") and not pinned:
            text = f"The settings of {folder.name!r} name a proxy, which a lease does not use."
            yield Finding("proxy_setting", Condition.FREE, text, f"To keep the account's address, {_PIN}.")


def _would_escape(extension: str) -> str:
    return (
        f"The extension {extension!r} may set the browser's proxy, and its traffic would then avoid the gate."
    )


def _installed(folder: Path) -> Iterator[tuple[str, str]]:
    """For each that is turned on and can set the proxy, what is wrong and what to do."""
    entries: dict[str, dict[str, Any]] = {}
    for file in ("Preferences", "Secure Preferences"):
        found = lookup(read_settings(folder / file), "extensions", "settings")
        for name, entry in found.items() if isinstance(found, dict) else ():
            entries[name] = entries.get(name, {}) | (entry if isinstance(entry, dict) else {})
    for name, entry in entries.items():
        if entry.get("state") == 0 or entry.get("disable_reasons"):
            continue
        path = folder / "Extensions" / str(entry.get("path"))  # an unpacked one's is absolute
        if entry.get("location") not in _NOT_INSTALLED and _may_set_proxy(path):
            cure = "Remove it or turn it off, in a browser that you start on the directory yourself"
            yield _would_escape(str(path)), f"{cure}, and {_PIN}."
        elif any(lookup(entry, kind, "proxy") for kind in ("preferences", "regular_only_preferences")):
            # Chromium obeys what an extension has set even when it does not load that extension.
            yield (
                f"The extension {str(path)!r} has left a proxy setting behind, which would avoid the gate.",
                f"Delete {name!r} under extensions.settings in the Preferences and Secure Preferences of "
                f"{str(folder)!r}, and {_PIN}.",
            )


def _may_set_proxy(extension: Path) -> bool:
    """Chromium never grants this permission later, so the manifest has it."""
    return "\0" not in str(extension) and _has(extension / "manifest.json", "proxy", within="permissions")


def _has(file: Path, word: str, within: str | None = None) -> bool:
    """Chromium allows comments in these files. One that is not JSON to us is searched as text."""
    if (settings := read_settings(file)) is None:
        text = re.sub(rb"(?m)^[ \t]*//.*", b"", read_start(file, MAX_JSON_BYTES))
        return f'"{word}"'.encode() in text
    words = settings.get(within) if within else settings
    return isinstance(words, list | dict) and word in words
