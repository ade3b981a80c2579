"""Settings of a browser's own that make it forget a login, however it is launched."""

import re
from pathlib import Path

from profilelease.browsers import layout
from profilelease.core.health import Condition, Finding

_BLOCK, _UNTIL_EXIT = 2, 4  # Chromium's content settings
_FIREFOX_SETTING = re.compile(r'^user_pref\("([\w.]+)", *(true|false)\)', re.MULTILINE)


def findings(directory: Path, family: str | None) -> list[Finding]:
    return _of_firefox(directory) if family == "firefox" else _of_chromium(directory)


def _of_chromium(directory: Path) -> list[Finding]:
    found = []
    for folder in layout.profile_folders(directory):
        settings = layout.read_settings(folder / "Preferences")
        rule = layout.lookup(settings, "profile", "default_content_setting_values", "cookies")
        if rule in (_BLOCK, _UNTIL_EXIT):
            found.append(_finding(repr(folder.name), "chrome://settings/content/siteData"))
    return found


def _of_firefox(directory: Path) -> list[Finding]:
    texts = (layout.read_start(directory / name, layout.MAX_JSON_BYTES) for name in ("prefs.js", "user.js"))
    settings = dict(_FIREFOX_SETTING.findall(b"\n".join(texts).decode(errors="replace")))
    clears = (
        settings.get("privacy.sanitize.sanitizeOnShutdown") == "true"
        and settings.get("privacy.clearOnShutdown_v2.cookiesAndStorage") != "false"
    )
    is_private = settings.get("browser.privatebrowsing.autostart") == "true"
    return [_finding("Firefox", "about:preferences#privacy")] if clears or is_private else []


def _finding(who: str, page: str) -> Finding:
    text = f"{who} is set not to keep what sites store, so a login is lost unless its site is an exception."
    return Finding("forgets_logins", Condition.FREE, text, f"Change that at {page}.")
