"""Lists of hosts: where a lease may act, and where else it may load from. A host covers its subdomains."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from urllib.parse import urlsplit

from msgspec import Struct

from profilelease.core.sites import is_public_suffix
from profilelease.protocol.errors import InvalidInput
from profilelease.protocol.names import printable

MAX_HOSTS = 200  # in one list

_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?"
_NAME = re.compile(rf"(?=.{{1,253}}$)(?:{_LABEL}\.)*(?!(?:\d+|0x[0-9a-f]*)$){_LABEL}", re.ASCII)


class Need(StrEnum):
    """What a request needs of its host, by the flag that grants it."""

    ACT = "--site"  # to open a page, or to send a write, a WebSocket or unwatched traffic
    LOAD = "--load-from"


class Limit(Struct, frozen=True):
    """The lists of one party. An empty one limits nothing."""

    of: str  # "profile", "token" or "lease"
    sites: tuple[str, ...] = ()
    load_from: tuple[str, ...] = ()


def in_force(*limits: Limit) -> tuple[Limit, ...]:
    """Give the floors first."""
    return tuple(limit for limit in limits if limit.sites or limit.load_from)


def lacking(limits: Sequence[Limit], host: str, need: Need) -> list[tuple[str, Need]]:
    """The lists that keep the host out, each by whose and which it is. All of them must allow it."""
    found, is_a_site = [], False
    for limit in limits:
        # A later party can leave out the sites that a floor has named, but its own widen no floor.
        is_a_site = covers(limit.sites, host) if limit.sites else is_a_site
        if need is Need.ACT and limit.sites and not is_a_site:
            found.append((limit.of, Need.ACT))
        elif limit.load_from and not (is_a_site or covers(limit.load_from, host)):
            found.append((limit.of, Need.LOAD))
    return found


def cure(limits: Sequence[Limit], host: str, need: Need) -> str:
    """As a sentence to end a refusal with."""
    flags = [f"the {whose} needs {flag} {host}" for whose, flag in lacking(limits, host, need)]
    return f" To allow it, {' and '.join(flags)}." if flags else ""


def covers(listed: Iterable[str], host: str) -> bool:
    host = _address(host) or host.removesuffix(".")
    return any(host == each or (host.endswith(f".{each}") and not _address(each)) for each in listed)


def fewest(hosts: Iterable[str], besides: Sequence[str] = ()) -> list[str]:
    """Without those that another of them covers, or one of `besides`."""
    kept: list[str] = []
    for host in sorted(set(hosts), key=len):
        if not covers([*besides, *kept], host):
            kept.append(host)
    return sorted(kept)


def page_host(url: str) -> str | None:
    """None for what comes from no host, such as about:blank."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url.removeprefix("view-source:"))
        return parts.hostname if parts.scheme in ("http", "https") else None
    return None


def checked(texts: Iterable[str]) -> tuple[str, ...]:
    """A list as it is stored. Each text is a host, or several with commas between them."""
    hosts = [each.strip() for text in texts for each in text.split(",")]
    if len(hosts) > MAX_HOSTS:
        raise InvalidInput(
            f"A list may have {MAX_HOSTS} hosts, not {len(hosts)}. Each covers its subdomains."
        )
    return tuple(dict.fromkeys(map(_checked, hosts)))


def _checked(text: str) -> str:
    host, said = text.lower().removesuffix("."), f"'{printable(text[:80])}'"
    if address := _address(host.removeprefix("[").removesuffix("]")):
        return address
    if not (text.isascii() and _NAME.fullmatch(host)):
        raise InvalidInput(f"The host {said} could never match. {_advice(text)}")
    if is_public_suffix(host):
        raise InvalidInput(
            f"{said} is a public suffix, under which anyone can have a site. Name the site, as in shop.{host}"
        )
    return host


def _advice(text: str) -> str:
    if not text.isascii():
        return "Browsers send such a name in its xn-- form, which `profilelease rules learn` prints."
    with contextlib.suppress(ValueError):
        meant = (urlsplit(text if "//" in text else f"//{text}").hostname or "").lstrip("*.")
        if _address(meant) or (_NAME.fullmatch(meant) and not is_public_suffix(meant)):
            return f"Give the host alone, which covers all its ports, paths and subdomains: {meant}"
    return "Give a name such as shop.example, which covers its subdomains, or one IP address."


def _address(host: str) -> str | None:
    """In one spelling, if it is an IP address."""
    if (":" in host or host[-1:].isdigit()) and "%" not in host:
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(host))
    return None
