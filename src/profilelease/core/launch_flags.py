"""A launcher's flags, and those of them that no lease can honour. A remote lease's shim loads this too."""

import re

from profilelease.protocol.errors import BrowserUnavailable

Switches = list[tuple[str, str]]

# A remote lease's launcher gets this for its proxy. It cannot exist, and its name says why.
NO_GATE = ("a-remote-lease-sends-only-from-its-browser.invalid", 1)

_PIN = "change the pin with `profilelease set NAME --proxy URL`"


def read_switches(arguments: list[str]) -> Switches:
    """Read them as Chromium does: one dash or two. Anything else is a page to open, and is left out."""
    switches = []
    for argument in map(str.strip, arguments):
        if argument == "--":
            break
        if match := re.fullmatch(r"--?([^-=][^=]*)=?(.*)", argument, re.DOTALL):
            switches.append((match[1], match[2]))
    return switches


def refuse_rerouting(switches: Switches, gate_host: str, gate_port: int, *, has_proxy: bool) -> None:
    """Leaving such a flag out would send traffic somewhere else than its author meant.

    `has_proxy`: may the gate send traffic on through a proxy? No value is repeated, as one may hold a password.
    """
    hosts = f"({re.escape(gate_host)}|localhost)"
    for name, value in switches:
        if name == "proxy-server" and not re.fullmatch(rf"(\w+://)?{hosts}:{gate_port}/?", value):
            raise BrowserUnavailable(_own_proxy(value))
        if name == "proxy-auto-detect" or (name == "proxy-pac-url" and value):
            raise BrowserUnavailable(
                f"The launcher passed --{name}, but a profile's proxy is pinned. Leave the flag out, and {_PIN}."
            )
        exempts = name == "proxy-bypass-list" and set(re.split(r"[\s;,\"']+", value)) - {"", "<-loopback>"}
        if has_proxy and (exempts or name == "no-proxy-server"):
            raise BrowserUnavailable(
                f"The launcher passed --{name}, but the lease decides which traffic goes through a proxy. Leave "
                f"the flag out, and {_PIN}, or name the hosts in `no_proxy` if none is pinned."
            )
        # Launchers add this rule to every SOCKS proxy. It only keeps the browser from looking names up itself.
        no_look_ups = re.fullmatch(rf"[\"']?MAP \* ~NOTFOUND ?, ?EXCLUDE {hosts}[\"']?", value)
        maps = re.fullmatch(r"host-(resolver-)?rules|testing-fixed-https?-port", name)
        if maps and value and not no_look_ups:
            raise BrowserUnavailable(
                f"The launcher passed --{name}, but under a lease the gate finds each site, so traffic would go to "
                "the real one. Leave the flag out. Open the other site by its own address, map its name in "
                "/etc/hosts, or pin a proxy that maps it."
            )


def refuse_for_a_server(switches: Switches) -> None:
    """A server starts its browser without the launcher's flags. Without these, the task would be another one."""
    refuse_rerouting(switches, *NO_GATE, has_proxy=True)
    for name, value in switches:
        if name == "load-extension" and value:
            advice = "install the extension in the profile, on the server"
        elif name == "profile-directory" and value not in ("", "Default"):
            advice = "give each account a profile of its own"
        elif name == "user-agent" and value:
            advice = (
                "set it on the context, or for the profile with `profilelease set NAME --user-agent TEXT`"
            )
        else:
            continue
        raise BrowserUnavailable(
            f"The launcher passed --{name}, but a remote lease's browser has only the server's flags. Leave the "
            f"flag out, and {advice}."
        )


def _own_proxy(value: str) -> str:
    if re.fullmatch(r"socks5://127\.0\.0\.1:[0-9]+", value):
        return (
            "The launcher asked for a proxy of its own on this machine, as Playwright does for "
            "client_certificates, but the browser's traffic must pass the gate. Put a client certificate in "
            "the browser's own store: see docs/guides/tools.md#client-certificates. For a proxy, give the "
            f"launcher the lease's proxy_url, or {_PIN}."
        )
    return (
        "The launcher asked for a proxy of its own, but a profile's proxy is pinned. Give it the "
        f"lease's proxy_url, or {_PIN}."
    )
