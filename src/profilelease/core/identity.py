"""One identity for a login: the User-Agent and the languages that every browser of a profile has.

Many sites end a session whose User-Agent changes, and a window, a headless browser and the headless shell each
have their own. So a profile adopts those of its first use, and later browsers are given them.
"""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from profilelease.core.change import Change
from profilelease.core.kinds import LeaseKind
from profilelease.core.leasing.leases import fenced
from profilelease.core.records import BrowserKind, Identity, Profile
from profilelease.protocol.errors import InvalidInput

MAX_USER_AGENT_CHARS = 1000
MAX_LANGUAGES = 32

_LANGUAGE = re.compile(r"[A-Za-z]{1,8}(-[A-Za-z0-9]{1,8}){0,4}")
_USUAL_LANGUAGES = ("en-US", "en")
_HAS_CHROMES_VERSION = re.compile("Chrom|Edge|Brave")
_LINUX_WINDOW = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/{0} Safari/537.36"
)


def checked_user_agent(text: str) -> str:
    if problem := _problem(text):
        raise InvalidInput(
            f"The User-Agent {problem}. Give what navigator.userAgent says in the browser that has the login."
        )
    return text.strip(" ")  # as HTTP does


def _problem(user_agent: str) -> str | None:
    if len(user_agent) > MAX_USER_AGENT_CHARS:
        return f"is over {MAX_USER_AGENT_CHARS:,} characters long"
    if not (user_agent.isascii() and user_agent.isprintable()):
        return "has a control character, or one that is not ASCII"
    if user_agent.lstrip().lower().startswith("user-agent:"):
        return "starts with the header's name"
    return None if user_agent.strip() else "is blank"


def adopts(profile: Profile) -> bool:
    """Does what the profile's lease sends become its identity?"""
    assert profile.lease
    policy = profile.lease.policy
    if profile.identity is None:  # an earlier release's: if its login is bound, then to what its tasks send
        # One that is logged out runs no task, and its check would end each login that a person makes.
        return policy.has_task or (policy.by_person and profile.login.logged_out)
    judges_attempt = profile.lease.kind is LeaseKind.CHECK and profile.login.attempt_pending
    return (policy.adopts_identity or judges_attempt) and not profile.identity.user_agent


def wanted(profile: Profile, browser: BrowserKind) -> Identity:
    """What this browser is to have. What is left empty stays its own."""
    if profile.identity == Identity():
        profile = replace(profile, identity=_before_first_use(profile, browser))
    had = profile.identity_in_force
    if not (had.user_agent and had.own_to):
        return had
    versions = {had.own_to.version: browser.version, _reduced(had.own_to): _reduced(browser)}
    user_agent = re.sub(r"(?<=/)[0-9.]+", lambda found: versions.get(found[0], found[0]), had.user_agent)
    return replace(had, user_agent=user_agent, own_to=replace(had.own_to, version=browser.version))


def _before_first_use(profile: Profile, browser: BrowserKind) -> Identity:
    # The shell would send no languages, which no other browser can repeat.
    own = Identity(languages=_USUAL_LANGUAGES if browser.mode == "shell" else ())
    # No launcher uses the keyring, so such a login was made in a window.
    from_window = profile.from_window or profile.key_store == "keyring"
    if not (from_window and browser.system == "linux" and _HAS_CHROMES_VERSION.search(browser.brand)):
        return own
    template = _LINUX_WINDOW + (" Edg/{0}" if "Edge" in browser.brand else "")
    return replace(own, user_agent=template.format(_reduced(browser)), own_to=replace(browser, mode="window"))


def _reduced(browser: BrowserKind) -> str:
    """The version as a full Chromium's User-Agent gives it."""
    return f"{browser.version.partition('.')[0]}.0.0.0"


def seen_in(headers: Mapping[str, str], launched: Identity) -> Identity | None:
    """The identity of a request. `launched` is the browser's, which a worker may have overridden."""
    lowered = {name.lower(): value for name, value in headers.items()}
    if _problem(user_agent := lowered.get("user-agent", "")):
        return None
    # The browser adds its own languages only after it has shown the request.
    asked = [each.partition(";")[0].strip() for each in lowered.get("accept-language", "").split(",")]
    languages = [*filter(_LANGUAGE.fullmatch, asked)] or [*filter(_LANGUAGE.fullmatch, launched.languages)]
    return Identity(
        user_agent=user_agent,
        languages=tuple(languages[:MAX_LANGUAGES]),
        own_to=launched.own_to if user_agent == launched.user_agent else None,
    )


@fenced
def adopt(change: Change, identity: Identity) -> None:
    change.set(identity=identity)


def as_sent(languages: Sequence[str]) -> tuple[str, ...]:
    """A full Chromium follows each run of regional languages with their base: "de-CH, de-DE" with "de"."""
    bases = [language.partition("-")[0] for language in languages]
    sent = []
    for index, language in enumerate(languages):
        sent.append(language)
        if bases[index + 1 : index + 2] != [bases[index]]:
            sent.append(bases[index])
    return tuple(dict.fromkeys(sent))


def language_header(languages: Sequence[str]) -> str:
    weighted = (f"{each};q=0.{max(1, 9 - index)}" for index, each in enumerate(languages[1:]))
    return ",".join([*languages[:1], *weighted])
