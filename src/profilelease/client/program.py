"""What a user's program is told of the lease under which it runs."""

import json
import os
import sys

from profilelease.client.lease import ADDRESSES, GUARD_VARIABLE, Lease
from profilelease.protocol import wire
from profilelease.protocol.results import Doubt
from profilelease.settings import ACCESS_TOKEN_VARIABLE, PREFIX

MAX_DOUBTED_WRITES = 20  # a variable's size is limited; getLease has them all
WITHHELD = (f"{PREFIX}KEY", f"{PREFIX}DATABASE", f"{PREFIX}WEBHOOK", ACCESS_TOKEN_VARIABLE)


def environment(lease: Lease) -> dict[str, str]:
    given = {
        **{name.upper(): vars(lease).get(name, "") for name in ADDRESSES},  # a server's lease lacks some
        "PROFILE": lease.profile,
        "TASK": lease.task or "",
        "TOKEN": str(lease.token),
        "RESUME": json.dumps(lease.resume._asdict()) if lease.resume else "",
        "DOUBT": _doubt(lease.doubt) if lease.doubt else "",
    }
    if len(given["RESUME"]) > 100_000:  # Linux refuses to start a program with a variable of over 128 KiB
        print(
            "profilelease: The checkpoint's data is too large for PROFILELEASE_RESUME. "
            "Read it with current() or getLease.",
            file=sys.stderr,
        )
        given["RESUME"] = json.dumps({"name": lease.resume and lease.resume.name})
    kept = {name: value for name, value in os.environ.items() if name not in WITHHELD}
    ours = {PREFIX + name: value for name, value in given.items()}
    return kept | ours | {GUARD_VARIABLE: lease._control, "PLAYWRIGHT_MCP_CDP_ENDPOINT": lease.cdp_url}


def _doubt(doubt: Doubt) -> str:
    return json.dumps(wire.dump(doubt._replace(writes=doubt.writes[-MAX_DOUBTED_WRITES:])))
