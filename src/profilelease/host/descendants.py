"""The processes that a program has started."""

import sys

from profilelease.core.processes import ProcessId
from profilelease.host import process

if sys.platform == "darwin":
    from profilelease.host import macos as system
else:
    from profilelease.host import procfs as system


def with_descendants(pid: int) -> list[ProcessId]:
    """Our unreaped child and all below it, but for those that chose a session of their own, as guards do."""
    root, own = process.identify(pid), system.status(pid)
    if root is None or own is None:
        return []
    session = [each for each in system.pids() if (s := system.status(each)) and s.session == own.session]
    # Named first, so that a pid which changes hands after the check is not signalled.
    return [each for each in map(process.identify, session) if each and process.is_descendant(each.pid, root)]
