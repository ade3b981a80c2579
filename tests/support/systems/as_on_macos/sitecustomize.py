"""On PYTHONPATH, this sends profilelease down its macOS branches, as far as Linux can follow.

Linux stands in for kqueue, the boot's id, the credentials of a Unix socket, F_GETLK's layout and renamex_np.
"""

import os

from profilelease.host import machine, macos, process, procfs

machine.is_macos = lambda: True
process.system = macos
macos.boot_id, macos.open_exit_fd = procfs.boot_id, procfs.open_exit_fd


def getsid(pid, on_linux=os.getsid):
    if (status := procfs.status(pid)) and status.liveness == "dead":
        raise ProcessLookupError
    return on_linux(pid)


os.getsid = getsid
