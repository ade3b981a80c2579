"""What a lease pays for snapshots, against copying the profile, and how that grows with size.

Run on a quiet machine: python benchmarks/snapshots.py [--scale 0.1] [--dir FOLDER]
At full scale it needs about 17 GB of disk. It exits 1 if a target is missed. Files are random bytes,
which do not compress, and are in the page cache as far as it reaches, for `cp` as for us.
"""

import argparse
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from profilelease.backups.blobs import open_blobs
from profilelease.backups.crypto import Key
from profilelease.backups.snapshots import Snapshots, settle
from profilelease.settings import Settings

MB = 1_000_000
ROUNDS = 5


def fill(folder, size_bytes, file_bytes):
    folder.mkdir(parents=True)
    for number in range(max(1, int(size_bytes // file_bytes))):
        with open(folder / f"{number:06}", "wb") as file:
            for written in range(0, file_bytes, MB):
                file.write(os.urandom(min(MB, file_bytes - written)))


def snapshots_in(root):
    settings = Settings(root / "home")
    return Snapshots(open_blobs(settings), Key.load(settings), "profile")


def timed(work, *args, **options):
    started = time.perf_counter()
    result = work(*args, **options)
    return time.perf_counter() - started, result


def copy_and_sync(source, target):
    subprocess.run(["cp", "-a", source, target], check=True)
    subprocess.run(["sync", "-f", target], check=True)


def one_lease(root, scale):
    """500 MB, of which 50 MB is account state, of which 1 MB changes: half in place, half a new file."""
    from profilelease.browsers.inspection import inspect

    profile, snapshots = root / "profile", snapshots_in(root)
    site = profile / "Default/Service Worker"
    fill(profile / "Default/Cache", 450 * MB * scale, 200_000)
    fill(site / "CacheStorage", 45 * MB * scale, 150_000)
    fill(site / "Large", 0, int(5 * MB * scale))
    changed_bytes = int(MB * scale)

    def ours(parent):
        settle(profile)
        inspect(profile, deep=False, own_lock_held=True)
        return snapshots.take(profile, parent=parent)

    taken, rounds = ours(None), []
    for number in range(ROUNDS):
        with open(site / "Large/000000", "r+b") as file:
            file.seek(number * changed_bytes // 2)
            file.write(os.urandom(changed_bytes // 2))
        (site / f"new-{number}").write_bytes(os.urandom(changed_bytes // 2))
        os.sync()
        ours_s, taken = timed(ours, taken.id)
        copy_s, _ = timed(copy_and_sync, profile, root / "copy")
        shutil.rmtree(root / "copy")
        rounds.append((ours_s, copy_s, ours_s / copy_s, taken.added_bytes / changed_bytes))
    ours_s, copy_s, ratio, growth = map(statistics.median, zip(*rounds, strict=True))
    print(f"check and snapshot {ours_s:.3f} s, cp -a and sync {copy_s:.3f} s (medians of {ROUNDS})")
    return [("check and snapshot / cp -a and sync", ratio, 0.25), ("growth / change", growth, 1.5)]


def take_and_restore(root):
    snapshots = snapshots_in(root)
    take_s, taken = timed(snapshots.take, root / "profile", parent=None)
    restore_s, _ = timed(snapshots.restore, taken.id, root / "restored")
    return take_s, restore_s, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MB


def whole_profile(root, size_bytes, file_bytes):
    """A first snapshot and a restore to an empty folder, in a fresh process so that its peak is theirs."""
    fill(root / "profile/Default/IndexedDB", size_bytes, file_bytes)
    os.sync()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        take_s, restore_s, peak_mb = pool.apply(take_and_restore, (root,))
    shutil.rmtree(root)
    print(
        f"{size_bytes / MB:.0f} MB in files of {file_bytes / MB:g} MB: "
        f"snapshot {take_s:.2f} s, restore {restore_s:.2f} s, peak {peak_mb:.0f} MB"
    )
    return take_s, restore_s, peak_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size; the targets are for 1")
    parser.add_argument("--dir", help="where to work, on the kind of disk that holds your profiles")
    options = parser.parse_args()
    scale = options.scale
    with tempfile.TemporaryDirectory(dir=options.dir) as name:
        root = Path(name)
        results = one_lease(root / "lease", scale)
        small = whole_profile(root / "small", 500 * MB * scale, MB // 4)
        large = whole_profile(root / "large", 5000 * MB * scale, MB // 4)
        single = whole_profile(root / "single", int(2000 * MB * scale), int(2000 * MB * scale))
    results += [
        ("snapshot time at ten times the size", large[0] / small[0], 12),
        ("restore time at ten times the size", large[1] / small[1], 12),
        ("peak MB, large profile", large[2], 150),
        ("peak MB, one large file", single[2], 150),
    ]
    for what, value, most in results:
        print(f"{what:40} {value:8.2f}  at most {most:<5} {'met' if value <= most else 'MISSED'}")
    return any(value > most for _, value, most in results)


if __name__ == "__main__":
    sys.exit(main())
