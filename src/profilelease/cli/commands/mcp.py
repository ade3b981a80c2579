"""`mcp`: an agent's browser tools, on profiles that it shares with others."""

from importlib.util import find_spec
from typing import Any

import click

from profilelease.cli.commands.run import flag_for
from profilelease.cli.group import PROFILE, WithOptionalProgram, check_runnable, cli, for_workers
from profilelease.host import machine
from profilelease.protocol import wire
from profilelease.protocol.errors import InvalidInput, ProfileLeaseError
from profilelease.protocol.options import DAY_S, LeaseOptions

PLAYWRIGHT_MCP = ("npx", "--yes", "@playwright/mcp@0.0.86")

_OF_A_TASK = ("task", "verify_after", "resume_within")  # a chat has many leases, and is never delivered again
_OTHERWISE: dict[str, dict[str, Any]] = {
    "wait": {"default": 30, "about": "How long one call waits in line for the profile."},
    "max_runtime": {"about": "When a lease is ended that has had no call, and still waits for a write."},
}
_FLAGS = [
    flag_for(name, field._replace(**_OTHERWISE.get(name, {})))
    for name, field in wire.fields(LeaseOptions).items()
    if name not in ("profile", *_OF_A_TASK)
]


@for_workers
@cli.command(cls=WithOptionalProgram, params=_FLAGS)
@click.argument("names", metavar="[NAME]...", type=PROFILE, nargs=-1)
@click.option(
    "--idle",
    type=float,
    default=60,
    show_default=True,
    metavar="SECONDS",
    help="Give the profile back this long after the last call.",
)
def mcp(names: tuple[str, ...], idle: float, command: list[str], **given: Any) -> None:
    """Serve an AI agent over MCP, taking turns on a profile.

    COMMAND is the MCP server that has the browser tools, by default Playwright MCP.
    """
    from profilelease.core import site_limits

    options = wire.load(LeaseOptions, wire.dump(LeaseOptions(**given)))  # now, and not at the first call
    for hosts in (options.sites, options.load_from):
        site_limits.checked(hosts or ())
    wire.Seconds(1, DAY_S)("--idle", idle)
    if not (names or options.tag):
        raise InvalidInput("Say which profiles the agent may use: profilelease mcp NAME, or --tag TAG.")
    if options.max_runtime is not None and options.max_runtime <= idle:
        raise InvalidInput("--max-runtime would end an idle lease as a crash. Make it longer than --idle.")
    if not find_spec("mcp"):
        raise ProfileLeaseError(f"This needs the `mcp` extra. Run: {machine.install_command('mcp')}")
    if not command:
        check_runnable(PLAYWRIGHT_MCP[0], "Playwright MCP needs Node.js. Install that, or check PATH.")
    from profilelease.agents import chat, server

    server.serve(chat.Setup(names, options, idle, command or PLAYWRIGHT_MCP))
