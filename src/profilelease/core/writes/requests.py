"""A request as the rules see it, and how much of its URL may be kept."""

import re
from typing import NamedTuple

from profilelease.core.names import printable
from profilelease.core.writes.operations import Content
from profilelease.core.writes.secrets import masked_path

READS = frozenset({"GET", "HEAD", "OPTIONS"})
UNWATCHED = "CONNECT"  # the method of traffic that cannot be read; its URL is `host:port`
MAX_URL_CHARS = 500
MAX_PATH_CHARS = 8192  # masking makes a path shorter, so more is read than is kept


class Request(NamedTuple):
    method: str
    url: str
    content: Content = Content()
    form: bool = False  # a form submission: its answer is a page
    beacon: bool = False
    websocket: bool = False  # unwatched, and the browser's own

    @property
    def unwatched(self) -> bool:
        return self.method == UNWATCHED


def without_parameters(path: str) -> str:
    return re.sub(";[^/]*", "", path)


def redact(url: str) -> str:
    """A URL without its credentials, query values, path parameters or fragment, and with its path's keys masked."""
    scheme, _, rest = url.partition(":")
    if not rest.startswith("//"):
        return printable(url[:40] if scheme == "about" else f"{scheme[:20]}:")
    address, _, query = rest[2:].partition("#")[0].partition("?")
    host, slash, path = address.partition("/")
    keys = "&".join(pair.partition("=")[0] + "=" for pair in query.split("&") if "=" in pair.rstrip("="))
    path = masked_path(without_parameters(path)[:MAX_PATH_CHARS])
    kept = f"{scheme}://{host.rpartition('@')[2]}{slash}{path}"
    return printable((f"{kept}?{keys}" if keys else kept)[:MAX_URL_CHARS])
