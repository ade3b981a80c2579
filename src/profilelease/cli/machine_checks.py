"""What `doctor` checks when it is given no directory."""

import itertools
import os
from collections.abc import Iterator

from profilelease.core.checks import Check, Result, run
from profilelease.settings import ACCESS_TOKEN_VARIABLE, SERVER_VARIABLE, Settings


def each() -> Iterator[Check]:
    if os.environ.get(SERVER_VARIABLE):  # then nothing else runs here, and this may be Windows
        yield run("server", _server)
        return
    from profilelease.cli import trial_lease
    from profilelease.services.setup_checks import SetupChecks

    settings, failed = Settings.from_environment(), set()
    for check in itertools.chain(SetupChecks(settings), [run("proxy", _proxy)]):
        if check.status == "failed":
            failed.add(check.name)
        yield check
    yield from trial_lease.checks(settings, failed)


def _proxy() -> Result:
    import asyncio

    from profilelease.core.parsers.proxy import machine_proxies
    from profilelease.guard.gate.upstream import check_proxy

    if (found := machine_proxies(os.environ)) is None:
        return (
            "ok",
            "A profile with no pinned proxy connects directly, since http_proxy and its kin are not set.",
        )
    proxies = dict.fromkeys([found.plain, found.secure])
    for proxy in proxies:
        asyncio.run(check_proxy(proxy, pinned=False))
    return "ok", f"A profile with no pinned proxy goes through {' and '.join(each.id for each in proxies)}."


def _server() -> Result:
    """Asks for a lease on nothing. The server looks at the token before it refuses that."""
    from profilelease.client.http import Requester, check_server

    server, token = (
        check_server(os.environ[SERVER_VARIABLE]),
        os.environ.get(ACCESS_TOKEN_VARIABLE, "").strip(),
    )
    headers = {"Authorization": f"Bearer {token}"} if token.isascii() and token.isprintable() else {}
    status = Requester().send_once(f"{server}/api/v1/leases", {}, headers).get("status")
    if status in (401, 403):
        return "failed", (
            f"{server} does not take {ACCESS_TOKEN_VARIABLE} for a worker's token. Make one there: "
            "profilelease token create NAME --role worker --profile NAME"
        )
    if status not in (None, 400):
        return (
            "failed",
            f"{server} answered {status}, and grants no leases. Upgrade it, or check {SERVER_VARIABLE}.",
        )
    return "ok", f"{server} knows this worker's token. To check the rest, run `profilelease doctor` there."
