"""The CPU time that the replay adds to the jobs of `apps`: python -m benchmarks.replay [replay-NAME].

No setting switches the replay off, so each side runs its own copy of the package. The baseline keeps one screenshot,
as a lease without a task does. The worker, the guard and the browser count, and the application does not.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import profilelease
from benchmarks.measuring import bench, interleave, show, show_ratio
from benchmarks.sides import command, run
from tests.proof.apps.oscar import Oscar
from tests.proof.apps.wordpress import WordPress
from tests.support.product import stores

SWITCH = "self._keeps_replay = guard.holder.lease.policy.has_task"
CAPTURE = "            image = await _capture(pipe, target, tab)\n"
# It adopts orphans, since a process's time is counted only by the one that reaps it.
CPU_TIME = """
import contextlib, ctypes, os, resource, subprocess, sys
ctypes.CDLL(None).prctl(36, *map(ctypes.c_ulong, (1, 0, 0, 0)))
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
with contextlib.suppress(ChildProcessError):
    while os.wait():
        pass
print(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
"""


def copy_of_package(folder, keeps_replay):
    """Its guard notes the occasion of each screenshot in `folder/taken`."""
    shutil.copytree(Path(profilelease.__file__).parent, folder / "profilelease")
    module = folder / "profilelease/guard/browser/screenshots.py"
    source = module.read_text()
    if SWITCH not in source or CAPTURE not in source:
        sys.exit(f"{module.name} has changed. Bring this benchmark up to date.")
    count = f"            print(occasion, file=open({str(folder / 'taken')!r}, 'a'), flush=True)\n"
    module.write_text(
        source.replace(SWITCH, f"{SWITCH} and {keeps_replay}").replace(CAPTURE, count + CAPTURE)
    )
    return folder


def measure(kind, folder):
    path, numbers = f"{kind.__module__}.{kind.__name__}", itertools.count()
    os.environ.update(HOME=str(folder), PROFILELEASE_HOME=str(folder / "home"))  # HOME has the certificate
    side, copies = {"profile": "bench"}, [copy_of_package(folder / str(each), each) for each in (True, False)]

    def job(copy):
        ref = f"bench-{next(numbers):04}"
        (copy / "taken").write_bytes(b"")
        timed = [sys.executable, "-c", CPU_TIME, *command(side, application.url, f"order_in {path} {ref}")]
        cpu_s = float(subprocess.check_output(timed, env=os.environ | {"PYTHONPATH": str(copy)}, timeout=300))
        if (times := application.times_done(ref)) != 1:
            sys.exit(f"{ref} was done {times} times")
        return cpu_s, (copy / "taken").read_text().split()

    with kind().running(folder) as application:
        stores.add("bench")
        run(side, application.url, f"log_in_to {path}")
        replay, single = interleave(21, *(lambda copy=copy: job(copy) for copy in copies))
    cpu_s = ([each for each, _ in runs] for runs in (replay, single))
    show_ratio(f"CPU time of a job on {kind.__name__}", *cpu_s, at_most=1.03)
    for title, runs in (("  screenshots with the replay", replay), ("  and without", single)):
        usual = statistics.mode(", ".join(taken) for _, taken in runs)
        show(title, [len(taken) for _, taken in runs], "", note=f"[{usual}]")


if __name__ == "__main__":
    with bench() as folder:
        for kind in (Oscar, WordPress):
            if f"replay-{kind.name}" in sys.argv[1:] or not sys.argv[1:]:
                (folder / kind.name).mkdir()
                measure(kind, folder / kind.name)
