"""Hosts made of namespaces. Each has its own network, processes, disk, name, boot id and clocks.

    with Host("a", ports=[database_port, shop.port], environment={...}) as a:
        a.cli("run", "shop-1", "--", "true")
        a.cut_off(database_port)

A host's network is its own loopback. Each of `ports` there is forwarded to the same port on the test's
loopback, so one URL serves every host, and nftables inside the host decides what gets through.
"""

import contextlib
import ctypes
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.needs import ROOT, need, need_root
from tests.support.network.forwarders import Forwarder
from tests.support.product.commands import PROFILELEASE
from tests.support.systems.isolation import CLONE_NEWNET
from tests.support.waiting import until

DISK = Path("/mnt")  # the same path on every host, and a different disk

# Process 1 reaps orphans, and ends when its input does. The kernel then ends all the host's processes.
_BOOT = """
set -e
ip link set lo up
mount -t tmpfs -o mode=700 disk /mnt
echo "$1" > /proc/sys/kernel/hostname
cat /proc/sys/kernel/random/uuid > /mnt/boot_id
mount --bind /mnt/boot_id /proc/sys/kernel/random/boot_id
exec "$2" -IS -c '
import signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print("up", flush=True)
sys.stdin.read()'
"""


class Host:
    home = DISK / "home"

    def __init__(self, name, ports=(), environment=None, clock_ahead_s=0):
        """`environment` is added to the test's own. `clock_ahead_s` shifts the wall clock and the uptime."""
        need_root()
        self.name = name
        self._ports = ports
        self._clock_ahead_s = clock_ahead_s
        self.environment = {**(environment or {}), "PROFILELEASE_HOME": str(self.home)}
        if clock_ahead_s:
            self.environment |= _false_time(clock_ahead_s)
        self._started = []
        self._frozen = []

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            uptime_s = abs(self._clock_ahead_s)  # it cannot be negative
            spaces = f"--net --mount --pid --uts --time --monotonic={uptime_s} --boottime={uptime_s}"
            command = [need("unshare"), *spaces.split(), "--fork", "--kill-child", "--mount-proc"]
            self._machine = subprocess.Popen(
                [*command, "sh", "-c", _BOOT, "boot", self.name, sys.executable],
                env={"PATH": f"{Path(need('ip')).parent}:{os.defpath}"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            stack.callback(self.destroy)
            assert self._machine.stdout.readline() == b"up\n", "the host did not start"
            pid = self._machine.pid
            self._init = int(Path(f"/proc/{pid}/task/{pid}/children").read_text())
            self.forwarders = {
                port: stack.enter_context(Forwarder(port, self._listen(port))) for port in self._ports
            }
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    @property
    def prefix(self):
        """What runs a command on this host, when put before it."""
        spaces = "--net --mount --pid --uts --time"
        settings = (f"{name}={value}" for name, value in self.environment.items())
        return [need("nsenter"), f"--target={self._init}", *spaces.split(), f"--wd={ROOT}", "env", *settings]

    def start(self, *command, **options):
        """A `Popen`. Signals sent to it do not reach the command: use `freeze` or `destroy`."""
        self._started.append(subprocess.Popen([*self.prefix, *map(str, command)], **options))
        return self._started[-1]

    def run(self, *command, code=0, **options):
        command = [*self.prefix, *map(str, command)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=150, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def cli(self, *arguments, **options):
        return self.run(*PROFILELEASE, *arguments, **options)

    def report(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").stdout)

    def path(self, path):
        """How the test reaches one of this host's files."""
        return Path(f"/proc/{self._init}/root{path}")

    def cut_off(self, *ports):
        """Drop every packet to or from these ports, silently."""
        listed = ", ".join(map(str, ports))
        self._nft(
            f"""table inet cut {{ chain arriving {{
                type filter hook input priority 0
                tcp dport {{ {listed} }} drop
                tcp sport {{ {listed} }} drop
            }}; }}"""
        )

    def reconnect(self):
        self._nft("flush ruleset")

    def freeze(self):
        """Stop every process, as a paused virtual machine does. Its clocks run on."""
        while running := [pid for pid in self.pids() if pid not in self._frozen]:
            self._frozen += running
            _signal(running, signal.SIGSTOP)

    def wake(self):
        # `nsenter` stops when its command does, and has to be continued too.
        outside = [process.pid for process in self._started if process.poll() is None]
        _signal([*self._frozen, *outside], signal.SIGCONT)
        self._frozen = []

    def destroy(self):
        """End every process at once, and lose the disk."""
        if self._machine.returncode is None:
            self._machine.kill()
            until(self._all_ended, "the host's processes to end")
            self._machine.communicate(timeout=60)

    def _all_ended(self):
        for process in self._started:
            process.send_signal(signal.SIGCONT)
        return all(process.poll() is not None for process in self._started)

    def pids(self):
        """The host's processes but the first, by the ids that they have here."""
        own, found = os.readlink(f"/proc/{self._init}/ns/uts"), []
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if pid not in (self._init, self._machine.pid) and os.readlink(f"/proc/{pid}/ns/uts") == own:
                    found.append(pid)
        return found

    def _nft(self, rules):
        self.run(need("nft"), "-f", "-", input=rules + "\n")

    def _listen(self, port):
        def inside():  # a namespace belongs to a thread, and a socket stays in the one where it was made
            with open(f"/proc/{self._init}/ns/net") as space:
                if ctypes.CDLL(None, use_errno=True).setns(space.fileno(), CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return socket.create_server(("127.0.0.1", port))

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()


def _signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def _false_time(ahead_s):
    """Time namespaces leave the wall clock alone, so libfaketime shifts that one, and file times with it."""
    asked = subprocess.run(
        [need("faketime"), "-m", "-f", "+0", "printenv", "LD_PRELOAD"], capture_output=True, text=True
    )
    folders = [str(ROOT / "tests/support/systems/false_time"), os.environ.get("PYTHONPATH")]
    return {
        "LD_PRELOAD": asked.stdout.strip(),
        "FAKETIME": f"{ahead_s:+}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",  # with it, Chromium never starts
        "PYTHONPATH": os.pathsep.join(filter(None, folders)),
    }
