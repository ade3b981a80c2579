"""The machine's own way out, as `http_proxy` and its kin give it. A profile with no pinned proxy takes it."""

import contextlib
import re
from collections.abc import Mapping
from ipaddress import ip_address, ip_network

from msgspec import Struct

from profilelease.core.errors import BrowserUnavailable, InvalidInput
from profilelease.core.parsers.proxy import Proxy, parse_proxy

_THIS_MACHINE = ("localhost", "127.0.0.0/8", "0.0.0.0", "::1", "::")
_WITH_PORT = re.compile(r"(\[.*\]|[^:]*):([0-9]{1,5})")


class MachineProxies(Struct, frozen=True):
    plain: Proxy  # for port 80. The gate is told a port, and no scheme
    secure: Proxy
    exempt: tuple[str, ...] = ()

    def for_site(self, host: str, port: int) -> Proxy | None:
        if any(_covers(entry, host.rstrip("."), port) for entry in (*_THIS_MACHINE, *self.exempt)):
            return None
        return self.plain if port == 80 else self.secure


def machine_proxies(environment: Mapping[str, str]) -> MachineProxies | None:
    """One variable stands in for the others, so that no part of an account's traffic leaves from elsewhere."""

    def spelling(name: str) -> str:
        return name if name in environment else name.upper()

    def proxy(name: str) -> Proxy | None:
        try:
            return parse_proxy(text) if (text := environment.get(spelling(name), "").strip()) else None
        except InvalidInput as error:
            raise BrowserUnavailable(
                f"{spelling(name)} is set, and the profile has no pinned proxy. {error} Mend or unset the "
                "variable, or pin a proxy with `profilelease set NAME --proxy URL`."
            ) from None

    plain = proxy("http_proxy") or proxy("all_proxy") or proxy("https_proxy")
    if plain is None:
        return None
    exempt = environment.get(spelling("no_proxy"), "").lower().replace(",", " ").split()
    return MachineProxies(plain, proxy("https_proxy") or proxy("all_proxy") or plain, tuple(exempt))


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a name with its subdomains, an address or a network, and may end in a port."""
    if with_port := _WITH_PORT.fullmatch(entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    try:
        address = ip_address(host)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip("*.").rstrip("."))
    with contextlib.suppress(ValueError):
        return address in ip_network(entry.strip("[]"), strict=False)
    return entry == "*"
