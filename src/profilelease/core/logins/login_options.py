"""What a user may set about a profile's login. Errors quote no URL, which may hold a password."""

import re
from urllib.parse import urlsplit

from profilelease.core.records import Options
from profilelease.core.writes import rules
from profilelease.core.writes.ledger import Risk
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import MAX_TEXT_CHARS

_LITERAL = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""")
_INNERMOST_BRACKETS = re.compile(r"""\[[^][()"']+\]|\([^][()"']*\)""")
_NOT_CSS = re.compile(r"""[][()"'{};=/@!]|>>|[#.:](?![\w:-])|^[>+~,]|[>+~,]$""")
_PLAYWRIGHTS_OWN = re.compile(r":(has-text|text|text-is|text-matches|visible|nth-match|contains)\b")


def page_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        is_page = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_page = False
    if not is_page or not _is_short_line(text) or " " in text:
        raise InvalidInput(
            "The check's URL is not a page's address. Give one such as https://shop.example/account"
        )
    if "@" in parts.netloc:
        raise InvalidInput(
            "The check's URL has a user name or password, which would be stored. Leave that out."
        )
    return text


def selector(text: str) -> str:
    """Refuses only what is plainly broken. The browser judges the rest at the first check."""
    if not _is_short_line(text) or not _may_be_css(text.strip()):
        raise InvalidInput(
            "The logged-in element is not a CSS selector. Give one that document.querySelector takes, such as "
            "a[href*=logout]. XPath and Playwright's own selectors do not work here."
        )
    return text.strip()


def page_text(text: str) -> str:
    if not _is_short_line(text) or not text.strip():
        raise InvalidInput(
            f"The logged-in text must be one line of up to {MAX_TEXT_CHARS} characters. Give what the page shows, "
            "such as the account's name."
        )
    return text.strip()


def _may_be_css(text: str) -> bool:
    text, found = _LITERAL.sub("_", text), 1
    if _PLAYWRIGHTS_OWN.search(text):
        return False
    while found:
        text, found = _INNERMOST_BRACKETS.subn("_", text)
    return bool(text) and not _NOT_CSS.search(text)


def _is_short_line(text: str) -> bool:
    return len(text) <= MAX_TEXT_CHARS and text.isprintable()


def page_pattern(text: str) -> str:
    rule = rules.Rule(Risk.HARMLESS, text)
    if rule.for_websockets:
        raise InvalidInput("The login page cannot be a WebSocket. Give a pattern such as shop.example/login*")
    try:
        return rules.checked(rule).pattern
    except InvalidInput as error:
        raise InvalidInput(f"The login page's pattern is written like a rule's. {error}") from None


def check_halves(options: Options) -> None:
    if bool(options.check_url) != bool(options.logged_in):
        raise InvalidInput(
            "A check needs both a page and the element that it shows when logged in. Give --check-url with "
            "--logged-in."
        )
    if options.logged_in_text and not options.has_check:
        raise InvalidInput("--logged-in-text is part of a check. Give --check-url and --logged-in too.")
