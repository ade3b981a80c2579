"""From what a profile's check page shows to the status of its login. In doubt, the answer is `unknown`."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import NamedTuple

from profilelease.core.records import LoginStatus

TIMEOUT_S = 20.0
LOGIN_PAGE_QUIET_S = 1.5  # a login page may still send the browser on by itself
QUIET_S = 5.0  # a page may draw itself late
DRAW_S = 1.0  # after an answer, however late that came

# With these, Cloudflare, AWS WAF and Vercel say that a robot test stands in for the page.
_ROBOT_TEST_HEADERS = {
    "cf-mitigated": ("challenge",),
    "x-amzn-waf-action": ("challenge", "captcha"),
    "x-vercel-mitigated": ("challenge",),
}
_LOGIN_WORD = re.compile(r"log[-_]?[io]n|sign[-_]?in|\b(sso|o?auth2?|authorize)\b", re.IGNORECASE)
_LETTER = r"[0-9_a-z\u00c0-\u052f]"  # of the scripts that part their words by spaces


class Finding(NamedTuple):
    status: LoginStatus
    reason: str
    inferred: bool = False  # logged out, but with no sign of a login page: the site may only have changed


class PageState(NamedTuple):
    """The check page at one moment."""

    found: bool = False  # it has the element
    lacks_text: bool = False
    bad_selector: bool = False
    error: str | None = None  # why the page itself could not be loaded
    status: int | None = None  # of the page itself, once it has come
    robot_test: bool = False
    asks_to_log_in: bool = False  # it is at the login page's address, or has a field for a password
    led_to_login: bool = False  # the browser was sent on to an address that speaks of logging in
    trouble: str | None = None  # a request of its own that failed, or was answered 429 or 5xx
    lost_script: str | None = None  # another site's, which may be an advert or the whole application
    loading: bool = True  # it has requests open, or had within DRAW_S
    undecided: bool = False  # a request of its own is open, and the browser has not been sent elsewhere
    quiet_s: float = 0.0  # since its last navigation
    waited_s: float = 0.0


class Row(NamedTuple):
    holds: Callable[[PageState], object]
    status: LoginStatus
    reason: str
    inferred: bool = False
    cause: Callable[[PageState], object] = lambda s: None


def is_robot_test(headers: Mapping[str, str]) -> bool:
    """Their names are in lower case."""
    return any(value.lower() in _ROBOT_TEST_HEADERS.get(name, ()) for name, value in headers.items())


def leads_to_login(check_url: str, url: str) -> bool:
    asked, reached = (bool(_LOGIN_WORD.search(each.partition("?")[0])) for each in (check_url, url))
    return reached and not asked


def shows(page_text: str, text: str) -> bool:
    """As whole words, so that neither `joanne` nor `jo.ann@shop.example` passes for `ann`."""
    page_text, text = (
        " ".join(unicodedata.normalize("NFKC", each).casefold().split()) for each in (page_text, text)
    )
    before = rf"(?<!{_LETTER})(?<!{_LETTER}[-+.@'])" if re.match(_LETTER, text) else ""
    after = rf"(?![-+.]?{_LETTER})" if re.match(_LETTER, text[-1:]) else ""
    return bool(re.search(before + re.escape(text) + after, page_text))


def _is_refused(s: PageState) -> bool:
    """A 403 is as often a wall against robots, and a 404 a wrong address."""
    return (
        s.status is not None
        and s.status >= 400
        and s.status != 401
        and not (s.status == 403 and s.asks_to_log_in)
    )


def _stays(s: PageState) -> bool:
    """An application may show its login form until a slow call has told it who is there."""
    waited_enough = s.waited_s >= TIMEOUT_S and not s.undecided
    return s.quiet_s >= LOGIN_PAGE_QUIET_S and (not s.loading or waited_enough)


def _has_loaded(s: PageState) -> bool:
    return not s.loading and s.quiet_s >= QUIET_S


_OK, _OUT, _UNKNOWN = LoginStatus.OK, LoginStatus.LOGGED_OUT, LoginStatus.UNKNOWN
TABLE = (
    Row(lambda s: s.bad_selector, _UNKNOWN, "--logged-in is not a CSS selector that the browser accepts"),
    Row(lambda s: s.error, _UNKNOWN, "The check page could not be loaded", cause=lambda s: s.error),
    Row(lambda s: s.found and not s.lacks_text, _OK, "The check page has the element"),
    Row(lambda s: s.robot_test and s.quiet_s >= QUIET_S, _UNKNOWN, "The site shows a robot test"),
    Row(lambda s: _is_refused(s) and not s.robot_test, _UNKNOWN, "The site answered with an error",
        cause=lambda s: s.status),
    Row(lambda s: s.trouble and s.quiet_s >= QUIET_S, _UNKNOWN, "A request of the check page failed",
        cause=lambda s: s.trouble),
    Row(lambda s: s.asks_to_log_in and not (s.found or s.trouble or s.robot_test) and _stays(s), _OUT,
        "The check page asks to log in"),
    Row(lambda s: (s.led_to_login or s.status == 401) and s.quiet_s >= QUIET_S and _stays(s), _OUT,
        "The check page leads to a login page"),
    Row(lambda s: _has_loaded(s) and s.lost_script, _UNKNOWN, "A script from another site failed",
        cause=lambda s: s.lost_script),
    Row(lambda s: _has_loaded(s) and s.found, _OUT,
        "The check page lacks the text, so it may be another account's", inferred=True),
    Row(_has_loaded, _OUT, "The check page has loaded, and lacks the element", inferred=True),
    Row(lambda s: s.waited_s >= TIMEOUT_S, _UNKNOWN, f"The check page was still loading after {TIMEOUT_S:g} s"),
)  # fmt: skip


def judge(page: PageState) -> Finding | None:
    """None while it is too early to tell."""
    row = next((row for row in TABLE if row.holds(page)), None)
    if row is None:
        return None
    cause = row.cause(page)
    return Finding(row.status, f"{row.reason} ({cause})." if cause else f"{row.reason}.", row.inferred)
