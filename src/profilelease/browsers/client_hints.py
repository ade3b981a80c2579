"""The client hints that go with a User-Agent, as Chromium would make them if it were its own.

Its `--user-agent` flag leaves the plain hints as they were, and blanks the detailed ones.
"""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from profilelease.core.records import BrowserKind, Identity
from profilelease.host import machine

# By the name in `--version`. Other builds name only Chromium.
_BRANDS = {"Google Chrome": "Google Chrome", "Microsoft Edge": "Microsoft Edge", "Brave Browser": "Brave"}
_PLATFORMS = {"Android": "Android", "Windows": "Windows", "Macintosh": "macOS", "CrOS": "Chrome OS"}
# Chromium adds a made-up brand. The major version chooses its name, its version and its place in the list.
_MADE_UP_CHARACTERS = " (:-./);=?_"
_MADE_UP_VERSIONS = ("8", "99", "24")


def metadata(identity: Identity, browser: BrowserKind) -> dict[str, Any] | None:
    """CDP's `UserAgentMetadata`. None if it is not Chromium's User-Agent, since no other browser sends hints."""
    user_agent = identity.user_agent or ""
    if not (found := re.search(r"Chrome/(([0-9]{1,4})(\.[0-9]+){3})", user_agent)):
        return None
    version = browser.version if browser.version.startswith(f"{found[2]}.") else found[1]
    brands = _brands(_own_brand(identity, browser), version)
    mobile = " Mobile" in user_agent
    return {
        "brands": [{"brand": brand, "version": full.partition(".")[0]} for brand, full in brands],
        "fullVersionList": [{"brand": brand, "version": full} for brand, full in brands],
        "fullVersion": version,
        "platform": next((name for word, name in _PLATFORMS.items() if word in user_agent), "Linux"),
        "platformVersion": "",
        "architecture": "arm" if machine.is_arm() else "x86",
        "bitness": "64",
        "model": "",
        "mobile": mobile,
        "formFactors": ["Mobile" if mobile else "Desktop"],
    }


def agree(headers: Mapping[str, str], wanted: Mapping[str, Any] | None) -> bool:
    """Are a request's hints, if it has any, those of this `metadata`?"""
    if wanted is None:
        return "sec-ch-ua" not in headers
    lists = {"sec-ch-ua": wanted["brands"], "sec-ch-ua-full-version-list": wanted["fullVersionList"]}
    expected = {
        **{
            name: ", ".join('"{brand}";v="{version}"'.format(**b) for b in each)
            for name, each in lists.items()
        },
        "sec-ch-ua-platform": f'"{wanted["platform"]}"',
        "sec-ch-ua-arch": f'"{wanted["architecture"]}"',
        "sec-ch-ua-full-version": f'"{wanted["fullVersion"]}"',
    }
    return all(headers.get(name, value) == value for name, value in expected.items())


def _own_brand(identity: Identity, browser: BrowserKind) -> str | None:
    if identity.own_to and identity.own_to.mode == "shell":
        return "HeadlessChrome"
    return "Microsoft Edge" if " Edg/" in (identity.user_agent or "") else _BRANDS.get(browser.brand)


def _brands(own: str | None, version: str) -> list[tuple[str, str]]:
    major = int(version.partition(".")[0])
    first, second = (_MADE_UP_CHARACTERS[n % len(_MADE_UP_CHARACTERS)] for n in (major, major + 1))
    made_up = f"Not{first}A{second}Brand", f"{_MADE_UP_VERSIONS[major % len(_MADE_UP_VERSIONS)]}.0.0.0"
    brands = [made_up, *((name, version) for name in ("Chromium", own) if name)]
    orders = list(itertools.permutations(range(len(brands))))
    return [brand for _place, brand in sorted(zip(orders[major % len(orders)], brands, strict=True))]
