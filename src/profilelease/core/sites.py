"""Which hosts belong together. A *site* is a registrable domain, such as shop.co.uk, or else one address."""

import contextlib
import functools
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from publicsuffixlist import PublicSuffixList


def same_site(url: str, other_url: str) -> bool:
    one, other = (urlsplit(each).hostname or "" for each in (url, other_url))
    if not one or one.split(".")[-2:] != other.split(".")[-2:]:
        return False
    return one == other or site_of(one) == site_of(other)  # most leases never have to load the list


@functools.lru_cache(maxsize=1024)
def site_of(host: str) -> str:
    if ":" in host or host.rpartition(".")[2].isdigit():
        return host
    host = _in_unicode(host)
    return _suffixes().privatesuffix(host) or host


def is_public_suffix(host: str) -> bool:
    """Such as com, co.uk or github.io. A name that the list does not know, such as localhost, is none."""
    host = _in_unicode(host)
    return bool(_suffixes().publicsuffix(host, accept_unknown=False) == host)


def _in_unicode(host: str) -> str:
    with contextlib.suppress(UnicodeError):  # the list is in Unicode, and encoding all of it takes 0.1 s
        return host.encode().decode("idna")
    return host


@functools.cache
def _suffixes() -> "PublicSuffixList":
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList(accept_encoded_idn=False)
