"""Telling a secret from what a person must see: by a field's name, by its form, or by its place in a URL."""

import functools
import hashlib
import re
from collections.abc import Callable

MASK = "••••"
# Browsers escape braces in a path, so no page can send one of these.
MASKED_KEY = r"\{secret:[0-9a-f]{8}\}"
MASKED_SEGMENT = re.compile(r"\{(?:secret|hex):[0-9a-f]{8}\}")

_TOKEN = re.compile(
    r"(?<![\w-])eyJ[\w-]{8,}\.[\w.-]+|(?<![A-Za-z0-9])[sr]k_(?:live|test)_\w+|(?<=\bBearer )\S+"
)
_DIGITS = re.compile(r"(?<![\w.])[2-6](?:[ -]?\d){12,18}(?!\w)")
# The issuers' prefixes with their lengths. One barcode or IMEI in ten has a card's check digit, or all do.
_CARD = re.compile(r"3[47]\d{13}|3[0689]\d{12}|(?:2[2-7]|3[05689]|[456]\d)\d{14,17}")
_CARD_NAME = re.compile(r"\b(card|cc) ?(number|num|no)$|\b(credit ?card|pan)$")
_GOODS_NAME = re.compile(r"\b(bar ?codes?|ean|gtin|upc|isbn|sku|imei|tracking)\b")
# As in XML, in a GraphQL document or in a URL. A value may hold further names, so it is only looked at.
_NAMED = re.compile(r"""(?<![\w-])([\w-]{1,64})["']?(?:\s?[:=]\s?|>)(?=["']?([^\s<&,)"']{0,64}))""")
_VALUE = re.compile(r""""[^"]*"|'[^']*'|[^\s<&,)]+""")
_URL_PATH = re.compile(r"""(https?://[^\s/?#"'<]+)(/[^\s?#"'<]*)""")

_ANNOUNCES_KEY = re.compile(
    r"activat|auth|confirm|forgot|hook|invit|log-?in|magic|otp|passw|recover|reset|secret|session|sign-?in|sso"
    r"|token|unlock|unsubscribe|verif|(?<![a-z])keys?(?![a-z])",
    re.IGNORECASE,
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# Where one kind of character meets another, and no word of camelCase begins.
_BREAK = re.compile(
    r"(?<=[A-Za-z])(?=\d)|(?<=\d)(?=[a-z])|(?<=[a-z\d])(?=[A-Z])(?![A-Z][a-z]{2}|By|To|I[Dd])|(?<=[A-Z]{2})(?=[a-z][^a-z])"
)


def is_random(text: str, least_chars: int = 16) -> bool:
    """Does it look like a key, and not like words, a date or a number?"""
    return len(text) >= least_chars and len(_BREAK.findall(text, 0, 200)) >= least_chars // 6


def _always(value: str) -> bool:
    return True


def _is_digits(least: int, most: int) -> Callable[[str], object]:
    return re.compile(rf"(?:\d[ -]?){{{least},{most}}}").fullmatch


_PASS = "account|admin|confirm|current|db|ftp|login|my|new|old|re|repeat|smtp|user"
_CODE = (
    "access|auth|authentication|authenticator|authorization|backup|card|cc|factor|fa|login|mfa|otp|recovery"
    "|reset|security|sms|time|totp|verification|verify"
)
# A name, as lower-case words with `/` between its levels, and which of its values are secret.
_NAMES: tuple[tuple[str, Callable[[str], object]], ...] = (
    (r"passw|pwd|pass ?(phrase|code)|\bpass word|secret(?!ar)|csrf|xsrf|cvv|cvc|ccv|credential", _always),
    (rf"(^|/ |\b({_PASS}) ?)pass( confirm\w*| again)?$|\b(pw|csc|cvn|cvd|cv|cav|ssn|t?otp)$", _always),
    (r"(nonce|authorization|session ?id|(api|access|private|recovery) ?key|mnemonic|seed phrase)$", _always),
    (rf"\b({_CODE}) ?codes?$|verification ?(value|number)$|security ?(answer|number)$", _always),
    (r"\b(cc|card) (/ )?(cid|code|verification)$|(^|/ |\b(card|user|new|old) ?)pin$", _always),
    (r"token$", lambda value: not re.fullmatch("[A-Z]{2,5}", value)),  # which coin is being sent
    (r"signature$", lambda value: len(value) >= 16 and " " not in value),  # not "adult", nor "Yours, Ann"
    (r"\b(t?otp|mfa|fa|two factor)\b", _is_digits(1, 10)),  # some forms have a box for each digit
    (r"\bcid$", _is_digits(3, 4)),
    (r"\b(pin|tan)$|(^|\b(confirmation|email|phone) )code$", _is_digits(4, 8)),
    (r"\bpin ?code$", _is_digits(4, 5)),  # with six, it is India's postal code
    (r"^code$|\b(sig|key|auth|jwt|sid|verifier|saml ?response)$", is_random),
)  # fmt: skip


@functools.lru_cache(maxsize=1024)
def _words(name: str) -> str:
    levels = re.sub(r"[.\[]", " / ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return " ".join(re.findall(r"[a-z]+|/", levels.lower())).strip("/ ")


@functools.lru_cache(maxsize=1024)
def _tests_for(name: str) -> list[Callable[[str], object]]:
    return [holds for pattern, holds in _NAMES if re.search(pattern, _words(name))]


def is_secret(name: str, value: str) -> bool:
    """A switch, such as `save_password=1`, is none."""
    is_switch = value.lower() in ("", "true", "false", "null", "on", "off", "yes", "no") or (
        value in ("0", "1") and not re.search(r"\d\]?$", name)
    )
    return not is_switch and any(holds(value) for holds in _tests_for(name))


def masked(name: str, value: str) -> str:
    """A field's value, without its secrets."""
    shown = value if _GOODS_NAME.search(_words(name)) else _DIGITS.sub(_without_card, value)
    if is_secret(name, value) or (value and shown == value and _CARD_NAME.search(_words(name))):
        return MASK
    shown = _URL_PATH.sub(lambda url: url[1] + masked_path(url[2], only_certain=True), shown)
    return _without_named(_TOKEN.sub(MASK, shown))


def _without_card(found: re.Match[str]) -> str:
    """Its last four digits tell the person which card it is."""
    digits = re.sub(r"\D", "", found[0])
    luhn = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(digits[::-1]))
    return f"{MASK} {digits[-4:]}" if _CARD.fullmatch(digits) and not luhn % 10 else found[0]


def _without_named(text: str) -> str:
    kept, start = [], 0
    for named in _NAMED.finditer(text):
        if (
            named.start() >= start
            and is_secret(*named.groups())
            and (value := _VALUE.match(text, named.end()))
        ):
            kept += [text[start : value.start()], MASK]
            start = value.end()
    return "".join([*kept, text[start:]])


@functools.lru_cache(maxsize=4)  # every rule asks about the same path
def masked_path(path: str, *, only_certain: bool = False) -> str:
    """A key's segment becomes a short digest, so paths that differed still differ, and equal ones stay equal.

    A key is certain if it has a token's form, or follows a word such as `reset`. Any other long one may be an id.
    """
    segments, announced = path.split("/"), False
    for place, segment in enumerate(segments):
        if MASKED_SEGMENT.fullmatch(segment):
            continue
        announced = announced or bool(_ANNOUNCES_KEY.search(segment))
        is_certain = _TOKEN.search(segment) or (announced and is_random(segment))
        if is_certain or (not only_certain and is_random(_UUID.sub("", segment), 32)):
            # A site may name its functions by their digests, so no rule may take one for any other.
            kind = "hex" if not is_certain and re.search("[0-9a-fA-F]{32}", segment) else "secret"
            digest = hashlib.sha256(segment.encode(errors="replace")).hexdigest()
            segments[place] = f"{{{kind}:{digest[:8]}}}"
    return "/".join(segments)
