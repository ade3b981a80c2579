"""What a lease pays for its check and its snapshot, against copying the profile, and how that grows with size.

python -m benchmarks.snapshots [--scale 0.1]. At full scale it needs 11 GB in the temporary directory.
A real browser writes the cookies, localStorage and IndexedDB; the other files are random bytes, which do not
compress. One lease's files are in the page cache, for `cp` as for us. The sizes are compared from a cold start.
"""

import argparse
import multiprocessing
import os
import re
import shutil
import subprocess
from pathlib import Path

from benchmarks.measuring import bench, interleave, rounds_or, show, show_ratio, sized, timed
from profilelease.core.leasing import progress
from profilelease.core.leasing.admission import LeaseRequest
from profilelease.services import history, snapshotting
from profilelease.services.context import Fleet, new_id
from profilelease.services.leasing import acquiring, prepare
from profilelease.services.profiles import doctor, registration
from profilelease.settings import Settings
from tests.support.files.profiles import Pages, chromium, make_used_profile

MB = 1_000_000
LEASES, SIZE_ROUNDS = 7, 3
_RECORD_BYTES = 20_000  # small enough to go into LevelDB's tables, which are checked, and not into blob files
_STORE = """(async () => {
  const opening = indexedDB.open("shop");
  const db = await new Promise(done => opening.onsuccess = () => done(opening.result));
  for (let n = 0; n < RECORDS; n++) {
    const change = db.transaction("items", "readwrite");
    change.objectStore("items").put(crypto.getRandomValues(new Uint8Array(BYTES)), 100 + n);
    await new Promise(done => change.oncomplete = done);
  }
  for (let n = 0; n < 150; n++) document.cookie = `c${n}=${crypto.randomUUID()}; max-age=86400`;
  for (let n = 0; n < RECORDS * 5; n++) localStorage.setItem(`item${n}`, crypto.randomUUID().repeat(4));
})()"""


def fill(folder, size_bytes, file_bytes):
    folder.mkdir(parents=True)
    for number in range(max(1, int(size_bytes // file_bytes))):
        with open(folder / f"{number:06}", "wb") as file:
            for written in range(0, file_bytes, MB):
                file.write(os.urandom(min(MB, file_bytes - written)))


def browse(profile, indexed_db_bytes):
    script = _STORE.replace("RECORDS", str(int(indexed_db_bytes // _RECORD_BYTES)))
    with Pages() as pages, chromium(profile) as browser:
        target = browser.visit(pages, "/login")
        session = browser.call("Target.attachToTarget", targetId=target, flatten=True)["sessionId"]
        expression = script.replace("BYTES", str(_RECORD_BYTES))
        reply = browser.call("Runtime.evaluate", session, expression=expression, awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        browser.close()


def register(fleet, profile):
    warning = registration.add(fleet, "p", registration.checked_options(fleet, "p", directory=str(profile)))
    assert not warning, warning


def stored_bytes(fleet):
    return sum(path.stat().st_size for path in fleet.home.glob("snapshots/*/*"))


def one_lease(root, scale):
    """500 MB, of which 50 MB is account state, of which 1 MB changes: half in place, half a new file."""
    profile, half_bytes, growth = root / "profile", int(MB * scale / 2), []
    site = profile / "Default/Service Worker"
    browse(profile, 25 * MB * scale)
    fill(profile / "Default/Cache/Filler", 450 * MB * scale, 200_000)
    fill(site / "Small", 20 * MB * scale, 150_000)
    fill(site / "Large", 0, int(5 * MB * scale))
    fleet = Fleet()
    register(fleet, profile)
    build = prepare.choose_browser(fleet, fleet.store.read("p").profile)

    def check_and_snapshot():
        request = LeaseRequest(id=new_id(), owner=fleet.owner())
        with acquiring.Search(fleet, request, "p", None, lambda _: prepare.lock_and_update).run(0) as holder:
            spent_s = timed(prepare.check_before_launch, build, holder, "basic")
            with open(site / "Large/000000", "r+b") as file:
                file.seek(len(growth) * half_bytes)
                file.write(os.urandom(half_bytes))
            (site / f"new-{len(growth)}").write_bytes(os.urandom(half_bytes))
            os.sync()
            before_bytes = stored_bytes(fleet)
            spent_s += timed(lambda: snapshotting.take(holder, "after a lease", clean=True))
            growth.append((stored_bytes(fleet) - before_bytes) / (2 * half_bytes))
            holder.commit(progress.finish)
            holder.release()
        return spent_s

    def copy_and_sync():
        script = 'cp -a "$0" "$1" && sync -f "$1"'
        spent_s = timed(subprocess.check_call, ["sh", "-c", script, profile, root / "copy"])
        shutil.rmtree(root / "copy")
        return spent_s

    with fleet:
        ours, copying = interleave(LEASES, check_and_snapshot, copy_and_sync)
    show_ratio("check and snapshot / cp -a and sync", ours, copying, at_most=0.25)
    show("growth of the storage / what changed", growth, "x", at_most=1.5)
    shutil.rmtree(profile)


def uncache(folder):
    """Else the small profile is read from memory, and the large one from the disk."""
    os.sync()
    for path in filter(Path.is_file, folder.rglob("*")):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def care_for(home, profile):
    """`add`, `doctor`, and a `restore` of the whole directory. Their times, and this process's peak."""
    with Fleet(Settings(home)) as fleet:
        add_s = timed(register, fleet, profile)
        assert doctor.check(profile).verdict == "free"
        shutil.rmtree(profile)
        uncache(home)
        restore_s = timed(history.restore, fleet, "p", fleet.store.read("p").profile.snapshot.id)
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return add_s, restore_s, peak_kib * 1024 / MB


def whole_profile(root, size_bytes, file_bytes):
    work = root / "work"
    shutil.copytree(root / "seed", work / "profile", symlinks=True)
    fill(work / "profile/Default/IndexedDB/site.indexeddb.blob", size_bytes, file_bytes)
    uncache(work)
    with multiprocessing.get_context("spawn").Pool(1) as pool:  # a fresh process, so that the peak is its own
        result = pool.apply(care_for, (work / "home", work / "profile"))
    shutil.rmtree(work)
    return result


def sizes(root, scale):
    make_used_profile(root / "seed")
    rounds = [
        (*whole_profile(root, 500 * MB * scale, MB // 4), *whole_profile(root, 5000 * MB * scale, MB // 4))
        for _ in range(rounds_or(SIZE_ROUNDS))
    ]
    small_add, small_restore, _, large_add, large_restore, large_peak = zip(*rounds, strict=True)
    show_ratio("check and first snapshot, ten times the size", large_add, small_add, at_most=12)
    show_ratio("restore, ten times the size", large_restore, small_restore, at_most=12)
    show(f"peak memory, {5 * scale:g} GB profile", large_peak, " MB", at_most=150)
    file_bytes = int(2000 * MB * scale)
    show(
        f"peak memory, one {2 * scale:g} GB file", whole_profile(root, 0, file_bytes)[2:], " MB", at_most=150
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scale", type=float, default=sized(1, 0.002), help="multiplies every size; the targets are for 1"
    )
    parser.add_argument("--only", choices=["lease", "sizes"])
    options = parser.parse_args()
    with bench() as folder:
        if options.only != "sizes":
            one_lease(folder, options.scale)
        if options.only != "lease":
            sizes(folder, options.scale)
